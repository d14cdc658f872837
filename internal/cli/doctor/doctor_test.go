package doctor

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/diskload"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

const ticks = 20

// steady is a disk that reads at one pace, and is saturated if a limit is given.
func steady(iops, kib, ms float64, limit diskload.Limit) *disk {
	queue := iops * ms / 1000
	return &disk{samples: slices.Repeat([]*diskload.Load{{
		ReadIOPS: iops, ReadBytesPerSecond: iops * kib * 1024, QueueDepth: queue,
		Latency: time.Duration(ms * float64(time.Millisecond)), Busy: min(queue, 1), Saturated: limit != "", Binds: limit,
	}}, ticks)}
}

// idle is a disk on which only the doctor has read.
func idle(ms float64) *disk {
	d := steady(0, 0, 0, "")
	d.timedRead = time.Duration(ms * float64(time.Millisecond))
	return d
}

func (d *disk) with(change func(*disk)) *disk {
	change(d)
	return d
}

func TestDiagnoses(t *testing.T) {
	const iops, bandwidth = diskload.IOPS, diskload.Bandwidth
	capped := func(ms float64) *disk { return steady(1000, 4, ms, iops) }
	timed := func(d *disk) { d.timedRead = 100 * time.Microsecond }
	syncing := func(ms float64) *disk {
		return steady(140, 8, ms, iops).with(func(d *disk) { d.samples[0].Binds = "" }) // they are all the same one
	}
	half := func() *disk { return steady(500, 4, 0.1, "") }
	for name, test := range map[string]struct {
		disks              []*disk
		waitsOn, placement string
		gain               float64 // 0 if it must be absent
		says               string
	}{
		"all slots on one of four": {[]*disk{capped(8), idle(0.1), idle(0.1), idle(0.1)}, "iops", roundRobin, 4, "unused"},
		"one slot on one of two":   {[]*disk{capped(1), idle(0.1)}, "iops", spread, 2, "stripe"},
		"skew on capped disks":     {[]*disk{half(), capped(1), half(), half()}, "iops", spread, 1.6, "have room"},
		"large reads":              {[]*disk{steady(80, 256, 50, bandwidth), idle(0.1)}, "bandwidth", roundRobin, 2, "bandwidth limit"},
		"at the limit half the time": {
			[]*disk{capped(8).with(func(d *disk) { copy(d.samples[ticks/2:], idle(0).samples) }), idle(0.1)}, "iops", roundRobin, 4.0 / 3, "",
		},
		"a slow disk": {[]*disk{steady(250, 4, 8, iops), steady(250, 4, 0.1, "")}, "iops", leastLoad, 0, "the slower"},
		"a slow disk, and hiccups on another": {
			[]*disk{steady(250, 4, 8, iops), steady(250, 4, 0.1, "").with(func(d *disk) { copy(d.samples[:3], capped(1).samples) })}, "iops", leastLoad, 0, "the slower",
		},
		"skew on spinning disks": {
			[]*disk{steady(200, 4, 7.5, iops), steady(70, 4, 5, ""), steady(70, 4, 5, ""), steady(60, 4, 5, "")}, "iops", leastLoad, 1.5, "up to 2.0×",
		},
		"skew on cloud volumes with room": {[]*disk{steady(300, 4, 4, iops), steady(100, 4, 4, "")}, onLatency, noPlacement, 1, "look-ahead in Go or async state in Flink"},
		"one reader on a far volume":      {[]*disk{steady(250, 4, 4, iops), idle(3.5)}, onLatency, noPlacement, 1, "as long on any disk"},
		"one reader, and no right to try": {[]*disk{steady(250, 4, 4, iops), idle(0)}, onUnknown, noPlacement, 2, "Run as root"},
		"writers that sync one disk":      {[]*disk{syncing(14), idle(0.1), idle(0.1)}, onSyncs, roundRobin, 3, "each other's syncs"},
		"one writer or several":           {[]*disk{syncing(7), idle(0.1)}, onSyncs, noPlacement, 2, "if one does, nothing"},
		"writers that sync every disk":    {[]*disk{syncing(14), syncing(14)}, onSyncs, noPlacement, 1, "Sync less often"},
		"two readers on each spinning disk": {
			[]*disk{steady(190, 4, 10, iops).with(func(d *disk) { d.timedRead = 12 * time.Millisecond }), steady(190, 4, 10, iops)}, onLatency, noPlacement, 1, "only more disks",
		},
		"all slots on one far volume": {[]*disk{steady(750, 4, 10, iops), idle(4), idle(4), idle(4)}, "iops", roundRobin, 2.5, ""},
		"one reader on an SSD":        {[]*disk{steady(9000, 4, 0.1, ""), idle(0.1)}, onLatency, noPlacement, 1, ""},
		"every disk at its limit":     {[]*disk{capped(2), capped(3)}, "iops", noPlacement, 1, "Add disks"},
		"every disk at its limit in bursts": {
			[]*disk{steady(190, 8, 3, "").with(timed), steady(190, 8, 3, "").with(timed)}, "iops", noPlacement, 1, "Add disks",
		},
		"one disk": {[]*disk{capped(8)}, "iops", noPlacement, 1, "no other disk"},
		"two volumes on one disk": {
			[]*disk{capped(8), idle(0.1).with(func(d *disk) { d.Members = []string{"sd0"} })}, "iops", noPlacement, 1, "share a disk",
		},
		"the system's disk is idle": {[]*disk{capped(8), idle(0.1).with(func(d *disk) { d.system = true })}, "iops", noPlacement, 1, "holds the system"},
		"light load":                {[]*disk{half(), idle(0.1)}, onNoDisk, noPlacement, 1, "does not wait"},
		"no load":                   {[]*disk{idle(0.1), idle(0.1)}, onNoDisk, noPlacement, 1, "Was the job running"},
		"a disk that hangs":         {[]*disk{steady(0, 0, 0, iops), idle(0.1)}, onUnknown, noPlacement, 0, "completes none"},
		"no figures":                {[]*disk{{samples: make([]*diskload.Load, ticks)}}, onUnknown, noPlacement, 0, "no figures"},
		"no figures beside idle":    {[]*disk{{samples: make([]*diskload.Load, ticks)}, idle(0.1)}, onUnknown, noPlacement, 0, "may be on one"},
	} {
		t.Run(name, func(t *testing.T) {
			for i, d := range test.disks {
				d.Name, d.paths = fmt.Sprint("sd", i), []string{fmt.Sprint("/mnt/\x1b", i)}
				d.Members = append(d.Members, d.Name)
			}
			r := diagnose(observation{duration: ticks * tick, disks: test.disks})
			var text strings.Builder
			testenv.Must(t, r.write(&text))
			var gain float64
			if r.MaxGain != nil {
				gain = *r.MaxGain
			}
			helps := r.Helps != nil && *r.Helps
			if r.WaitsOn != test.waitsOn || r.Placement != test.placement || !(math.Abs(gain-test.gain) < 0.02) || helps != (test.placement != noPlacement) ||
				!strings.Contains(text.String(), test.says) || strings.Contains(text.String(), "\x1b") {
				t.Errorf("the gain is %v, and it says:\n%s", gain, &text)
			}
		})
	}
}

