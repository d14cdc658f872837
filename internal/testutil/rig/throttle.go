package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	blkioRoot  = cgroupRoot + "/blkio"
	ioMax      = "io.max"
)

// Limits bound a disk's speed, for reads and for writes separately. Zero means no limit.
type Limits struct {
	IOPS           int
	BytesPerSecond int64
}

// rule is what a cgroup's file must say after a device's number.
type rule struct{ file, text string }

func throttle(device string, limits Limits) error {
	for _, r := range rules(limits) {
		if err := os.WriteFile(r.file, []byte(device+" "+r.text), 0); err != nil {
			return fmt.Errorf("limit device %s: %w", device, err)
		}
	}
	return nil
}

func rules(limits Limits) (list []rule) {
	if !hasV1() {
		orMax := func(n int64) any {
			if n == 0 {
				return "max"
			}
			return n
		}
		text := fmt.Sprintf("riops=%[1]v wiops=%[1]v rbps=%[2]v wbps=%[2]v", orMax(int64(limits.IOPS)), orMax(limits.BytesPerSecond))
		return []rule{{filepath.Join(groupV2(), ioMax), text}}
	}
	for _, group := range groupsV1() {
		for _, direction := range []string{"read", "write"} {
			file := filepath.Join(group, "blkio.throttle."+direction)
			list = append(list, rule{file + "_iops_device", fmt.Sprint(limits.IOPS)}, rule{file + "_bps_device", fmt.Sprint(limits.BytesPerSecond)})
		}
	}
	return list
}

func hasV1() bool { return unix.Access(blkioRoot, unix.F_OK) == nil }

// checkThrottle says what the machine lacks. It switches no controller on, since that is the whole machine's setting.
func checkThrottle() error {
	switch {
	case unix.Access(rules(Limits{})[0].file, unix.W_OK) == nil:
		return nil
	case hasV1():
		return errors.New("a writable cgroup v1 blkio controller at " + blkioRoot)
	}
	return errors.New(`a cgroup with cgroup v2's io controller, as under "systemd-run --scope -p IOAccounting=yes"`)
}

// groupsV1 lists the groups that need a rule. Rules are not inherited in cgroup v1: the kernel's own
// writes belong to the root, and the rest to this process's group.
func groupsV1() []string {
	if own := blkioRoot + ownGroup(":blkio:"); own != blkioRoot+"/" && unix.Access(own, unix.F_OK) == nil { // in a container it is the root
		return []string{blkioRoot, own}
	}
	return []string{blkioRoot}
}

// groupV2 is the highest of this process's groups that can have a rule, which then holds for all below it. The
// machine's root group can have none, so under cgroup v2 the file system's journal is written at full speed.
func groupV2() string {
	if unix.Access(filepath.Join(cgroupRoot, ioMax), unix.F_OK) == nil {
		return cgroupRoot // a container's
	}
	top, _, _ := strings.Cut(strings.TrimPrefix(ownGroup("0::"), "/"), "/")
	return filepath.Join(cgroupRoot, top)
}

func ownGroup(hierarchy string) string {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	_, rest, _ := strings.Cut(string(memberships), hierarchy)
	path, _, _ := strings.Cut(rest, "\n")
	return path
}
