package statebackend_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

func blobsOf(s *sb.Store) *sb.Value[int, []byte] {
	return must(sb.NewValue(s, "blobs", sb.Int(), sb.Bytes()))
}

func appending(text string) func(*[]byte) error {
	return func(v *[]byte) error {
		*v = append(*v, text...)
		return nil
	}
}

func raising(v *[]byte) error {
	(*v)[0]++
	return nil
}

func TestModifyNeitherCopiesNorEncodesAHotValue(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		var calls atomic.Int64
		plain, codec := sb.Bytes(), sb.Bytes()
		codec.Append = func(dst, v []byte) ([]byte, error) { calls.Add(1); return plain.Append(dst, v) }
		codec.Clone = func(v []byte) []byte { calls.Add(1); return plain.Clone(v) }
		s := open(t, config)
		v := must(sb.NewValue(s, "blobs", sb.Int(), codec))
		check(v.Set(0, make([]byte, 1<<20)))
		calls.Store(0)
		for range 200 {
			check(v.Modify(0, raising))
		}
		equal(t, calls.Load(), 0)
		save(s, 1)
		equal(t, one(blobsOf(open(t, elsewhere(t, config))).Get(0))[0][0], 200)
	})
}

func TestASnapshotNeverSeesALaterModify(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		gate := make(chan struct{})
		held := config
		held.Checkpoints = hookedStore{config.Checkpoints, func(_ context.Context, op, name string) error {
			if op == "put" && !isBookkeeping(name) {
				<-gate
			}
			return nil
		}}
		s := open(t, held)
		v := blobsOf(s)
		check(errors.Join(v.Modify(0, appending("a")), v.Set(1, []byte("a")), v.Modify(2, appending("a"))))
		var pending *sb.Pending
		check(v.Modify(2, func(value *[]byte) error {
			pending = must(s.PortableCheckpoint(t.Context(), 1, nil))
			return raising(value)
		}))
		check(errors.Join(v.Modify(0, raising), v.Modify(1, raising)))
		for e, err := range v.All() {
			check(errors.Join(err, v.Modify(0, raising), v.Modify(1, raising), v.Modify(2, raising)))
			equal(t, string(e.Value), "b")
		}
		close(gate)
		must(pending.Wait(t.Context()))
		equal(t, collect(t, v.All()), map[int][]byte{0: {'e'}, 1: {'e'}, 2: {'e'}})
		equal(t, collect(t, blobsOf(open(t, elsewhere(t, config))).All()), map[int][]byte{0: {'a'}, 1: {'a'}, 2: {'a'}})
	})
}

func TestAChangeMayPanicOrUseTheStore(t *testing.T) {
	t.Parallel()
	alone := pebbleConfig(t)
	alone.Checkpoints = nil
	for _, config := range []sb.Config{heapConfig(), pebbleConfig(t), alone} {
		s := open(t, config)
		v := blobsOf(s)
		check(v.Set(0, []byte("a")))
		for key := range 2 {
			func() {
				defer func() { equal(t, recover(), "no") }()
				check(v.Modify(key, func(value *[]byte) error {
					*value = append(*value, '!')
					panic("no")
				}))
			}()
		}
		check(v.Modify(2, func(value *[]byte) error {
			*value = []byte("outer")
			return errors.Join(v.Modify(2, appending(" inner")), v.Modify(3, appending("other")))
		}))
		check(v.Modify(4, func(value *[]byte) error {
			*value = []byte("gone")
			return v.Clear(4)
		}))
		equal(t, collect(t, v.All()), map[int][]byte{0: []byte("a!"), 2: []byte("outer inner"), 3: []byte("other")})
		check(v.Modify(0, func(*[]byte) error { return s.Drop("blobs") }))
		check(blobsOf(s).Modify(0, func(*[]byte) error { return s.Close() }))
	}
}

