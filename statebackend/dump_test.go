package statebackend_test

import (
	"encoding/json"
	"errors"
	"math"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// dumped returns the lines of a dump, sorted.
func dumped(t *testing.T, config sb.Config, states ...string) []string {
	t.Helper()
	var out strings.Builder
	check(sb.DumpCheckpoint(t.Context(), config, &out, states...))
	lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
	for _, line := range lines {
		if !json.Valid([]byte(line)) {
			t.Errorf("%q is not JSON", line)
		}
	}
	slices.Sort(lines)
	return lines
}

func setOne[K comparable, V any](s *sb.Store, name string, keys sb.Codec[K], key K, values sb.Codec[V], value V) {
	check(must(sb.NewValue(s, name, keys, values)).Set(key, value))
}

func TestDumpDecodesTheBuiltInCodecs(t *testing.T) {
	type point struct{ X, Y int16 }
	type shape struct {
		Corners [2]point
		Scale   float32
		Z       complex64
		None    struct{}
		On      bool
	}
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Budget = nil
		s, impostor := open(t, config), sb.String()
		impostor.Name = "int64"
		setOne(s, "a", sb.String(), "é\"\\\n\x1b\u009b\u202e\U000e0001", sb.String(), "\xff")
		setOne(s, "b", sb.Int(), math.MinInt64, sb.Uint64(), math.MaxUint64)
		setOne(s, "c", sb.Bool(), true, sb.Float64(), math.Inf(-1))
		setOne(s, "d", sb.Fixed[[2]uint8](), [2]uint8{1, 255}, sb.Fixed[shape](), shape{Corners: [2]point{{1, -2}}, Scale: 0.1, Z: 2i, On: true})
		setOne(s, "e", sb.JSON[point](), point{3, 4}, sb.JSON[[]string](), []string{"\u009b"})
		setOne(s, "f", impostor, "abc", sb.Bytes(), []byte("abc"))
		at := time.Date(1960, 1, 2, 3, 4, 5, 6, time.UTC)
		setOne(s, "g", sb.Pairs(sb.String(), sb.Time()), sb.PairOf("\x00\x01", at), sb.Pairs(sb.Pairs(sb.Fixed[int16](), sb.Int()), sb.Bool()), sb.PairOf(sb.PairOf(int16(-1), 2), true))
		setOne(s, "h", sb.Time(), at, sb.Binary[*url.URL](), &url.URL{Path: "abc"})
		check(must(sb.NewTimers(s, "i", sb.String())).Set("k", at))
		save(s, 1)
		equal(t, dumped(t, config), []string{
			`{"state":"a","key":"é\"\\\u000a\u001b\u009b\u202e\udb40\udc01","value":{"base64":"/w=="}}`,
			`{"state":"b","key":-9223372036854775808,"value":18446744073709551615}`,
			`{"state":"c","key":true,"value":"-Inf"}`,
			`{"state":"d","key":[1,255],"value":{"Corners":[{"X":1,"Y":-2},{"X":0,"Y":0}],"Scale":0.1,"Z":[0,2],"None":{},"On":true}}`,
			`{"state":"e","key":{"X":3,"Y":4},"value":["\u009b"]}`,
			`{"state":"f","key":{"base64":"YWJj"},"value":{"base64":"YWJj"}}`,
			`{"state":"g","key":["\u0000\u0001","1960-01-02T03:04:05.000000006Z"],"value":[[-1,2],true]}`,
			`{"state":"h","key":"1960-01-02T03:04:05.000000006Z","value":{"base64":"YWJj"}}`,
			`{"state":"i","key":"k","at":"1960-01-02T03:04:05.000000006Z"}`,
		})
	})
}

func TestDumpReadsEveryStoredSample(t *testing.T) {
	for _, name := range []string{"portable-v1", "pebble-v1", "portable-v2", "pebble-v2"} {
		config := sb.Config{Engine: pebbleEngine(), Dir: t.TempDir(), Job: "job", Operator: "op", Checkpoints: checkpoint.NewDir("testdata/" + name)}
		equal(t, dumped(t, config), []string{
			`{"state":"numbers","key":"k","index":0,"written":"2023-11-14T22:13:20Z","value":1}`,
			`{"state":"numbers","key":"k","index":1,"written":"2023-11-14T22:13:20Z","value":2}`,
			`{"state":"pairs","key":"k","map_key":"m","value":3}`,
			`{"state":"words","key":"k","value":"v"}`,
		})
	}
}

func TestDumpPrintsNothingThatIsDamaged(t *testing.T) {
	config := heapConfig()
	s := open(t, config)
	fill(s, 1000, "v")
	saveAll([]*sb.Store{s}, 1, 2)
	for _, damaged := range []string{".state", ".json"} {
		flipBit(config.Checkpoints, object(config.Checkpoints, "chk-2/", damaged))
		var out strings.Builder
		if err := sb.DumpCheckpoint(t.Context(), config, &out); !errors.Is(err, sb.ErrCorrupt) || out.Len() > 0 {
			t.Errorf("%s: %v, after %d bytes", damaged, err, out.Len())
		}
	}
}
