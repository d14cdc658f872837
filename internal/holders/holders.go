// Package holders finds what keeps a file system from being unmounted, as fuser does.
package holders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/internal/mounttable"
)

// Found is the outcome of one search.
type Found struct {
	// Holders describes each process, mount, socket, loop device or swap file that uses the file system.
	Holders []string
	// Partial is set if some processes could not be looked at. Of those, only their locks show.
	Partial bool
	// OnRoot is set if the directory is on the root file system. That cannot be unmounted, so only
	// what uses the directory itself is listed.
	OnRoot bool
}

// Place is where a directory was found. A search by it does not touch the file system, so it cannot
// make an umount fail itself.
type Place struct {
	dir   string
	mount mounttable.Mount
	// device is the file system's number, which is the same in every mount namespace.
	device uint64
}

// Locate finds a directory, even one that cannot be read. It may hang with a disk.
func Locate(dir string) (Place, error) {
	mounts, err := mounttable.Read(mounttable.Own)
	if err != nil {
		return Place{}, err
	}
	p := Place{dir: mounts.Follow(dir)}
	if mount := mounts.Holder(p.dir); mount != nil {
		p.mount = *mount
	}
	p.device = cmp.Or(deviceOf(p.dir), deviceOf(p.mount.Point))
	return p, nil
}

func (p Place) onRoot() bool { return p.device == deviceOf("/") }

// StillMounted reports whether the directory is on the same mount as before, and that is not the root's.
func (p Place) StillMounted() bool {
	mounts, _ := mounttable.Read(mounttable.Own) // without the table there is no mount
	mount := mounts.Holder(p.dir)
	return mount != nil && *mount == p.mount && !p.onRoot()
}

// Busy asks the kernel whether the place's mount is in use, which it knows of holders that have no name,
// such as a deleted file behind a loop device. It is false without root. It touches the file system.
func (p Place) Busy() bool {
	// This marks an idle mount for expiry, and would unmount one that is marked. Any look clears the mark.
	deviceOf(p.mount.Point)
	err := unix.Unmount(p.mount.Point, unix.MNT_EXPIRE)
	deviceOf(p.mount.Point)
	return errors.Is(err, unix.EBUSY)
}

type search struct {
	Found
	Place
	// within leaves out the rest of the file system.
	within bool
}

// Find looks for the holders of the file system that has a place. It may hang with a disk.
func Find(ctx context.Context, place Place) (Found, error) { return find(ctx, place, false) }

// FindWithin is Find for what uses a directory itself.
func FindWithin(ctx context.Context, dir string) (Found, error) {
	place, err := Locate(dir)
	if err != nil {
		return Found{}, err
	}
	return find(ctx, place, true)
}

func find(ctx context.Context, place Place, within bool) (Found, error) {
	s := &search{Place: place, Found: Found{OnRoot: place.onRoot()}}
	s.within = within || s.OnRoot
	mounts, err := mounttable.Read(mounttable.Own)
	if err != nil {
		return Found{}, err
	}
	// Every namespace of process ids but the host's hides some. The host's has this fixed number.
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	_, err = os.Stat("/proc/1/fd/.")
	s.Partial = err != nil || namespace != "pid:[4026531836]"
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
	for _, process := range processes {
		if ctx.Err() != nil {
			return Found{}, ctx.Err()
		}
		s.inProcess(process)
	}
	s.inKernel(mounts)
	s.Holders = slices.Compact(s.Holders)
	return s.Found, nil
}

func (s *search) inProcess(at string) {
	pid := filepath.Base(at)
	links, _ := filepath.Glob(at + "/fd/*") // a process that may not be listed fails below too
	mapped, _ := filepath.Glob(at + "/map_files/*")
	for _, link := range slices.Concat([]string{at + "/cwd", at + "/root", at + "/exe"}, links, mapped) {
		path, err := os.Readlink(link)
		if errors.Is(err, fs.ErrPermission) {
			s.Partial = true
			return
		}
		// Where nothing can be unmounted, our own looks at the directory go on, and are in nobody's way.
		if filepath.IsAbs(path) && s.has(link, path) && (!s.within || pid != fmt.Sprint(os.Getpid())) {
			name, _ := os.ReadFile(at + "/comm") // it may have ended
			s.add("process %s (%q) has %q open", pid, strings.TrimSpace(string(name)), path)
			return
		}
	}
}

func (s *search) inKernel(mounts mounttable.Table) {
	for _, mount := range mounts {
		if point := mount.Point; point != "/" && s.has(filepath.Dir(point), filepath.Dir(point)) {
			s.add("%q is mounted on it", point)
		}
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, loop := range loops {
		if text, _ := os.ReadFile(loop); s.has(strings.TrimSpace(string(text)), string(text)) {
			s.add("/dev/%s is backed by %q", strings.Split(loop, "/")[3], strings.TrimSpace(string(text)))
		}
	}
	swaps, _ := os.ReadFile("/proc/swaps") // a kernel need not have swap
	for line := range strings.Lines(string(swaps)) {
		if path := mounttable.Unescape(strings.Fields(line)[0]); s.has(path, path) {
			s.add("%q is a swap file", path)
		}
	}
	sockets, _ := os.ReadFile("/proc/net/unix") // the name follows seven fields
	for line := range strings.Lines(string(sockets)) {
		if _, rest, named := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); named && mounttable.Within("/"+rest, s.mount.Point) && s.has("/"+rest, "/"+rest) {
			s.add("%q is a socket in use", "/"+rest)
		}
	}
	locks, _ := os.ReadFile("/proc/locks")
	if device := fmt.Sprintf(" %02x:%02x:", unix.Major(s.device), unix.Minor(s.device)); s.Partial && !s.within &&
		len(s.Holders) == 0 && strings.Contains(string(locks), device) {
		s.add("a process that cannot be seen from here has a file on it locked")
	}
}

// has reports whether a file, which its user knows by path, is on the file system.
func (s *search) has(file, path string) bool {
	return filepath.IsAbs(file) && (!s.within || mounttable.Within(path, s.dir)) && deviceOf(file) == s.device
}

func (s *search) add(format string, args ...any) {
	s.Holders = append(s.Holders, fmt.Sprintf(format, args...))
}

// deviceOf does not ask a network file system's server, which may be dead. It is zero for no file.
func deviceOf(path string) uint64 {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, 0, &stat) != nil {
		return 0
	}
	return unix.Mkdev(stat.Dev_major, stat.Dev_minor)
}
