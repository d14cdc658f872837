package statebackend_test

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

// readsInOrder takes map keys in their order, and tries each as each kind of bound.
func readsInOrder[M comparable](t *testing.T, s *sb.Store, codec sb.Codec[M], keys ...M) {
	m := must(sb.NewMap(s, codec.Name, sb.String(), codec, sb.String()))
	for _, i := range rand.Perm(len(keys)) {
		for _, key := range []string{"", "\xff", "\xff\xff"} {
			check(m.Set(key, keys[i], key))
		}
	}
	read := func(entries iter.Seq2[sb.Entry[M, string], error]) (got []M) {
		for e, err := range entries {
			equal(t, must(e, err).Value, "\xff")
			got = append(got, e.Key)
		}
		return got
	}
	for i, key := range keys {
		for bound, want := range map[sb.Bound[M]][]M{sb.AtLeast(key): keys[i:], sb.Above(key): keys[i+1:], sb.AtMost(key): keys[:i+1], sb.Below(key): keys[:i]} {
			up, down := read(m.Ascend("\xff", bound)), read(m.Descend("\xff", bound))
			if slices.Reverse(down); !slices.Equal(up, want) || !slices.Equal(down, want) {
				t.Errorf("%s, %+v: got %v up and %v down, want %v", codec.Name, bound, up, down, want)
			}
		}
	}
}

func TestMapKeysComeInTheirOrder(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		s := open(t, config)
		numbers, texts := []int{math.MinInt64, -256, -1, 0, 1, 255, math.MaxInt64}, []string{"", "\x00", "\x00\x00", "\x00\x01", "a", "a\x00", "ab", "\xff"}
		readsInOrder(t, s, sb.Int(), numbers...)
		readsInOrder(t, s, sb.String(), texts...)
		readsInOrder(t, s, sb.Uint64(), 0, 1, math.MaxInt64+1, math.MaxUint64)
		readsInOrder(t, s, sb.Fixed[int8](), -128, -1, 0, 127)
		readsInOrder(t, s, sb.Time(), time.Time{}, time.Unix(-1, 5).UTC(), time.Unix(0, 0).UTC(), time.Unix(0, 1).UTC(), endOfTime.UTC())
		var pairs []sb.Pair[string, int]
		for _, text := range texts {
			for _, n := range numbers[1:5] {
				pairs = append(pairs, sb.PairOf(text, n))
			}
		}
		readsInOrder(t, s, sb.Pairs(sb.String(), sb.Int()), pairs...)
		var err error
		for _, err = range must(sb.NewMap(s, "json", sb.String(), sb.JSON[int](), sb.String())).Ascend("") {
			break
		}
		refused(t, err, nil, "json(int) have no order")
	})
}

func TestAPairBelongsToTheSlotOfItsFirst(t *testing.T) {
	numbers := sb.Pairs(sb.Int(), sb.Time())
	nested := sb.Pairs(numbers, sb.String())
	for key := -20; key < 20; key++ {
		pair, slot := sb.PairOf(key, time.Unix(int64(key), 0).UTC()), must(sb.SlotOf(sb.Int(), key, 1000))
		equal(t, must(sb.SlotOf(numbers, pair, 1000)), slot)
		equal(t, must(sb.SlotOf(nested, sb.PairOf(pair, "w"), 1000)), slot)
		equal(t, must(nested.Decode(must(nested.Append(nil, sb.PairOf(pair, "w"))))), sb.PairOf(pair, "w"))
	}
}
