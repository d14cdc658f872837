package guest

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

//go:embed init.sh
var initScript []byte

// The guest borrows these from the host. It has busybox for the rest.
var hostPrograms = []string{"dash", "blkid", "blockdev", "lsblk", "mountpoint", "sfdisk", "mkfs.ext4", "dumpe2fs", "mkfs.xfs", "xfs_db"}

var lvmCommands = []string{"pvcreate", "pvs", "pvmove", "pvremove", "vgremove", "vgcreate", "vgs", "lvcreate", "lvs"}

var modules = []string{"virtio_pci", "virtio_blk", "dm-raid", "dm-mirror", "raid10", "raid0", "xfs", "loop"}

// kit is the folder where scripts/setup unpacked Debian's kernel, lvm2 and busybox.
type kit string

func (k kit) find(pattern string) (string, error) {
	found, _ := filepath.Glob(filepath.Join(string(k), pattern))
	if len(found) == 0 {
		return "", fmt.Errorf("%s has no %s; run \"scripts/setup guest\"", k, pattern)
	}
	return found[0], nil
}

// image is the guest's root file system: the source on the host of each file, and each link's target.
type image struct{ files, links map[string]string }

// writeImage puts an initramfs together, with programs in its /usr/bin.
func (k kit) writeImage(ctx context.Context, target string, programs map[string]string) error {
	img := image{
		files: map[string]string{"/busybox/busybox": filepath.Join(string(k), "bin/busybox")},
		links: map[string]string{"/bin/sh": "/usr/bin/dash"},
	}
	errs := []error{img.addProgram(ctx, "lvm", filepath.Join(string(k), "sbin/lvm"))}
	for _, name := range lvmCommands {
		img.links["/usr/bin/"+name] = "lvm"
	}
	for _, name := range hostPrograms {
		source, err := lookPath(name)
		if err == nil {
			err = img.addProgram(ctx, name, source)
		}
		errs = append(errs, err)
	}
	for name, source := range programs {
		errs = append(errs, img.addProgram(ctx, name, source))
	}
	order, err := img.addModules(k)
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	return img.write(target, map[string][]byte{"/init": initScript, "/etc/modules": []byte(strings.Join(order, "\n") + "\n")})
}

// lookPath also looks in sbin, which an ordinary user's PATH lacks.
func lookPath(name string) (string, error) {
	for _, prefix := range []string{"", "/usr/sbin/", "/sbin/"} {
		if found, err := exec.LookPath(prefix + name); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; run \"scripts/setup guest\"", name)
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

func (img image) addProgram(ctx context.Context, name, source string) error {
	img.files["/usr/bin/"+name] = source
	out, _ := exec.CommandContext(ctx, "ldd", source).Output() // fails for a static program, which needs nothing
	if strings.Contains(string(out), "not found") {
		return fmt.Errorf("%s lacks a library; run \"scripts/setup guest\":\n%s", source, out)
	}
	for _, match := range libraryPath.FindAllStringSubmatch(string(out), -1) {
		img.files[match[1]] = match[1]
	}
	return nil
}

// addModules adds the kernel modules and what they need, and returns the order to load them in.
func (img image) addModules(k kit) ([]string, error) {
	index, err := k.find("lib/modules/*/modules.dep")
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(index)
	if err != nil {
		return nil, err
	}
	needs := map[string][]string{}
	byName := map[string]string{}
	for line := range strings.Lines(string(text)) {
		file, others, _ := strings.Cut(line, ":")
		name, _, _ := strings.Cut(path.Base(file), ".")
		needs[file], byName[name] = strings.Fields(others), file
	}
	var order []string
	var add func(file string)
	add = func(file string) {
		inGuest := "/modules/" + path.Base(file)
		if slices.Contains(order, inGuest) {
			return
		}
		for _, other := range needs[file] {
			add(other)
		}
		img.files[inGuest] = filepath.Join(filepath.Dir(index), file)
		order = append(order, inGuest)
	}
	for _, name := range modules {
		if file, ok := byName[name]; ok { // otherwise it is built in
			add(file)
		}
	}
	return order, nil
}

// write stores the image and some further files as a cpio archive in the "newc" format.
func (img image) write(target string, texts map[string][]byte) error {
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	defer file.Close()
	a := archive{out: bufio.NewWriter(file), written: map[string]bool{"/": true}}
	for name, source := range img.files {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		a.add(name, 0, content)
	}
	for name, text := range texts {
		a.add(name, 0, text)
	}
	for name, to := range img.links {
		a.add(name, fs.ModeSymlink, []byte(to))
	}
	a.add("/TRAILER!!!", 0, nil)
	return a.out.Flush()
}

type archive struct {
	out     *bufio.Writer // keeps the first error for Flush
	written map[string]bool
}

func (a archive) add(name string, kind fs.FileMode, content []byte) {
	if a.written[name] {
		return
	}
	a.add(path.Dir(name), fs.ModeDir, nil)
	a.written[name] = true
	mode := map[fs.FileMode]int{0: 0o100755, fs.ModeDir: 0o40755, fs.ModeSymlink: 0o120777}[kind]
	header := "070701"
	// inode, mode, owner, group, links, time, size, four device numbers, length of the name, checksum
	for _, field := range []int{len(a.written), mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name), 0} {
		header += fmt.Sprintf("%08X", field)
	}
	for _, part := range [][]byte{[]byte(header + name[1:] + "\x00"), content} {
		_, _ = a.out.Write(part)
		_, _ = a.out.Write(make([]byte, -len(part)&3))
	}
}
