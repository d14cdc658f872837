package diskdir

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// copyChunk is how much is copied between two looks at the context. A chunk of zeros becomes a hole.
const copyChunk = 256 << 10

// syncEvery keeps a large file from filling the disk's queue, behind which its stores and its probe would wait.
const syncEvery = 4 << 20

// CopyFrom copies a lease's folder from another disk to a name, all but its record, and checks the copy against
// the original. Owners, modes, times, extended attributes and links are kept. The caller holds the
// original's lock. Until it writes the record, the copy is no lease, and a crash leaves only litter.
// It adds to copied as it goes.
func (d *Dir) CopyFrom(ctx context.Context, source *Dir, original, name string, sharing Sharing, copied *atomic.Uint64) error {
	if err := errors.Join(d.crash.At("make copy"), d.root.Mkdir(inLease(name, ""), 0o700)); err != nil {
		return err
	}
	// The task's user may still change the original, so no path leads out of it. Nobody can reach the copy yet.
	from, err := source.root.OpenRoot(inLease(original, stateDir))
	if err != nil {
		return err
	}
	defer from.Close()
	folder, err := d.root.OpenRoot(inLease(name, ""))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := errors.Join((&Dir{folder, d.crash}).addParts(sharing), folder.Chmod(".", 0o700)); err != nil {
		return err
	}
	to, err := folder.OpenRoot(stateDir)
	if err != nil {
		return err
	}
	defer to.Close()

	before, err := inventory(from)
	if err != nil {
		return err
	}
	c := &copier{from: from, to: to, copied: copied, firstName: map[uint64]string{}, sums: map[string][]byte{}}
	for _, entry := range before {
		if err := cmp.Or(ctx.Err(), d.crash.At("copy file")); err != nil {
			return err
		}
		if err := c.copy(ctx, entry); err != nil {
			return fmt.Errorf("copy %q: %w", entry.name, err)
		}
	}
	// A directory is finished after its contents, which would change its time and may need its mode.
	for _, entry := range slices.Backward(before) {
		if err := c.finish(ctx, entry); err != nil {
			return fmt.Errorf("copy %q: %w", entry.name, err)
		}
	}
	after, err := inventory(from)
	if err == nil && !slices.EqualFunc(before, after, func(a, b entry) bool { return a.Ino == b.Ino && a.Ctim == b.Ctim && a.Size == b.Size }) {
		err = errors.New("something wrote to the directory while it was copied")
	}
	return errors.Join(err, folder.Chmod(".", passable), d.sync(inLease(name, "")), d.sync(inLease(filepath.Dir(name), "")))
}

// inventory lists a tree, parents first.
func inventory(root *os.Root) (entries []entry, err error) {
	err = walk(root, ".", func(e entry) error {
		if entries = append(entries, e); e.is(unix.S_IFDIR) && e.Dev != entries[0].Dev {
			return fmt.Errorf("something is mounted at %q", e.name)
		}
		return nil
	})
	return entries, err
}

type copier struct {
	from, to *os.Root
	copied   *atomic.Uint64
	// firstName has a copied name of each inode that has several, and sums the hash of each file as it was read.
	firstName map[uint64]string
	sums      map[string][]byte
}

func (c *copier) copy(ctx context.Context, e entry) error {
	if first, linked := c.firstName[e.Ino]; linked {
		return c.to.Link(first, e.name)
	}
	if e.Nlink > 1 && e.is(unix.S_IFREG) {
		c.firstName[e.Ino] = e.name
	}
	switch {
	case e.name == ".", e.is(unix.S_IFSOCK): // a socket is of no use without its process
		return nil
	case e.is(unix.S_IFDIR):
		return c.to.Mkdir(e.name, 0o700)
	case e.is(unix.S_IFREG):
		return c.copyFile(ctx, e.name)
	case e.is(unix.S_IFIFO):
		return unix.Mkfifo(filepath.Join(c.to.Name(), e.name), 0o600)
	case e.is(unix.S_IFLNK):
		target, err := c.from.Readlink(e.name)
		if err != nil {
			return err
		}
		if within, ok := strings.CutPrefix(target+"/", c.from.Name()+"/"); ok { // it would lead to the disk that is to go
			target = strings.TrimSuffix(c.to.Name()+"/"+within, "/")
		}
		return errors.Join(c.to.Symlink(target, e.name), c.to.Lchown(e.name, int(e.Uid), int(e.Gid)))
	}
	return errors.New("it is a device")
}

func (c *copier) copyFile(ctx context.Context, name string) error {
	in, err := c.from.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := c.to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	var size, unsynced int64
	c.sums[name], err = hash(ctx, in, func(chunk []byte) (err error) {
		if slices.ContainsFunc(chunk, func(b byte) bool { return b != 0 }) {
			_, err = out.WriteAt(chunk, size)
			unsynced += int64(len(chunk))
			c.copied.Add(uint64(len(chunk)))
		}
		if err == nil && unsynced >= syncEvery {
			unsynced, err = 0, unix.Fdatasync(int(out.Fd()))
		}
		size += int64(len(chunk))
		return err
	})
	return errors.Join(err, out.Truncate(size))
}

// finish gives an entry its attributes, makes it durable, and reads it back from the device.
func (c *copier) finish(ctx context.Context, e entry) error {
	if e.is(unix.S_IFLNK) || e.is(unix.S_IFSOCK) {
		return nil
	}
	in, inErr := c.from.OpenFile(e.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	defer in.Close() //nolint:staticcheck // a nil file may be closed
	out, outErr := c.to.OpenFile(e.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	defer out.Close() //nolint:staticcheck // the same
	if err := cmp.Or(inErr, outErr); err != nil {
		return err
	}
	fd := int(out.Fd())
	err := errors.Join(out.Chown(int(e.Uid), int(e.Gid)), copyAttributes(int(in.Fd()), fd), unix.Fchmod(fd, e.Mode&0o7777),
		c.to.Chtimes(e.name, time.Unix(e.Atim.Unix()), time.Unix(e.Mtim.Unix())))
	if err != nil || e.is(unix.S_IFIFO) {
		return err
	}
	if err := out.Sync(); err != nil || c.sums[e.name] == nil {
		return err
	}
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // where unsupported, the check is only weaker
	sum, err := hash(ctx, out, func([]byte) error { return nil })
	if err == nil && !bytes.Equal(sum, c.sums[e.name]) {
		err = errors.New("the copy reads back other data than was written")
	}
	return err
}

// copyAttributes copies the user's own attributes and the access lists. Security labels are the new disk's to give.
func copyAttributes(from, to int) error {
	buffer := make([]byte, 64<<10) // the kernel's limit for a list and for a value
	n, err := unix.Flistxattr(from, buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	for name := range strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00") {
		if err == nil && (strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_")) {
			if n, err = unix.Fgetxattr(from, name, buffer); err == nil {
				err = unix.Fsetxattr(to, name, buffer[:n], 0)
			}
		}
	}
	return err
}

// hash reads a file to its end, and passes each chunk on.
func hash(ctx context.Context, file *os.File, use func([]byte) error) ([]byte, error) {
	sum, chunk := sha256.New(), make([]byte, copyChunk)
	for {
		n, err := file.Read(chunk)
		if errors.Is(err, io.EOF) {
			return sum.Sum(nil), nil
		}
		if err = cmp.Or(err, ctx.Err(), use(chunk[:n])); err != nil {
			return nil, err
		}
		sum.Write(chunk[:n])
	}
}
