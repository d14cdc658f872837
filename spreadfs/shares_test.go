package spreadfs

import (
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

func (l *lab) shared(shares ...float64) []Dir {
	dirs := l.dirs()
	for i, share := range shares {
		dirs[i].Share = share
	}
	return dirs
}

func tableCounts(s *FS) (counts []int) {
	for _, d := range s.Stats().Dirs {
		counts = append(counts, d.Tables)
	}
	return counts
}

func lookUp(t *testing.T, s *FS, tables, perSecond, seconds int) {
	for i := range seconds * perSecond {
		file, err := s.Open(filepath.Join(s.Home(), tableName(i%tables)), vfs.RandomReadsOption)
		must(t, err)
		_, err = file.ReadAt(make([]byte, 10), 0)
		must(t, err)
		must(t, file.Close())
		time.Sleep(time.Second / time.Duration(perSecond))
	}
}

func TestAStoreFollowsItsSharesOutAndBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tables = 20
		l := newLab(t, 3)
		o := l.options(1)
		o.Dirs = l.shared(1)
		s := openStore(t, o)
		putTables(t, s, tables, 100)
		expect := func(when string, want ...int) {
			t.Helper()
			if got := tableCounts(s); !slices.Equal(got, want) {
				t.Fatalf("%s, the disks have %v tables, want %v", when, got, want)
			}
		}
		lookUp(t, s, tables, 1000, 2)
		expect("at first", tables, 0, 0)
		must(t, s.Advise(l.shared(0.75, 0, 0.25)))
		lookUp(t, s, tables, 1000, 5)
		expect("once split", 15, 0, 5)
		must(t, s.Advise(l.shared(1)))
		time.Sleep(time.Minute)
		expect("idle and called home", tables, 0, 0)
		expectTables(t, s, tables, 100)
	})
}

func TestTablesThatWillSoonBeReplacedDoNotMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tables = 8
		l := newLab(t, 2)
		o := l.options(1)
		o.Dirs = l.shared(1)
		s := openStore(t, o)
		for range 5 {
			putTables(t, s, tables, 2*tuning.ChunkSize)
			lookUp(t, s, tables, 40, 2)
			must(t, s.Advise(l.shared(0.25, 0.75)))
			if lookUp(t, s, tables, 40, 1); s.Stats().Moves > 0 {
				t.Fatal("a table moved between two bursts of writes")
			}
			must(t, s.Advise(l.shared(1)))
			for n := range tables {
				must(t, s.Remove(filepath.Join(s.Home(), tableName(n))))
			}
		}
		putTables(t, s, tables, 2*tuning.ChunkSize)
		must(t, s.Advise(l.shared(0.25, 0.75)))
		if lookUp(t, s, tables, 40, 30); s.Stats().Moves == 0 {
			t.Error("no table moved once the writes had ended")
		}
	})
}

// crowded is a lab whose first disk is four fifths full.
type crowded struct{ *lab }

func (c crowded) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	if c.diskOf(path) == 0 {
		return vfs.DiskUsage{AvailBytes: 2 << 30, UsedBytes: 8 << 30, TotalBytes: 10 << 30}, nil
	}
	return c.lab.GetDiskUsage(path)
}

func TestSharesGiveWayToSpaceAndToASecondCopy(t *testing.T) {
	for name, adjust := range map[string]func(*lab, *Options){
		"a crowded home": func(l *lab, o *Options) { o.Base = crowded{l} },
		"a mirror":       func(_ *lab, o *Options) { o.Copies = 2 },
	} {
		l := newLab(t, 3)
		o := l.options(1)
		o.Dirs = l.shared(1)
		adjust(l, &o)
		s := openStore(t, o)
		if putTables(t, s, 12, tuning.ChunkSize); slices.Min(tableCounts(s)) < 3 {
			t.Errorf("%s: the disks have %v tables", name, tableCounts(s))
		}
	}
}
