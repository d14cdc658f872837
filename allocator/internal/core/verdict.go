package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

const (
	// A disk is ahead at skew times the others' load. Near its limit, a lead is enough.
	skew, lead, nearLimit = 2, 1.25, 0.85
	// A disk is slow if its requests take slowness times as long as those of another, which does nearly
	// asMuch. One that does less may only be short of the same limit.
	slowness, asMuch = 3, 0.9
	// A device is quiet below both of these.
	quietIOPS, quietBytes = 50, 2 << 20
)

// Tone is how much a finding matters.
type Tone string

// The tones, from the lightest.
const (
	Good Tone = "good"
	Calm Tone = "calm"
	Warn Tone = "warn"
	Bad  Tone = "bad"
)

// Finding is one part of the verdict on a node. Users' names in it are quoted, and so are plain text.
type Finding struct {
	Tone   Tone   `json:"tone"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
	// Disks has the ids of those whose load it is about.
	Disks []string `json:"disks,omitempty"`
}

func (l *Load) quiet() bool {
	return !l.Saturated && l.rate().IOPS < quietIOPS && l.rate().BytesPerSecond < quietBytes
}

// Judge sums a node up, the gravest finding first. Refusal is why it can grant no lease, or nil.
func Judge(disks []Disk, refusal error) (findings []Finding) {
	if refusal != nil {
		findings = append(findings, Finding{Tone: Bad, Title: "No new lease can be granted", Detail: capitalized(refusal.Error()) + "."})
	}
	for _, kind := range []struct {
		tone   Tone
		states []DiskState
		detail string
	}{
		{Bad, []DiskState{ReadOnly, Failing, Hung, Missing, Foreign}, "%s cannot work there."},
		{Warn, []DiskState{Full, OutOfInodes}, "%s may run out of room, and no new one goes there."},
	} {
		var titles []string
		leases := 0
		for _, disk := range disks {
			if slices.Contains(kind.states, disk.State) {
				titles, leases = append(titles, disk.Path+" is "+string(disk.State)), leases+disk.Leases
			}
		}
		if len(titles) > 0 {
			findings = append(findings, Finding{Tone: kind.tone, Title: strings.Join(titles, ", "), Detail: fmt.Sprintf(kind.detail, english.Plural(leases, "lease", ""))})
		}
	}
	if balance := judgeLoad(disks); len(findings) == 0 || balance.Tone == Warn {
		findings = append(findings, balance)
	}
	for _, disk := range disks {
		if disk.Drain != nil {
			findings = append(findings, Finding{Tone: Calm, Title: strings.TrimSuffix(disk.Drain.Summary, ".")})
		}
	}
	return findings
}

// comparison puts the devices' loads on one scale: their share of capacity if all capacities are
// known, and otherwise bytes or requests, whichever the work is heavy in.
type comparison struct {
	all []Disk
	// devices has one directory of each, those at their limit first, and then the busier.
	devices            []Disk
	rated, byBandwidth bool
}

// compare looks only at load, so that what the operator wants of a disk does not change the verdict.
func compare(disks []Disk) comparison {
	c := comparison{rated: true}
	var work Rate
	for _, disk := range disks {
		if disk.Load == nil {
			continue
		}
		if c.all = append(c.all, disk); !slices.ContainsFunc(c.devices, func(other Disk) bool { return other.Device == disk.Device }) {
			c.devices, c.rated = append(c.devices, disk), c.rated && disk.Utilization != nil
			work = Rate{work.IOPS + disk.Load.rate().IOPS, work.BytesPerSecond + disk.Load.rate().BytesPerSecond}
		}
	}
	c.byBandwidth = work.BytesPerSecond > largeRequest*work.IOPS
	rank := func(disk Disk) float64 { return map[bool]float64{true: 1}[atLimit(disk)] }
	slices.SortStableFunc(c.devices, func(a, b Disk) int { return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(c.load(b), c.load(a))) })
	return c
}

func (c comparison) load(disk Disk) float64 {
	if c.rated {
		return *disk.Utilization
	}
	return disk.Load.rate().by(c.byBandwidth)
}

func (c comparison) show(load float64) string {
	switch {
	case c.rated:
		return fmt.Sprintf("%.0f%% of capacity", 100*load)
	case c.byBandwidth:
		return humanize.IBytes(uint64(load)) + "/s"
	}
	return humanize.Comma(int64(load+0.5)) + " IOPS"
}

func atLimit(disk Disk) bool {
	return disk.Load.Saturated || disk.State == Overloaded || *cmp.Or(disk.Utilization, new(float64)) >= nearLimit
}

func judgeLoad(disks []Disk) Finding {
	c := compare(disks)
	switch {
	case len(c.devices) == 0:
		return Finding{Tone: Calm, Title: "The load is unknown", Detail: "No disk lies on a block device whose figures can be read."}
	case len(c.devices) == 1 && atLimit(c.devices[0]):
		return c.finding(c.devices[0].Device+" is at its limit", c.devices, "")
	case len(c.devices) == 1:
		return Finding{Tone: Calm, Title: "One device carries the load", Detail: fmt.Sprintf(
			"%s runs at %s. With a single measured device there is no balance to judge.", c.devices[0].Device, c.show(c.load(c.devices[0])))}
	case !slices.ContainsFunc(c.devices, func(disk Disk) bool { return !atLimit(disk) }):
		return c.finding("Every disk is at its limit", c.devices, "Other placement will not help; the node needs more or faster disks.")
	}

	// The middle one of the others stands for them, so that one idle disk does not make the rest look busy.
	top := c.devices[0]
	usual := c.load(c.devices[len(c.devices)/2])
	those := func(stand func(Disk) bool) (hot []Disk, names, others string) {
		var paths []string
		var sum float64
		for _, disk := range c.devices {
			if stand(disk) {
				hot, paths = append(hot, disk), append(paths, disk.Path)
			} else {
				sum += c.load(disk)
			}
		}
		return hot, english.WordSeries(paths, "and"), fmt.Sprintf("The other disks average %s.", c.show(sum/float64(len(c.devices)-len(hot))))
	}
	// Disks that are all just about at the threshold have no bottleneck among them.
	lightest := c.load(c.devices[len(c.devices)-1])
	if hot, names, others := those(func(disk Disk) bool {
		return atLimit(disk) && (disk.Load.Saturated || disk.State == Overloaded || c.load(disk) >= lead*lightest)
	}); len(hot) > 0 {
		return c.finding(names+english.PluralWord(len(hot), " is", " are")+" the bottleneck", hot, others)
	}
	if !slices.ContainsFunc(c.devices, func(disk Disk) bool { return !disk.Load.quiet() }) {
		return Finding{Tone: Calm, Title: "The disks are quiet", Detail: fmt.Sprintf(
			"None serves as many as %d requests or %s a second.", quietIOPS, humanize.IBytes(quietBytes))}
	}
	if hot, names, others := those(func(disk Disk) bool { return !disk.Load.quiet() && c.load(disk) > 0 && c.load(disk) >= skew*usual }); len(hot) > 0 {
		return c.finding("The load leans on "+names, hot, others)
	}
	return Finding{Tone: Good, Title: "The load is balanced", Detail: fmt.Sprintf("The disks run at %s to %s.", c.show(lightest), c.show(c.load(top)))}
}

// finding says of each hot device what limits it and who causes its load.
func (c comparison) finding(title string, hot []Disk, last string) Finding {
	f := Finding{Tone: Warn, Title: title}
	var sentences []string
	for _, disk := range hot {
		sentences = append(sentences, disk.Path+" "+c.limit(disk)+"."+blame(disk.Blame))
		for _, dir := range c.all {
			if dir.Device == disk.Device {
				f.Disks = append(f.Disks, dir.ID)
			}
		}
	}
	f.Detail = strings.TrimSpace(strings.Join(append(sentences, last), " "))
	return f
}

func (c comparison) limit(disk Disk) string {
	rate := disk.Load.rate()
	// It is slow if some other disk does as much in a fraction of the time.
	faster := slices.IndexFunc(c.devices, func(other Disk) bool {
		return !atLimit(other) && !other.Load.quiet() && other.Load.rate().cost() >= asMuch*rate.cost() && slowness*other.Load.LatencyMS < disk.Load.LatencyMS
	})
	switch bandwidth := disk.Blame != nil && disk.Blame.ByBandwidth; {
	case !atLimit(disk):
		return "runs at " + c.show(c.load(disk))
	case faster >= 0:
		return fmt.Sprintf("is slow: its latency is %.1f ms, against %.1f ms on %s, which does as much", disk.Load.LatencyMS, c.devices[faster].Load.LatencyMS, c.devices[faster].Path)
	case disk.Load.Saturated && disk.Load.Limit == "":
		return fmt.Sprintf("is held up by syncs or by requests that do not end, with %s IOPS and a latency of %.1f ms", humanize.Comma(int64(rate.IOPS+0.5)), disk.Load.LatencyMS)
	case bandwidth:
		return fmt.Sprintf("is at its bandwidth limit, with %s/s", humanize.IBytes(uint64(rate.BytesPerSecond)))
	}
	return fmt.Sprintf("is at its IOPS limit, with %s IOPS and a latency of %.1f ms", humanize.Comma(int64(rate.IOPS+0.5)), disk.Load.LatencyMS)
}

func blame(b *Blame) string {
	switch {
	case b == nil:
		return ""
	case b.Busiest == nil && b.Copying:
		return fmt.Sprintf(" No lease explains %.0f%% of its load, which includes the copy that allocd is making for a drain.", 100*b.Unexplained)
	case b.Busiest == nil:
		return fmt.Sprintf(" No lease explains %.0f%% of its load: that is another program's, or a holder's that does not report.", 100*b.Unexplained)
	}
	s := b.Busiest
	return fmt.Sprintf(" Its busiest slot, with %.0f%% of the load, is slot %d of %.48q / %.48q.",
		100*b.BusiestShare, s.Slot, cmp.Or(s.JobName, s.Job), cmp.Or(s.OperatorName, s.Operator))
}

func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
