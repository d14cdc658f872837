package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/allocd/allocd/diskload"
)

const (
	// A disk that is saturated for less of the time does not set the job's pace.
	oftenSaturated = 0.1
	// With fewer requests in flight on average, the job spends most of its time elsewhere.
	waitingQueue = 0.5
	// With more, several slots wait for the disk at once.
	sharedQueue = 1.5
	// Requests that take this many times as long as on a disk with room have been queueing.
	queueing = 1.3
	// A smaller gain is lost in the noise, and in the cost of moving files.
	worthwhile = 1.15
	busyCPU    = 0.85
	idleIOPS   = 5
)

// What the work waits on, beside the two values of diskload.Limit.
const onLatency, onSyncs, onNoDisk, onUnknown = "latency", "syncs", "none", "unknown"

// The placements that the doctor may advise.
const noPlacement, roundRobin, leastLoad, spread = "none", "round-robin", "least-load", "spread"

const lookAhead = "keep several reads in flight for each slot, with look-ahead in Go or async state in Flink"

// report is the doctor's answer. What is not known is absent.
type report struct {
	Seconds float64        `json:"seconds"`
	Devices []deviceReport `json:"devices"`
	CPUBusy *float64       `json:"cpu_busy,omitempty"`
	// Unevenness is the busiest disk's traffic over the mean: from 1 to the number of disks.
	Unevenness *float64 `json:"unevenness,omitempty"`
	WaitsOn    string   `json:"waits_on"`
	Helps      *bool    `json:"helps,omitempty"`
	Placement  string   `json:"placement"`
	// First is what the job must change before any placement can help.
	First string `json:"first,omitempty"`
	// MaxGain is the most that the placement could multiply the job's speed by.
	MaxGain *float64 `json:"max_gain,omitempty"`
	Verdict string   `json:"verdict"`
	Notes   []string `json:"notes"`
}

type deviceReport struct {
	Device  string   `json:"device"`
	Members []string `json:"members,omitempty"`
	Paths   []string `json:"paths"`
	Load    *figures `json:"load,omitempty"`
}

// measured is a disk whose load is known.
type measured struct {
	*disk
	*figures
}

// diagnose does no IO. It assumes that the job's traffic on every disk rises and falls with its speed,
// and that disks are alike unless they are seen to differ.
func diagnose(seen observation) report {
	r := report{Seconds: seen.duration.Seconds(), CPUBusy: seen.cpuBusy, Placement: noPlacement, Notes: []string{}}
	disks := r.survey(seen.disks)
	if len(disks) == 0 {
		r.WaitsOn, r.Verdict = onUnknown, "Nothing can be said, since no directory is on a device whose load can be read."
		return r
	}
	crowded := slices.MaxFunc(disks, func(a, b measured) int {
		return cmp.Or(cmp.Compare(math.Round(a.SaturatedShare*10), math.Round(b.SaturatedShare*10)), cmp.Compare(a.QueueDepth, b.QueueDepth))
	})
	var total, most float64
	for _, d := range disks {
		total, most = total+d.rate(crowded.Limit), max(most, d.rate(crowded.Limit))
	}
	if total > 0 {
		r.Unevenness = new(most * float64(len(disks)) / total)
	}

	switch deepest := slices.MaxFunc(disks, func(a, b measured) int { return cmp.Compare(a.QueueDepth, b.QueueDepth) }); {
	case crowded.SaturatedShare >= oftenSaturated && crowded.whileSaturated().rate(diskload.IOPS) < 0.1:
		r.WaitsOn, r.Verdict = onUnknown, fmt.Sprintf("%s has requests in flight and completes none; see the kernel's log.", crowded.Name)
	case crowded.SaturatedShare >= oftenSaturated:
		r.judgeCrowding(crowded, disks)
	case deepest.QueueDepth >= waitingQueue:
		r.waitsForLatency(deepest, disks)
	case deepest.rate(diskload.IOPS) < idleIOPS && slices.ContainsFunc(r.Devices, func(d deviceReport) bool { return d.Load == nil }):
		r.WaitsOn, r.Verdict = onUnknown, "Nothing can be said: the disks that can be read are idle, and the job may be on one that cannot."
	default:
		r.WaitsOn = onNoDisk
		r.wouldNotHelp("the work does not wait on these disks.")
		if !slices.ContainsFunc(disks, func(d measured) bool { return d.rate(diskload.IOPS) >= idleIOPS }) {
			r.note("The disks were all but idle. Was the job running, and is its state on them?")
		}
	}
	if r.CPUBusy != nil && *r.CPUBusy >= busyCPU {
		r.note("The processors were %.0f%% busy, and may limit the job before any disk does.", 100**r.CPUBusy)
	}
	return r
}

