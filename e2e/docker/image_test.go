//go:build slow

package docker_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// TestDockerfileBuildsTheImage runs every line of the Dockerfile, on base images made of this machine's Go, JDK and Flink.
func TestDockerfileBuildsTheImage(t *testing.T) {
	e := startEngine(t, "/no-rig")
	javac, err := filepath.EvalSymlinks(testenv.Program(t, "javac"))
	must(t, err)
	flink := testenv.Flink(t, testenv.NewestFlink)
	dir := t.TempDir()
	bases := exec.CommandContext(t.Context(), "bash", "testdata/bases.sh", testenv.ModuleRoot(), dir, e.root, filepath.Dir(filepath.Dir(javac)), flink)
	commit := strings.TrimSpace(output(t, bases))
	for _, name := range []string{"go", "jdk", "flink"} {
		e.docker("import", "--change", "ENV PATH=/usr/local/go/bin:/usr/bin:/bin HOME=/root GOPROXY=file:///proxy", filepath.Join(dir, name+".tar"), "base/"+name)
	}
	e.patience *= 5
	e.docker("build", "--network", "none", "-f", dir+"/clone/docker/Dockerfile", "-t", "allocd",
		"--build-arg", "GO_IMAGE=base/go", "--build-arg", "JDK_IMAGE=base/jdk", "--build-arg", "FLINK_IMAGE=base/flink", dir+"/clone")

	if version := e.docker("run", "--rm", "allocd", "version"); !strings.Contains(version, "commit "+commit[:12]) || strings.Contains(version, "modified") {
		t.Errorf("the image of commit %s says %q", commit, version)
	}
	lib := t.TempDir()
	must(t, os.Chmod(lib, 0o777))
	e.docker("run", "--rm", "--user", "9999", "--volume", lib+":/jar", "allocd", "flink-jar", "/jar")
	if !strings.Contains(read(t, lib+"/allocd-flink.jar"), "allocd/flink/ForStBackend.class") {
		t.Error("the image's jar does not serve Flink 2")
	}
}
