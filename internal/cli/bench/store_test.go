package bench

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/statebackend"
)

func TestChecksCatchAStoreThatIsWrong(t *testing.T) {
	for name, damage := range map[string]func(*store) error{
		"lost write":    func(s *store) error { s.want[7]++; return nil },
		"lost key":      func(s *store) error { return s.counts.Clear(uint64(s.keys[7])) },
		"stray key":     func(s *store) error { return s.counts.Set(1<<40, nil) },
		"other's value": func(s *store) error { return s.counts.Set(uint64(s.keys[7]), s.valueOf(8)) },
	} {
		state, err := statebackend.Open(t.Context(), statebackend.Config{})
		must(t, err)
		s := &store{config: tiny(Even), keys: slotKeys(1, 100)[0]}
		s.counts, err = statebackend.NewValue(state, "counts", statebackend.Uint64(), statebackend.Bytes())
		must(t, err)
		must(t, errors.Join(s.fill(t.Context()), s.count(7, true), s.verify(t.Context()), damage(s)))
		if s.verify(t.Context()) == nil {
			t.Errorf("the final check passed a %s", name)
		}
		if name == "lost write" && s.count(7, true) == nil {
			t.Errorf("an event passed a %s", name)
		}
		must(t, state.Close())
	}
}

func TestDirectReadsMatchTheFileAndReachTheDisk(t *testing.T) {
	r := rigtest.New(t, 1, rig.Spec{Size: rig.MinSize})
	disks, err := makeScratch(r.Paths())
	must(t, err)
	m := newMeter(disks)
	m.on.Store(true)
	source := rand.NewChaCha8([32]byte{})
	content, path := make([]byte, 2*readahead+123), filepath.Join(disks[0].scratch, "1.sst")
	_, _ = source.Read(content)
	must(t, os.WriteFile(path, content, 0o600))

	const reads = 200
	random := rand.New(source)
	for _, options := range [][]vfs.OpenOption{{vfs.SequentialReadsOption}, nil} {
		file, err := m.Open(path, options...)
		must(t, err)
		before := deviceReads(t, r.Disks[0])
		for range reads {
			offset, got := random.IntN(len(content)+pageSize), make([]byte, 1+random.IntN(readahead/2))
			want := content[min(offset, len(content)):min(offset+len(got), len(content))]
			n, err := file.ReadAt(got, int64(offset))
			if !bytes.Equal(got[:n], want) || (n < len(got)) != errors.Is(err, io.EOF) {
				t.Fatalf("%d bytes at %d: got %d, want %d: %v", len(got), offset, n, len(want), err)
			}
		}
		// Reads past the end need no IO.
		if real := deviceReads(t, r.Disks[0]) - before; options == nil && real < reads-10 {
			t.Errorf("of %d reads the kernel counted %d", reads, real)
		}
		must(t, file.Close())
	}
}

func deviceReads(t *testing.T, disk *rig.Disk) (reads int) {
	stat, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(disk.Device()), "stat"))
	must(t, err)
	_, err = fmt.Sscan(string(stat), &reads)
	must(t, err)
	return reads
}
