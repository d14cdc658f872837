package diskload

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// Device is the storage behind a path. The zero Device is an unknown one: tmpfs, ZFS or NFS, say.
type Device struct {
	// Name is the device whose figures describe the path, such as "nvme0n1" or "dm-3". A partition
	// gives its whole disk. A btrfs file system on several devices gives their names joined by "+".
	Name string
	// Members are the whole disks beneath it, sorted. Devices that share one are not independent.
	Members []string
}

const (
	nameSeparator = "+"
	// maxStacking ends a walk through layers of mounts or devices that leads in a circle.
	maxStacking = 16
)

// sysfs is the root of the kernel's device tree.
type sysfs string

func (s sysfs) path(parts ...string) string {
	return filepath.Join(append([]string{string(s)}, parts...)...)
}

// deviceOf describes the storage behind path, which is absolute and free of links.
func (s sysfs) deviceOf(mounts []*procfs.MountInfo, path string) Device {
	var names, members []string
	for _, dir := range s.mountedDevices(mounts, path) {
		disk := wholeDisk(dir)
		names = append(names, filepath.Base(disk))
		members = append(members, disksBeneath(disk, maxStacking)...)
	}
	return Device{Name: strings.Join(sortedSet(names), nameSeparator), Members: sortedSet(members)}
}

// mountedDevices returns the sysfs folders of the devices that path's file system writes to.
func (s sysfs) mountedDevices(mounts []*procfs.MountInfo, path string) []string {
	for range maxStacking {
		mount := mountOf(mounts, path)
		switch {
		case mount == nil:
			return nil
		case mount.FSType == "btrfs":
			return s.btrfsDevices(unescape(mount.Source))
		case mount.FSType != "overlay":
			return resolveLinks(s.path("dev", "block", mount.MajorMinorVer))
		}
		// Inside a container the upper folder is out of sight, and the device stays unknown.
		upper, err := filepath.EvalSymlinks(unescape(mount.SuperOptions["upperdir"]))
		if err != nil || !filepath.IsAbs(upper) {
			return nil
		}
		path = upper
	}
	return nil
}

// btrfsDevices finds all devices of a file system from the one that the mount table names.
func (s sysfs) btrfsDevices(source string) []string {
	name := s.kernelName(source)
	for _, filesystem := range children(s.path("fs", "btrfs")) {
		devices := children(filepath.Join(filesystem, "devices"))
		if slices.ContainsFunc(devices, func(link string) bool { return filepath.Base(link) == name }) {
			return resolveLinks(devices...)
		}
	}
	return nil
}

// kernelName turns a path under /dev into a name in sysfs. A container may lack the path itself.
func (s sysfs) kernelName(source string) string {
	if mapped, ok := strings.CutPrefix(source, "/dev/mapper/"); ok {
		for _, dir := range children(s.path("block")) {
			if attribute(dir, "dm/name") == mapped {
				return filepath.Base(dir)
			}
		}
	}
	if target, err := filepath.EvalSymlinks(source); err == nil {
		source = target
	}
	return filepath.Base(source)
}

// counts reports whether the kernel keeps figures for a disk. With accounting off they stand still,
// which would look idle. Stacked devices have no mq folder, and count whatever iostats says.
func (s sysfs) counts(name string) bool {
	dir := s.path("block", name)
	return attribute(dir, "queue/iostats") != "0" || !exists(filepath.Join(dir, "mq"))
}

func wholeDisk(dir string) string {
	if exists(filepath.Join(dir, "partition")) {
		return filepath.Dir(dir)
	}
	return dir
}

func disksBeneath(disk string, depth int) []string {
	lower := resolveLinks(children(filepath.Join(disk, "slaves"))...)
	if len(lower) == 0 || depth == 0 {
		return []string{filepath.Base(disk)}
	}
	var names []string
	for _, dir := range lower {
		names = append(names, disksBeneath(wholeDisk(dir), depth-1)...)
	}
	return names
}

// resolveLinks leaves out the links that lead nowhere, as those to an unplugged disk do.
func resolveLinks(links ...string) []string {
	var targets []string
	for _, link := range links {
		if target, err := filepath.EvalSymlinks(link); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

func children(dir string) []string {
	entries, _ := os.ReadDir(dir) // a kernel without the feature has no such folder
	paths := make([]string, len(entries))
	for i, entry := range entries {
		paths[i] = filepath.Join(dir, entry.Name())
	}
	return paths
}

func attribute(dir, name string) string {
	value, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(value))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