// survey lists the devices, and returns the independent ones whose load is known.
func (r *report) survey(all []*disk) (disks []measured) {
	for _, d := range all {
		d.markWaiting()
		load := mean(d.samples)
		r.Devices = append(r.Devices, deviceReport{cmp.Or(d.Name, "unknown"), d.Members, d.paths, load})
		if load == nil {
			r.note("The kernel has no figures for %s, so it is left out.", listed(d.paths))
			continue
		}
		if d.system && len(all) > 1 && load.QueueDepth < waitingQueue && load.SaturatedShare < oftenSaturated {
			r.note("%s holds the system and has little load, so it is left out. To count it, name the disks with --dir.", d.Name)
			continue
		}
		if len(d.paths) > 1 {
			r.note("%s are on one device, so no placement gains by using more than one of them.", listed(d.paths))
		}
		if d.laggard != "" {
			r.note("%s holds the volume %s back. Replace it, or use its disks one by one.", d.laggard, d.Name)
		}
		twin := slices.IndexFunc(disks, func(other measured) bool {
			return slices.ContainsFunc(other.Members, func(member string) bool { return slices.Contains(d.Members, member) })
		})
		if twin < 0 {
			disks = append(disks, measured{d, load})
			continue
		}
		r.note("%s and %s share a disk, so they count as one.", disks[twin].Name, d.Name)
		if load.QueueDepth > disks[twin].QueueDepth {
			disks[twin] = measured{d, load}
		}
	}
	return disks
}

// judgeCrowding gives the verdict for a disk whose requests often wait.
func (r *report) judgeCrowding(crowded measured, disks []measured) {
	full := crowded.whileSaturated()
	if full.Limit == "" {
		r.judgeSyncs(crowded, disks)
		return
	}
	// slowdown is how many times as long a request takes there as on a disk with room. No placement
	// gains more than that for a slot with one read in flight. The job's reads may be larger than the
	// doctor's own, so those need a margin to prove a queue.
	slowdown, queued := math.Inf(1), true
	if easy := easyLatencyMS(full, disks, 1); easy > 0 && full.Limit != diskload.Bandwidth {
		slowdown, queued = full.LatencyMS/easy, full.LatencyMS >= queueing*easyLatencyMS(full, disks, queueing)
	} else if full.Limit == diskload.IOPS && full.QueueDepth < sharedQueue && evenGain(full, disks) >= worthwhile {
		r.WaitsOn, r.MaxGain = onUnknown, new(evenGain(full, disks))
		r.Verdict = fmt.Sprintf("One request at a time waits for %s. If that is for a cap, spread could gain %.1f× at most; if every request "+
			"takes that long, nothing. Run as root, so that a read of an idle disk can be timed.", crowded.Name, *r.MaxGain)
		return
	}
	if !queued {
		r.waitsForLatency(crowded, disks)
		return
	}

	r.WaitsOn = string(full.Limit)
	limit := map[diskload.Limit]string{diskload.IOPS: "IOPS", diskload.Bandwidth: "bandwidth"}[full.Limit]
	even := evenGain(full, disks)
	gain := min(even, 1/(1-crowded.SaturatedShare+crowded.SaturatedShare/slowdown))
	others := slices.DeleteFunc(slices.Clone(disks), func(d measured) bool { return d == crowded })
	// A disk that waits while the rest do as much without waiting is slower than they are.
	slow := !slices.ContainsFunc(others, func(d measured) bool {
		return d.SaturatedShare > crowded.SaturatedShare/4 || d.QueueDepth > full.QueueDepth/5
	}) &&
		slices.ContainsFunc(others, func(d measured) bool { return d.rate(full.Limit) >= 0.9*full.rate(full.Limit) })
	switch {
	case len(disks) == 1:
		r.wouldNotHelp("%s is at its %s limit, and there is no other disk to move work to. Add one, or give its --dir.", crowded.Name, limit)
	case slow:
		r.Helps, r.Placement = new(true), leastLoad
		r.Verdict = fmt.Sprintf("allocd could help: %s is at its %s limit while other disks do as much without waiting, so it is the slower. "+
			"Use least-load, or spread for stores that can.", crowded.Name, limit)
		r.note("The gain depends on the other disks' limits, which this load did not reach. \"allocd bench\" measures it.")
	case gain < worthwhile:
		r.wouldNotHelp("%s is at its %s limit, but moving work to the other disks would gain %.0f%% at most. Add disks or raise their limits.",
			crowded.Name, limit, 100*(gain-1))
		r.MaxGain = &gain
	case oneIsUnused(full, disks) && full.QueueDepth >= sharedQueue:
		r.couldHelp(roundRobin, gain, "several slots wait for %s, which is at its %s limit, while another disk is unused.", crowded.Name, limit)
		r.note("If one slot makes most of that load, it takes spread or a stripe to gain as much.")
	case gain*worthwhile < even:
		r.couldHelp(leastLoad, gain, "slots on %s wait for each other's reads. A read takes time on any of these disks, so the busiest slot gains only by having one to itself.", crowded.Name)
		r.note("For more, %s, and then use spread. Together they could gain up to %.1f×; see docs/placement.md.", lookAhead, even)
	default:
		r.couldHelp(spread, gain, "%s is at its %s limit while other disks have room.", crowded.Name, limit)
		r.note("docs/placement.md says which stores can be spread. For any other, a stripe (\"allocd stripe\") gains about as much.")
	}
}

