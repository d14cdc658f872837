package checkpoint_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/checkpoint/internal/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDir(t *testing.T) {
	storetest.Run(t, func(t *testing.T) checkpoint.Store {
		return checkpoint.NewDir(filepath.Join(t.TempDir(), "not", "there yet"))
	})
}

func TestDirFollowsNoLinkOut(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "file"), []byte("theirs"), 0o600))
	must(t, os.Symlink(outside, filepath.Join(dir, "link")))
	store := checkpoint.NewDir(dir)

	_, getErr := store.Get(t.Context(), "link/file")
	putErr := store.Put(t.Context(), "link/file", strings.NewReader("ours"))
	if deleteErr := store.Delete(t.Context(), "link/file"); getErr == nil || putErr == nil || deleteErr == nil {
		t.Errorf("get: %v; put: %v; delete: %v", getErr, putErr, deleteErr)
	}
	storetest.Lists(t, store, "")
	storetest.Holds(t, checkpoint.NewDir(outside), "file", []byte("theirs"))
}

func TestDirTidiesUp(t *testing.T) {
	dir := t.TempDir()
	store := checkpoint.NewDir(dir)
	storetest.Put(t, store, "job/chk-1/part", nil)
	abandoned, running := filepath.Join(dir, ".uploads~", "abandoned"), filepath.Join(dir, ".uploads~", "running")
	must(t, errors.Join(os.WriteFile(abandoned, nil, 0o600), os.WriteFile(running, nil, 0o600)))
	must(t, os.Chtimes(abandoned, time.Time{}, time.Now().Add(-2*time.Hour)))

	must(t, store.Delete(t.Context(), "job/chk-1/part"))
	for path, wantGone := range map[string]bool{filepath.Join(dir, "job"): true, abandoned: true, running: false} {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) != wantGone {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestDirThatIsAFileIsAnError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	if _, err := checkpoint.NewDir(file).List(t.Context(), ""); err == nil || !strings.Contains(err.Error(), file) {
		t.Errorf("got %v", err)
	}
}
