package core

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// measured is a disk in a test. A negative rate is unknown.
type measured struct {
	iops, bytes, capacity, latency float64
	saturated, syncs               bool
	state                          DiskState
	device                         string
	blame                          *Blame
}

func verdictOn(refusal error, list ...measured) (titles, details string) {
	var disks []Disk
	for i, d := range list {
		view := Disk{Path: fmt.Sprint("/d", i), Device: fmt.Sprint("sd", i), State: Healthy, Blame: d.blame}
		if d.state != "" {
			view.State = d.state
		}
		if d.device != "" {
			view.Device = d.device
		}
		if d.iops >= 0 {
			view.Load = &Load{ReadIOPS: d.iops, ReadBytesPerSecond: d.bytes, LatencyMS: d.latency, Saturated: d.saturated}
			if d.saturated && !d.syncs {
				view.Load.Limit = "iops"
			}
		}
		if d.capacity > 0 {
			view.Utilization = new(d.iops / d.capacity)
		}
		disks = append(disks, view)
	}
	for _, finding := range Judge(disks, refusal) {
		titles, details = strings.TrimPrefix(titles+"; "+finding.Title, "; "), details+finding.Detail
	}
	return titles, details
}

func TestVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		disks []measured
		want  string
	}{
		"even":                    {[]measured{{iops: 500}, {iops: 400}}, "The load is balanced"},
		"skewed":                  {[]measured{{iops: 100}, {iops: 900}, {iops: 200}}, "The load leans on /d1"},
		"two of four":             {[]measured{{iops: 900}, {iops: 900}, {}, {}}, "The load leans on /d0 and /d1"},
		"idle noise":              {[]measured{{iops: 9}, {}}, "The disks are quiet"},
		"few large requests":      {[]measured{{iops: 20, bytes: 20 << 20}, {iops: 30}}, "The load leans on /d0"},
		"near capacity":           {[]measured{{iops: 950, capacity: 1000}, {iops: 300, capacity: 1000}}, "/d0 is the bottleneck"},
		"even, near capacity":     {[]measured{{iops: 860, capacity: 1000}, {iops: 840, capacity: 1000}}, "The load is balanced"},
		"slow disk":               {[]measured{{iops: 900}, {iops: 100, saturated: true}}, "/d1 is the bottleneck"},
		"two saturated":           {[]measured{{iops: 200, saturated: true}, {}, {iops: 100, saturated: true}}, "/d0 and /d2 are the bottleneck"},
		"overloaded":              {[]measured{{iops: 20, state: Overloaded}, {}}, "/d0 is the bottleneck"},
		"unlike disks, each fair": {[]measured{{iops: 2000, capacity: 4000}, {iops: 500, capacity: 1000}}, "The load is balanced"},
		"all saturated":           {[]measured{{iops: 900, saturated: true}, {iops: 100, saturated: true}}, "Every disk is at its limit"},
		"one shared device":       {[]measured{{iops: 900, device: "sda"}, {iops: 900, device: "sda"}}, "One device carries the load"},
		"unknown is not idle":     {[]measured{{iops: 500}, {iops: 500}, {iops: -1}, {iops: -1}, {iops: -1}}, "The load is balanced"},
		"nothing known":           {[]measured{{iops: -1}}, "The load is unknown"},
		"one idle disk":           {[]measured{{iops: 500}, {iops: 500}, {state: Cordoned}}, "The load is balanced"},
		"a pulled disk":           {[]measured{{iops: 500}, {iops: 500}, {iops: -1, state: Pulled}}, "The load is balanced"},
		"a fault comes first":     {[]measured{{iops: 900}, {iops: 100}, {iops: -1, state: Hung}}, "/d2 is hung; The load leans on /d0"},
		"a fault hides good news": {[]measured{{iops: 500}, {iops: 500}, {state: Full}}, "/d2 is full"},
	} {
		got, details := verdictOn(nil, c.disks...)
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		for i, disk := range c.disks {
			if disk.state == "" {
				c.disks[i].state = Cordoned
			}
			if again, moreDetails := verdictOn(nil, c.disks...); again != got || moreDetails != details {
				t.Errorf("%s: a cordon changes the verdict to %q: %s", name, again, moreDetails)
			}
		}
	}
	if got, details := verdictOn(errors.New("no room"), measured{}); got != "No new lease can be granted" || details != "No room." {
		t.Errorf("got %q: %s", got, details)
	}
}

func TestVerdictNamesTheLimitAndTheCause(t *testing.T) {
	other := measured{iops: 300, latency: 1}
	for want, hot := range map[string]measured{
		"at its IOPS limit, with 1,200 IOPS":          {iops: 1200, latency: 9},
		"at its bandwidth limit, with 40 MiB/s":       {iops: 40, bytes: 40 << 20, latency: 90, blame: &Blame{ByBandwidth: true}},
		"slow: its latency is 30.0 ms, against 1.0":   {iops: 280, latency: 30},
		"at its IOPS limit, with 360 IOPS":            {iops: 360, latency: 30},
		"held up by syncs":                            {iops: 1200, latency: 9, syncs: true},
		"No lease explains 98%":                       {iops: 1200, blame: &Blame{Unexplained: 0.98}},
		`80% of the load, is slot 3 of "a\u202eb" / `: {iops: 1200, blame: &Blame{Busiest: &Owner{Job: "a\u202eb", Slot: 3}, BusiestShare: 0.8}},
	} {
		hot.saturated = true
		if _, got := verdictOn(nil, hot, other); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