// judgeSyncs gives the verdict for a disk that is held up by flushes of its cache. A file system makes
// its writers take turns at those, so few requests are in flight however many slots wait.
func (r *report) judgeSyncs(crowded measured, disks []measured) {
	full := crowded.whileSaturated()
	r.WaitsOn = onSyncs
	placement, gain := leastLoad, evenGain(full, disks)
	if oneIsUnused(full, disks) {
		placement = roundRobin
	}
	switch {
	case gain < worthwhile:
		r.wouldNotHelp("the work waits for syncs of %s, and no other disk has room for them. Sync less often, or add disks.", crowded.Name)
		r.MaxGain = &gain
	case full.QueueDepth >= sharedQueue:
		r.couldHelp(placement, gain, "several writers wait for each other's syncs on %s, while other disks have room.", crowded.Name)
	default:
		r.MaxGain = &gain
		r.Verdict = fmt.Sprintf("The work waits for syncs of %s. If several slots write there, %s could gain %.1f× at most; if one does, nothing.", crowded.Name, placement, gain)
	}
}

func oneIsUnused(full *figures, disks []measured) bool {
	return slices.ContainsFunc(disks, func(d measured) bool { return d.rate(full.Limit) < 0.1*full.rate(full.Limit) })
}

// easyLatencyMS is the least that a request was seen to take on any of the disks, or 0. The times of the
// doctor's own reads are multiplied by margin.
func easyLatencyMS(full *figures, disks []measured, margin float64) float64 {
	var seen, timed []float64
	for _, d := range disks {
		if latency := d.easyLatencyMS(full.QueueDepth * 0.7); latency > 0 {
			seen = append(seen, latency)
		}
		if d.timedRead > 0 {
			timed = append(timed, margin*d.timedRead.Seconds()*1000)
		}
	}
	if all := append(seen, timed...); len(all) > 0 {
		return slices.Min(all)
	}
	return 0
}

// evenGain is how much faster the job would be if, whenever one disk was at its limit, all were.
func evenGain(full *figures, disks []measured) float64 {
	var capacity float64
	for _, d := range disks {
		if d.SaturatedShare >= oftenSaturated {
			capacity += max(d.whileSaturated().rate(full.Limit), d.rate(full.Limit))
		} else {
			capacity += max(full.rate(full.Limit), d.rate(full.Limit))
		}
	}
	var needed float64 // ticks in which the same work could be done
	ticks := len(disks[0].samples)
	for i := range ticks {
		var traffic float64
		var held bool
		for _, d := range disks {
			if sample := mean(d.samples[i : i+1]); sample != nil {
				traffic, held = traffic+sample.rate(full.Limit), held || sample.SaturatedShare > 0
			}
		}
		if held {
			needed += traffic / capacity
		} else {
			needed++
		}
	}
	return max(float64(ticks)/needed, 1)
}

func (r *report) waitsForLatency(d measured, disks []measured) {
	r.WaitsOn = onLatency
	r.Helps, r.MaxGain = new(false), new(1.0)
	r.Verdict = fmt.Sprintf("No placement would make this job faster as it is: it waits for each request to %s (%s), and a request takes as long on any disk.",
		d.Name, milliseconds(d.LatencyMS))
	if d.ReadIOPS > d.WriteIOPS {
		r.First = "look-ahead"
		r.note("First %s. Then run the doctor again: spread pays once a disk is at its limit. See docs/placement.md.", lookAhead)
	}
	if !slices.ContainsFunc(disks, func(d measured) bool { return d.QueueDepth < sharedQueue }) {
		r.note("Every disk has several requests in flight already. If they serve one at a time, as spinning disks do, only more disks will help.")
	}
}

func (r *report) wouldNotHelp(why string, args ...any) {
	r.Helps, r.MaxGain, r.Verdict = new(false), new(1.0), "allocd would not make this job faster: "+fmt.Sprintf(why, args...)
}

func (r *report) couldHelp(placement string, gain float64, why string, args ...any) {
	r.Helps, r.Placement, r.MaxGain = new(true), placement, &gain
	r.Verdict = fmt.Sprintf("allocd could help, by %.1f× at most, with %s: %s", gain, placement, fmt.Sprintf(why, args...))
}

func (r *report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}
