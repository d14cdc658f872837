package statebackend_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

const latency = 4 * time.Millisecond

// slowDisk counts and delays the reads of tables' data, once it is on.
type slowDisk struct {
	vfs.FS
	mu                    sync.Mutex
	on                    bool
	least                 int // the size of a block of data
	reads, inFlight, most int
}

// count reads one of the disk's counters.
func (d *slowDisk) count(counter *int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return *counter
}

type slowFile struct {
	vfs.File
	disk *slowDisk
}

func (d *slowDisk) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := d.FS.Open(name, opts...)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	return slowFile{f, d}, nil
}

func (f slowFile) ReadAt(p []byte, offset int64) (int, error) {
	d := f.disk
	d.mu.Lock()
	if d.on && len(p) >= d.least && len(p) < d.least+200 {
		d.reads, d.inFlight = d.reads+1, d.inFlight+1
		d.most = max(d.most, d.inFlight)
		d.mu.Unlock()
		time.Sleep(latency)
		d.mu.Lock()
		d.inFlight--
	}
	d.mu.Unlock()
	return f.File.ReadAt(p, offset)
}

// onSlowDisk returns a store whose records, which fill writes, each lie in a block of their own. Its
// memtables leave no room for a block cache.
func onSlowDisk(t *testing.T, size int, fill func(*sb.Store)) (*sb.Store, *slowDisk) {
	disk, config := &slowDisk{FS: vfs.Default, least: size}, pebbleConfig(t)
	config.Budget = sb.NewBudget(4 << 20)
	config.Engine = pebblestate.New(pebblestate.Options{FS: disk, Tune: func(o *pebble.Options) {
		o.DisableAutomaticCompactions, o.L0CompactionThreshold = true, 1000
		o.Levels[0].BlockSize, o.Levels[0].IndexBlockSize = 1, 1<<20
	}})
	s := open(t, config)
	fill(s)
	save(s, 1)
	check(s.Close())
	s = open(t, config)
	synctest.Wait()
	disk.mu.Lock()
	defer disk.mu.Unlock()
	disk.on = true
	return s, disk
}

func sourceOf[E any](events ...E) func(context.Context) (E, error) {
	return func(context.Context) (event E, _ error) {
		if len(events) == 0 {
			return event, io.EOF
		}
		event, events = events[0], events[1:]
		return event, nil
	}
}

// keyed is one kind of state, with a value for each int.
type keyed struct {
	set      func(int, []byte) error
	get      func(int) []byte
	prefetch func(int)
}

var kinds = map[string]func(*sb.Store) keyed{
	"value": func(s *sb.Store) keyed {
		v := must(sb.NewValue(s, "v", sb.Int(), sb.Bytes()))
		return keyed{v.Set, func(k int) []byte { return one(v.Get(k))[0] }, v.Prefetch}
	},
	"list": func(s *sb.Store) keyed {
		l := must(sb.NewList(s, "l", sb.Int(), sb.Bytes(), sb.TTL(time.Hour)))
		return keyed{func(k int, v []byte) error { return l.Set(k, [][]byte{v}) }, func(k int) []byte { return must(l.Get(k))[0] }, l.Prefetch}
	},
	"map": func(s *sb.Store) keyed {
		m := must(sb.NewMap(s, "m", sb.Int(), sb.Int(), sb.Bytes()))
		return keyed{
			func(k int, v []byte) error { return m.Set(k, -k, v) },
			func(k int) []byte { return one(m.Get(k, -k))[0] }, func(k int) { m.Prefetch(k, -k) },
		}
	},
}

func TestLookAheadKeepsItsWindowInFlightAndReadsNoKeyTwice(t *testing.T) {
	t.Parallel()
	const keys = 200
	for name, kind := range kinds {
		for _, c := range []struct{ size, least, most int }{{1500, 32, 33}, {5000, 32, 33}, {30_000, 6, 33}} {
			synctest.Test(t, func(t *testing.T) {
				s, disk := onSlowDisk(t, c.size, func(s *sb.Store) {
					for key := range keys {
						check(kind(s).set(key, noise(key, c.size)))
					}
				})
				state, began := kind(s), time.Now()
				state.get(0) // which shows how large the values are
				for key, err := range sb.LookAhead(t.Context(), s, 32, sourceOf(rand.Perm(keys)...), state.prefetch) {
					check(err)
					equal(t, string(state.get(key)), string(noise(key, c.size)))
					state.get(key)
				}
				if c.size == 30_000 { // a twentieth of the budget holds six
					c.most = 6
				}
				// A few reads are for a Bloom filter's false hits.
				if took := time.Since(began); disk.count(&disk.reads) > keys*21/20 || disk.count(&disk.most) < c.least || disk.count(&disk.most) > c.most || took > latency*time.Duration(2*keys/c.least+4) {
					t.Errorf("%s of %d bytes: %d reads, at most %d at once, in %v", name, c.size, disk.count(&disk.reads), disk.count(&disk.most), took)
				}
			})
		}
	}
}

func TestAnAnnouncedLoopReadsNothingItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := onSlowDisk(t, 1500, func(s *sb.Store) {
			for i := range 60 {
				check(ranksOf(s, false).Set(strconv.Itoa(i/3), i%3-1, noise(i, 1500)))
			}
		})
		m := ranksOf(s, false)
		for key := range 20 {
			m.PrefetchEntries(strconv.Itoa(key))
		}
		time.Sleep(time.Second)
		began := time.Now()
		for key := range 20 {
			check(errors.Join(m.Delete(strconv.Itoa(key), 0), m.Set(strconv.Itoa(key), -2, []byte("new"))))
			equal(t, collect(t, m.Descend(strconv.Itoa(key), sb.AtMost(0))), map[int][]byte{-2: []byte("new"), -1: noise(3*key, 1500)})
		}
		if disk.count(&disk.most) < 10 || time.Since(began) > 0 {
			t.Errorf("at most %d reads at once, and the loops took %v", disk.count(&disk.most), time.Since(began))
		}
	})
}

// The keys are cached when they are announced, and evicted before their turn.
func TestAnAnnouncedKeyOutlastsItsEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := onSlowDisk(t, 1500, func(*sb.Store) {})
		state := kinds["value"](s)
		for key := range 2000 {
			check(state.set(key, noise(key, 1500)))
			if key < 20 {
				state.prefetch(key)
			}
		}
		save(s, 2)
		synctest.Wait()
		before := disk.count(&disk.reads)
		for key := range 20 {
			equal(t, state.get(key), noise(key, 1500))
		}
		equal(t, disk.count(&disk.reads), before)
	})
}

func TestAWriteWinsOverAReadInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := noise(1, 3000)
		list := func(s *sb.Store) *sb.List[int, []byte] { return must(sb.NewList(s, "l", sb.Int(), sb.Bytes())) }
		s, disk := onSlowDisk(t, len(old), func(s *sb.Store) {
			for key := range 4 {
				check(list(s).Append(key, old))
			}
		})
		l, fresh := list(s), []byte("fresh")
		for key := range 4 {
			l.Prefetch(key)
		}
		synctest.Wait()
		equal(t, disk.count(&disk.inFlight), 4)
		check(errors.Join(l.Set(0, [][]byte{fresh}), l.Clear(1), l.Clear(2), l.Append(2, fresh), l.Append(3, fresh)))
		time.Sleep(2 * latency)
		for key, want := range [][][]byte{{fresh}, nil, {fresh}, {old, fresh}} {
			equal(t, must(l.Get(key)), want)
		}
		equal(t, disk.count(&disk.reads), 4)
		l.Prefetch(9)
		check(s.Close())
		l.Prefetch(0)
	})
}

// The bubble fails a test that leaves a goroutine behind.
func TestLookAheadEndsAsItsSourceOrLoopDoes(t *testing.T) {
	onEachEngineInABubble(t, func(t *testing.T, config sb.Config) {
		s, broken := open(t, config), errors.New("broken")
		run := func(ctx context.Context, n, stopAt int, last func(context.Context) error) (got []int, err error) {
			sent, began := 0, time.Now()
			for event, err := range sb.LookAhead(ctx, s, n, func(ctx context.Context) (int, error) {
				if sent == 3 {
					return 0, last(ctx)
				}
				time.Sleep(time.Minute)
				sent++
				return sent, nil
			}, kinds["value"](s).prefetch) {
				if err != nil {
					return got, err
				}
				equal(t, time.Since(began), time.Duration(event)*time.Minute) // it was not held back
				if got = append(got, event); event == stopAt {
					break
				}
			}
			return got, nil
		}
		idle := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		for _, n := range []int{0, 1, 64} {
			equal(t, must(run(t.Context(), n, 0, func(context.Context) error { return io.EOF })), []int{1, 2, 3})
			equal(t, must(run(t.Context(), n, 3, idle)), []int{1, 2, 3})
			got, err := run(t.Context(), n, 0, func(context.Context) error { return broken })
			equal(t, got, []int{1, 2, 3})
			refused(t, err, broken)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			refused(t, errOf(run(ctx, n, 0, idle)), context.DeadlineExceeded)
			cancel()
		}
		refused(t, errOf(run(t.Context(), -1, 0, idle)), nil, "0 to 1024")
		for range sb.LookAhead(t.Context(), s, 4, func(context.Context) (int, error) { return 1, nil }, func(int) {}) {
			synctest.Wait() // for the source to fill the queue
			check(s.Close())
			break
		}
	})
}