func TestItFindsReadersOnACappedDiskAndWritesNothing(t *testing.T) {
	dirs := rigtest.New(t, 2, rig.Spec{Size: 32 << 20, Limits: rig.Limits{IOPS: 50}}).Paths()
	file := filepath.Join(dirs[0], "state")
	testenv.Must(t, os.WriteFile(file, make([]byte, 8<<20), 0o600))
	for range 4 {
		reader := exec.CommandContext(t.Context(), testenv.Program(t, "dd"), "if="+file, "of=/dev/null", "iflag=direct", "bs=4k")
		testenv.Must(t, reader.Start())
		t.Cleanup(func() { _ = reader.Wait() }) // it is killed
	}
	// A starved reader leaves the disk room, so the doctor may look again.
	testenv.Eventually(t, "the doctor advises round robin", func() bool {
		r, err := examine(t.Context(), minDuration, dirs[0], dirs[1], filepath.Join(dirs[1], "lost+found"))
		testenv.Must(t, err)
		t.Log(r.Verdict)
		return r.Placement == roundRobin && r.WaitsOn == "iops" && math.Abs(*r.MaxGain-2) < 0.3 && len(r.Devices) == 2
	})
	if entries, _ := os.ReadDir(dirs[1]); len(entries) != 1 {
		t.Errorf("the idle disk holds %v", entries)
	}

	points, err := mountPoints()
	if err != nil || !slices.Contains(points, dirs[1]) || slices.Contains(points, "/proc") {
		t.Errorf("without --dir it would watch %v, %v", points, err)
	}
}

func TestBadArgumentsAreNamedAtOnce(t *testing.T) {
	for want, args := range map[string][]string{
		"--dir /no/such: it does not exist": {"--dir", "/no/such"},
		"it is empty":                       {"--dir", ""},
		"put --dir before":                  {"/mnt/d1"},
		"from 3s to 1h":                     {"--duration", "1s"},
	} {
		if out, err := run(t.Context(), args...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%q: got %q, %v", args, out, err)
		}
	}
}