func TestAnUpdateMayUseTheStore(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		s := open(t, config)
		v := must(sb.NewValue(s, "numbers", sb.Int(), sb.Int()))
		addOneAfter := func(use func() error) error {
			return v.Update(0, func(n int) int { check(use()); return n + 1 })
		}
		check(v.Set(0, 0))
		check(addOneAfter(func() error { return v.Set(1, 10) }))
		check(addOneAfter(func() error { v.Prefetch(2); return nil }))
		check(addOneAfter(func() error { return v.Clear(0) }))
		check(addOneAfter(func() error { return v.Modify(0, func(n *int) error { *n = 100; return nil }) }))
		equal(t, collect(t, v.All()), map[int]int{0: 4, 1: 10})
		v = must(sb.NewValue(s, "doomed", sb.Int(), sb.Int()))
		refused(t, addOneAfter(func() error { return s.Drop("doomed") }), sb.ErrDropped)
	})
}

func TestHotValuesStayWithinTheBudget(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Budget = sb.NewBudget(8 << 20)
		s, chunk := open(t, config), string(make([]byte, 4<<10))
		v := blobsOf(s)
		var err error
		calls := 0
		for ; calls < 4000 && err == nil; calls++ {
			err = v.Modify(calls/40, appending(chunk))
			if used := config.Budget.Used(); used > 9<<20 {
				t.Fatalf("%d bytes are in use", used)
			}
		}
		if config.Engine == nil {
			refused(t, err, sb.ErrOverBudget)
			check(errors.Join(v.Clear(0), v.Clear(1), v.Clear(2), v.Clear(3), v.Clear(4), v.Clear(5), v.Clear(6)))
			err = v.Modify(7, raising)
		}
		check(err)
		equal(t, len(one(v.Get(8))[0]), 40*len(chunk))
		check(s.Close())
		equal(t, config.Budget.Used(), 0)
	})
}

func TestAValueThatModifyHasSpoiledFailsCheckpointsUntilItIsReplaced(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		s := open(t, config)
		v := must(sb.NewValue(s, "text", sb.String(), sb.JSON[string]()))
		check(v.Modify("k", func(text *string) error { *text = "\xff"; return nil }))
		refused(t, errOf(trySave(s, 1, "")), nil, `"text"`, `"k"`, "replace or clear")
		check(v.Set("k", "sound"))
		save(s, 1)
	})
}

// sketch keeps what UnmarshalBinary is given, as some libraries do.
type sketch struct{ registers []byte }

func (s *sketch) MarshalBinary() ([]byte, error)    { return s.registers, nil }
func (s *sketch) UnmarshalBinary(data []byte) error { s.registers = data; return nil }

func TestABinaryMarshalerIsAValue(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		sketches := func(s *sb.Store) *sb.Value[int, *sketch] {
			return must(sb.NewValue(s, "sketches", sb.Int(), sb.Binary[*sketch]()))
		}
		s, mine := open(t, config), &sketch{[]byte{1}}
		v := sketches(s)
		check(errors.Join(v.Set(0, mine), v.Set(1, nil), v.Set(2, &sketch{})))
		mine.registers[0] = 9
		check(v.Modify(0, func(s **sketch) error { return raising(&(*s).registers) }))
		one(v.Get(0))[0].registers[0] = 9
		save(s, 1)
		got := collect(t, sketches(open(t, elsewhere(t, config))).All())
		if len(got) != 3 || !bytes.Equal(got[0].registers, []byte{2}) || got[1] != nil || got[2] == nil {
			t.Errorf("got %v", got)
		}
		refused(t, errOf(sb.NewValue(s, "ints", sb.Int(), sb.Binary[int]())), nil, "MarshalBinary")
	})
	urls := sb.Binary[url.URL]()
	equal(t, must(urls.Decode(must(urls.Append(nil, url.URL{Scheme: "a", Host: "b"})))).Host, "b")
}

func TestTimesKeepTheirInstantAndTheirOrder(t *testing.T) {
	codec, before := sb.Time(), []byte(nil)
	for _, at := range []time.Time{time.Unix(math.MinInt64, 0), {}, time.Unix(-1, 1), time.Unix(0, 0), time.Now(), time.Unix(1<<40, 0), time.Unix(math.MaxInt64, 0)} {
		encoded := must(codec.Append(nil, at))
		if got := must(codec.Decode(encoded)); got != at.UTC() || bytes.Compare(before, encoded) >= 0 {
			t.Errorf("%v is encoded as %x, after %x, and reads back as %v", at, encoded, before, got)
		}
		before = encoded
	}
}
