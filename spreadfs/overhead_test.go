package spreadfs

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func realStore(t testing.TB, copies int) *FS {
	o := Options{Copies: copies, Logger: slog.New(slog.DiscardHandler)}
	for range 4 {
		o.Dirs = append(o.Dirs, Dir{Path: t.TempDir()})
	}
	return openStore(t, o)
}

// wrapped hides the default file system, so that no read takes the page cache's short cut.
type wrapped struct{ vfs.FS }

func (w wrapped) Unwrap() vfs.FS { return w.FS }

func TestReadAllocatesNothing(t *testing.T) {
	for _, base := range []vfs.FS{vfs.Default, wrapped{vfs.Default}} {
		for copies := 1; copies <= 2; copies++ {
			o := newLab(t, 2).options(copies)
			o.Base = base
			s := openStore(t, o)
			putTables(t, s, 1, 8192)
			file, err := s.Open(filepath.Join(s.Home(), tableName(0)), vfs.RandomReadsOption)
			must(t, err)
			block := make([]byte, 4096)
			allocations := testing.AllocsPerRun(2000, func() { _, err = file.ReadAt(block, 100) })
			if must(t, errors.Join(err, file.Close())); allocations > 0 {
				t.Errorf("%T with %d copies: %v allocations a read", base, copies, allocations)
			}
		}
	}
}

// BenchmarkCachedGet times the three stores in short turns, so that all meet the same noise, and
// reports the median of the turns' ratios.
func BenchmarkCachedGet(b *testing.B) {
	const keys, turn = 100_000, 500
	for _, c := range []struct {
		name      string
		cacheSize int64
	}{{"block-cache", 256 << 20}, {"page-cache", 1}} {
		b.Run(c.name, func(b *testing.B) {
			spread, mirror := realStore(b, 1), realStore(b, 2)
			names := []string{"plain", "spread", "mirror"}
			paths := []string{b.TempDir(), spread.Home(), mirror.Home()}
			all := make([][]byte, keys)
			for n := range all {
				all[n] = key(n)
			}
			var dbs []*pebble.DB
			for i, fs := range []vfs.FS{vfs.Default, spread, mirror} {
				db, err := pebble.Open(paths[i], &pebble.Options{FS: fs, Logger: quiet{}, CacheSize: c.cacheSize, DisableWAL: true})
				must(b, err)
				defer db.Close()
				for n := range keys {
					must(b, db.Set(all[n], contents(n, 200), pebble.NoSync))
				}
				must(b, db.Compact(b.Context(), key(0), key(keys-1), false))
				dump(b, db)
				dbs = append(dbs, db)
			}
			gets := func(db *pebble.DB) {
				for range turn {
					_, closer, err := db.Get(all[rand.IntN(keys)])
					if err != nil {
						b.Fatal(err)
					}
					closer.Close()
				}
			}
			var times, ratios [3][]float64
			for b.Loop() {
				var took [3]float64
				for _, i := range rand.Perm(3) {
					start := time.Now()
					gets(dbs[i])
					took[i] = float64(time.Since(start)) / turn
				}
				for i := range took {
					times[i], ratios[i] = append(times[i], took[i]), append(ratios[i], took[i]/took[0])
				}
			}
			median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(times[0]), "plain-ns/get")
			for i, name := range names {
				b.ReportMetric(testing.AllocsPerRun(10, func() { gets(dbs[i]) })/turn, name+"-allocs/get")
				if i > 0 {
					b.ReportMetric(median(ratios[i]), name+"/plain")
				}
			}
		})
	}
}
