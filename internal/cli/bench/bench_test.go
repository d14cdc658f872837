package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

var must = testenv.Must

func tiny(placement Placement, dirs ...string) Config {
	c := Defaults()
	c.Dirs, c.Placement, c.Slots = dirs, placement, 4
	c.StoreSize, c.TableSize, c.ValueSize = 256<<10, 64<<10, 1<<10
	c.Warmup, c.Duration = 0, 500*time.Millisecond
	return c
}

func execute(ctx context.Context, args ...string) (stdout, stderr string, err error) {
	var out, log bytes.Buffer
	cmd := Command()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetOut(&out)
	cmd.SetErr(&log)
	cmd.SetArgs(append([]string{
		"--slots=2", "--store-size=256KiB", "--table-size=64KiB", "--value-size=1KiB", "--warmup=0s", "--duration=100ms",
	}, args...))
	err = cmd.ExecuteContext(ctx)
	return out.String(), log.String(), err
}

// usersDir is a directory with a file in it, which must be all that is there when the test ends.
func usersDir(t *testing.T, name string) string {
	dir := filepath.Join(t.TempDir(), name)
	must(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "mine"), nil, 0o600)))
	t.Cleanup(func() {
		if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != "mine" {
			t.Errorf("%s holds %v", dir, entries)
		}
	})
	return dir
}

func TestCommandReportsEveryPlacementAsJSON(t *testing.T) {
	t.Parallel()
	stdout, stderr, err := execute(t.Context(), "--json", "--dir", usersDir(t, "a, b"), "--dir", usersDir(t, "ü"))
	must(t, err)
	var report struct {
		Results []struct {
			Placement Placement
			Rate      float64 `json:"events_per_second"`
			P99       float64 `json:"p99_ms"`
			Series    []Point
		}
	}
	must(t, json.Unmarshal([]byte(stdout), &report))
	if len(report.Results) != len(allPlacements())-1 {
		t.Fatal(stdout)
	}
	for i, r := range report.Results {
		if r.Placement != allPlacements()[i] || r.Rate <= 0 || r.P99 <= 0 || len(r.Series) == 0 {
			t.Errorf("%+v", r)
		}
	}
	for _, want := range []string{"one file system", "mirror is left out", "[6/6] spread: measuring", "all 512 counts are right"} {
		if !strings.Contains(stderr, want) {
			t.Errorf("no %q in\n%s", want, stderr)
		}
	}
}

func TestMirrorRunsOnTwoDevices(t *testing.T) {
	t.Parallel()
	paths := rigtest.New(t, 2, rig.Spec{}).Paths()
	stdout, stderr, err := execute(t.Context(), "--placement", "mirror", "--dir", paths[0], "--dir", paths[1])
	if err != nil || !strings.Contains(stdout, "mirror") || !strings.Contains(stderr, "all 512 counts are right") {
		t.Error(err, stdout, stderr)
	}
}

func TestModelledDisksNeedNoDirAndAreLabelled(t *testing.T) {
	t.Setenv("TMPDIR", usersDir(t, "tmp"))
	stdout, stderr, err := execute(t.Context(), "--disk-model=spinning", "--checkpoint-every=100ms", "--slow-at=50ms")
	must(t, err)
	for _, want := range []string{"Modelled figures: 4 spinning disks", "\nspread ", "\nmirror, 16 ahead ", "spinning-3"} {
		if !strings.Contains(stdout, want) {
			t.Errorf("no %q in\n%s%s", want, stdout, stderr)
		}
	}
	if _, _, err := execute(t.Context(), "--disk-model=ssd"); err == nil || !strings.Contains(err.Error(), "choose cloud or spinning") {
		t.Error(err)
	}
}

// The whole way from the modelled load, through the daemon's plan, to the stores' tables.
func TestASpreadStoreLeavesHomeOnlyWhenItsLoadNeedsTo(t *testing.T) {
	t.Parallel()
	run := func(slots int, duration time.Duration) (needs int) {
		c := tiny(Spread, ModelDirs()...)
		c.Model, c.Ahead, c.Slots, c.StoreSize, c.Duration = "spinning", 16, slots, 4<<20, duration
		result, err := Run(t.Context(), c)
		must(t, err)
		for _, d := range result.Disks {
			if needs += len(d.NeededBy); duration > time.Second && d.ReadsPerSecond > 220 {
				t.Errorf("this is no spinning disk: %+v", d)
			}
		}
		return needs
	}
	if needs := run(4, 100*time.Millisecond); needs != 4 {
		t.Errorf("four new stores need %d disks between them", needs)
	}
	for duration := 5 * time.Second; run(1, duration) == 1; duration *= 2 {
		if duration > 30*time.Second {
			t.Fatal("a store that fills its disk stays there, beside three idle ones")
		}
	}
}

