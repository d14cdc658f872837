package rig_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

var (
	must    = rigtest.Must
	small   = rig.Spec{Size: rig.MinSize}
	content = bytes.Repeat([]byte("data"), 4096)
)

func write(t *testing.T, dir string) *os.File {
	t.Helper()
	file, err := os.Create(filepath.Join(dir, "file"))
	must(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.Write(content)
	must(t, errors.Join(err, file.Sync()))
	return file
}

func wantContent(t *testing.T, dir string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, "file"))
	if err != nil || !bytes.HasPrefix(got, content) {
		t.Fatalf("read %d bytes of %d from %s: %v", len(got), len(content), dir, err)
	}
}

func TestLimitSlowsDirectReads(t *testing.T) {
	t.Parallel()
	disk := rigtest.New(t, 1, small).Disks[0]
	file, err := os.OpenFile(write(t, disk.Path).Name(), os.O_RDONLY|unix.O_DIRECT, 0)
	must(t, err)
	defer file.Close()
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	must(t, err)
	must(t, disk.SetLimits(rig.Limits{IOPS: 50}))
	start := time.Now()
	for range 50 {
		_, err := file.ReadAt(page, 0)
		must(t, err)
	}
	if took := time.Since(start); took < 700*time.Millisecond { // a busy machine can only add to it
		t.Fatalf("50 reads at 50 IOPS took %v", took)
	}
}

func TestRunsOutOfSpaceAndInodes(t *testing.T) {
	t.Parallel()
	r := rigtest.Of(t, small, rig.Spec{Size: rig.MinSize, Inodes: 32})
	if err := os.WriteFile(filepath.Join(r.Disks[0].Path, "big"), make([]byte, rig.MinSize), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a file as large as the disk: %v", err)
	}
	var err error
	for i := 0; i < 32 && err == nil; i++ {
		err = os.Mkdir(filepath.Join(r.Disks[1].Path, fmt.Sprint(i)), 0o700)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Errorf("32 folders on 32 inodes: %v", err)
	}
}

func TestDisksSwapMountPoints(t *testing.T) {
	t.Parallel()
	r := rigtest.New(t, 2, small)
	a, b := r.Disks[0], r.Disks[1]
	write(t, a.Path)
	must(t, errors.Join(a.Unmount(), b.Unmount()))
	if a.Freeze() == nil || a.Fail() == nil || a.ReadOnly() == nil {
		t.Fatal("a disk that is not mounted took a fault")
	}
	must(t, errors.Join(a.MountAt(b.Path), b.MountAt(a.Path)))
	wantContent(t, b.Path)
	if _, err := os.Stat(filepath.Join(a.Path, "file")); err == nil {
		t.Fatal("the file is at both mount points")
	}
}

func TestFreezeHoldsWritesUntilThaw(t *testing.T) {
	t.Parallel()
	disk := rigtest.New(t, 1, small).Disks[0]
	rigtest.Freeze(t, disk)
	done := make(chan error, 1)
	go func() { done <- os.Mkdir(filepath.Join(disk.Path, "dir"), 0o700) }()
	select {
	case err := <-done:
		t.Fatalf("a write to a frozen disk returned %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	must(t, disk.Thaw())
	must(t, <-done)
}

func TestReadOnlyAndBack(t *testing.T) {
	t.Parallel()
	for _, keepOpen := range []bool{false, true} {
		disk := rigtest.New(t, 1, small).Disks[0]
		if file := write(t, disk.Path); !keepOpen {
			file.Close()
		}
		must(t, disk.ReadOnly())
		if err := os.Mkdir(filepath.Join(disk.Path, "dir"), 0o700); !errors.Is(err, unix.EROFS) {
			t.Fatalf("open file %v: a write returned %v", keepOpen, err)
		}
		wantContent(t, disk.Path)
		must(t, disk.Recover())
		wantContent(t, disk.Path)
		write(t, disk.Path)
	}
}

func TestFailsUnderOpenFilesAndReturns(t *testing.T) {
	t.Parallel()
	for _, pulledOut := range []bool{false, true} {
		disk := rigtest.New(t, 1, small).Disks[0]
		file := write(t, disk.Path)
		must(t, disk.Fail())
		if _, err := file.ReadAt(make([]byte, 10), 0); !errors.Is(err, unix.EIO) {
			t.Fatalf("a read returned %v", err)
		}
		if _, err := file.Write(content); err == nil && file.Sync() == nil {
			t.Fatal("a write was synced")
		}
		if pulledOut {
			must(t, disk.Unmount())
		}
		must(t, disk.Recover())
		wantContent(t, disk.Path)
		write(t, disk.Path)
	}
}

// marked tells a device or rule of these tests from that of the next rig to get the same number.
var marked = rig.Spec{Size: rig.MinSize + 7*4096, Limits: rig.Limits{IOPS: 987654}}

func traces(path, device string) (found []string) {
	for file, pattern := range map[string]string{
		"/proc/mounts":                       regexp.QuoteMeta(path),
		rig.RuleFile():                       fmt.Sprintf(`(?m)^%s .*\b%d\b`, device, marked.Limits.IOPS),
		"/sys/dev/block/" + device + "/size": fmt.Sprint(marked.Size / 512),
	} {
		if data, _ := os.ReadFile(file); regexp.MustCompile(pattern).Match(data) {
			found = append(found, file)
		}
	}
	if _, err := os.Stat(filepath.Dir(path)); err == nil {
		found = append(found, path)
	}
	return found
}

func wantGoneAfter(t *testing.T, path, device string, end func() error) {
	t.Helper()
	if found := traces(path, device); len(found) != 4 {
		t.Fatalf("a rig that is up shows only in %v", found)
	}
	must(t, end())
	testenv.Eventually(t, "the rig is gone", func() bool { return len(traces(path, device)) == 0 })
}

func TestCloseLeavesNothingOfAFrozenRig(t *testing.T) {
	r := rigtest.New(t, 1, marked)
	must(t, r.Disks[0].Freeze())
	wantGoneAfter(t, r.Disks[0].Path, r.Disks[0].ThrottledDevice(), r.Close)
}

func TestKilledOwnerLeavesNothing(t *testing.T) {
	if os.Getenv("RIG_OWNER") != "" {
		disk := rigtest.New(t, 1, marked).Disks[0]
		must(t, disk.Freeze())
		fmt.Println(disk.Path, disk.ThrottledDevice())
		write(t, disk.Path) // blocks where no signal reaches it
		return
	}
	rigtest.Of(t)
	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "RIG_OWNER=1")
	stdout, err := owner.StdoutPipe()
	must(t, errors.Join(err, owner.Start()))
	var path, device string
	_, err = fmt.Fscanln(bufio.NewReader(stdout), &path, &device)
	must(t, err)
	wantGoneAfter(t, path, device, owner.Process.Kill)
	_ = owner.Wait()
}
