// Package testenv finds the real components that tests run against, and starts allocd itself.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Missing skips the test because the machine lacks something, and notes that in the file that TEST_SKIPPED
// names. Under TEST_STRICT it fails instead.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("TEST_STRICT") != "" {
		t.Fatalf("needs %s", what)
	}
	if list, err := os.OpenFile(os.Getenv("TEST_SKIPPED"), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		dir, _ := os.Getwd()
		fmt.Fprintf(list, "skipped %s %s: it needs %s\n", strings.TrimPrefix(dir, ModuleRoot()+"/"), t.Name(), what)
		list.Close()
	}
	t.Skipf("needs %s; \"make test\" sets up what it can", what)
}

// NeedRoot skips the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// ToolsDir is where scripts/setup installs programs, one folder for each package.
func ToolsDir() string {
	cache, _ := os.UserCacheDir()
	return filepath.Join(cache, "allocd")
}

// Program returns the path of a program on PATH or under ToolsDir, and skips the test without it.
func Program(t testing.TB, name string) string {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	found, _ := filepath.Glob(filepath.Join(ToolsDir(), "*", "bin", name))
	if len(found) == 0 {
		Missing(t, name)
	}
	return found[0]
}

// ModuleRoot is the top folder of the source tree.
func ModuleRoot() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Eventually waits for something that another process does. The deadline is long because it
// only ends a test that has already failed.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