func TestWithoutDirItSaysWhatItMeasures(t *testing.T) {
	t.Setenv("TMPDIR", usersDir(t, "tmp"))
	stdout, stderr, err := execute(t.Context(), "--runs=2")
	must(t, err)
	if !strings.Contains(stderr, "no --dir was given") || strings.Count(stdout, "round-robin") != 2 {
		t.Fatal(stdout, stderr)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	t.Parallel()
	dir := usersDir(t, "disk")
	for arg, want := range map[string]string{
		"--placement=spread,best": `--placement "best"`,
		"--keys=hot":              `--keys "hot"`,
		"--disk-model=cloud":      "either that or --dir",
		"--ahead=0,-1":            "--ahead is -1",
		"--slow-at=50ms":          "give --disk-model",
		"--checkpoint-every=1ms":  "--checkpoint-every",
		"--runs=0":                "--runs",
		"--slots=0":               "--slots",
		"--duration=-1s":          "--duration",
		"--warmup=-1s":            "--warmup",
		"--read-percent=101":      "--read-percent",
		"--store-size=big":        "such as 512KiB",
		"--store-size=1":          "--store-size",
		"--store-size=1PiB":       "lower --store-size",
		"--table-size=1":          "--table-size",
		"--value-size=0":          "--value-size",
		"--dir=" + dir + "/none":  "no such file",
		"--dir=" + dir + "/mine":  "not a directory",
		"stray":                   "put --dir before",
	} {
		if stdout, _, err := execute(t.Context(), "--dir", dir, arg); err == nil || !strings.Contains(err.Error(), want) || stdout != "" {
			t.Errorf("%s: got %v and %q, want %q", arg, err, stdout, want)
		}
	}
}

func TestInterruptCleansUpInEveryPhase(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"starting", "filling", "measuring", "checking"} {
		ctx, interrupt := context.WithCancel(t.Context())
		c := tiny(Spread, usersDir(t, "disk"))
		c.Progress = func(phase, _ string) {
			if strings.HasPrefix(phase, when) {
				interrupt()
			}
		}
		if _, err := Run(ctx, c); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", when, err)
		}
		interrupt()
	}
}

func TestLoadShowsOnTheDisksThatAPlacementUses(t *testing.T) {
	t.Parallel()
	r := rigtest.New(t, 2, rig.Spec{Size: 64 << 20})
	for placement, secondUsed := range map[Placement]bool{OneDisk: false, RoundRobin: true, Even: true} {
		result, err := Run(t.Context(), tiny(placement, r.Paths()...))
		must(t, err)
		first, second := result.Disks[0], result.Disks[1]
		flowed := result.Events > 1000 // a starved machine may not get to every disk
		if !first.DirectReads || len(first.Slots)+len(second.Slots) != 4 || (len(second.Slots) > 0) != secondUsed ||
			flowed && (first.ReadsPerSecond == 0 || (second.ReadsPerSecond > 0) != secondUsed) {
			t.Errorf("%s: %+v", placement, result.Disks)
		}
	}
}

func TestADiskThatDiesEndsTheRunWithAnError(t *testing.T) {
	t.Parallel()
	r := rigtest.New(t, 2, rig.Spec{Size: 64 << 20})
	c := tiny(RoundRobin, r.Paths()...)
	c.Duration, c.Fault = time.Hour, r.Disks[1].Fail
	if result, err := Run(t.Context(), c); err == nil || !strings.Contains(err.Error(), "slot ") || result.Events != 0 {
		t.Fatalf("%d events, %v", result.Events, err)
	}
}

func TestASmallDiskIsRefused(t *testing.T) {
	t.Parallel()
	c := Defaults()
	c.Placement, c.Dirs = RoundRobin, rigtest.New(t, 1, rig.Spec{Size: rig.MinSize}).Paths()
	if _, err := Run(t.Context(), c); err == nil || !strings.Contains(err.Error(), "may need") {
		t.Fatal(err)
	}
}

func TestZipfGivesEachSlotItsShare(t *testing.T) {
	for keys, want := range map[string][3]int{Zipf: {600, 300, 200}, Uniform: {367, 366, 367}} {
		var got [3]int
		pick := slotPicker(keys, 3)
		for i := range 1100 {
			got[pick((float64(i)+0.5)/1100)]++
		}
		if got != want {
			t.Errorf("%s: got %v, want %v", keys, got, want)
		}
	}
}

func TestFigures(t *testing.T) {
	var h histogram
	for ms := range 1000 {
		h.add(time.Duration(ms+1) * time.Millisecond)
	}
	if p99 := h.quantileMS(0.99); math.Abs(p99-990) > 20 {
		t.Errorf("p99 is %v", p99)
	}
	if rate := (Result{Series: []Point{{1, 100}, {3, 400}, {4, 7}}}).RateBetween(0.5, 2); rate != 300 {
		t.Errorf("the rate is %v", rate)
	}
	s := summarise(Variant{Placement: Even}, []Result{{EventsPerSecond: 9}, {EventsPerSecond: 1}, {EventsPerSecond: 4}, {EventsPerSecond: 2}})
	if s.EventsPerSecond != 3 || s.MinEventsPerSecond != 1 || s.MaxEventsPerSecond != 9 {
		t.Errorf("%+v", s)
	}
}
