package bench

import (
	"cmp"
	"fmt"
	"slices"
)

// Result is what one run measured, after its warm-up.
type Result struct {
	Seed            int64   `json:"seed"`
	Events          int64   `json:"events"`
	EventsPerSecond float64 `json:"events_per_second"`
	// Latency runs from an event's making to the end of its write, so it includes the slot's queue.
	P50MS float64 `json:"p50_ms"`
	P99MS float64 `json:"p99_ms"`
	// ReadsPerEvent counts every read of a table, those of compactions and moves too.
	ReadsPerEvent float64 `json:"reads_per_event"`
	// MoveShare is the fraction of all bytes read and written that went into moving files.
	MoveShare   float64    `json:"move_share"`
	Flushes     int64      `json:"flushes"`
	Compactions int64      `json:"compactions"`
	Checkpoints int64      `json:"checkpoints"`
	KeysChecked int        `json:"keys_checked"`
	Disks       []DiskLoad `json:"disks"`
	Series      []Point    `json:"series"`
}

// DiskLoad is the job's IO in one directory.
type DiskLoad struct {
	Path                string  `json:"path"`
	Slots               []int   `json:"slots"`     // those whose home it is
	NeededBy            []int   `json:"needed_by"` // the slots that would need a restore if it died at the end
	DirectReads         bool    `json:"direct_reads"`
	ReadsPerSecond      float64 `json:"reads_per_second"`
	ReadBytesPerSecond  float64 `json:"read_bytes_per_second"`
	WriteBytesPerSecond float64 `json:"write_bytes_per_second"`
	ReadLatencyMS       float64 `json:"read_latency_ms"` // the mean
}

// Point is the rate since the point before it.
type Point struct {
	Seconds         float64 `json:"seconds"`
	EventsPerSecond float64 `json:"events_per_second"`
}

// RateBetween is the mean rate over a part of the measurement, given in seconds.
func (r Result) RateBetween(from, to float64) float64 {
	var events, last float64
	for _, p := range r.Series {
		events += p.EventsPerSecond * max(0, min(p.Seconds, to)-max(last, from))
		last = p.Seconds
	}
	return events / (to - from)
}

// Variant is one of the ways to run the job that a benchmark compares.
type Variant struct {
	Placement Placement `json:"placement"`
	Ahead     int       `json:"ahead"`
}

func (v Variant) String() string {
	if v.Ahead == 0 {
		return string(v.Placement)
	}
	return fmt.Sprintf("%s, %d ahead", v.Placement, v.Ahead)
}

// summary is one variant over all its runs. The figures are medians; Disks and Series are those of
// the run with the middle rate.
type summary struct {
	Variant
	EventsPerSecond    float64    `json:"events_per_second"`
	MinEventsPerSecond float64    `json:"min_events_per_second"`
	MaxEventsPerSecond float64    `json:"max_events_per_second"`
	P50MS              float64    `json:"p50_ms"`
	P99MS              float64    `json:"p99_ms"`
	ReadsPerEvent      float64    `json:"reads_per_event"`
	MoveShare          float64    `json:"move_share"`
	Flushes            float64    `json:"flushes"`
	Compactions        float64    `json:"compactions"`
	Disks              []DiskLoad `json:"disks"`
	Series             []Point    `json:"series"`
	Runs               []Result   `json:"runs"`
}

func summarise(variant Variant, runs []Result) summary {
	median := func(figure func(Result) float64) float64 { return Median(Each(runs, figure)) }
	byRate := SortedByRate(runs)
	middle := byRate[len(runs)/2]
	return summary{
		Variant:            variant,
		EventsPerSecond:    median(func(r Result) float64 { return r.EventsPerSecond }),
		MinEventsPerSecond: byRate[0].EventsPerSecond,
		MaxEventsPerSecond: byRate[len(runs)-1].EventsPerSecond,
		P50MS:              median(func(r Result) float64 { return r.P50MS }),
		P99MS:              median(func(r Result) float64 { return r.P99MS }),
		ReadsPerEvent:      median(func(r Result) float64 { return r.ReadsPerEvent }),
		MoveShare:          median(func(r Result) float64 { return r.MoveShare }),
		Flushes:            median(func(r Result) float64 { return float64(r.Flushes) }),
		Compactions:        median(func(r Result) float64 { return float64(r.Compactions) }),
		Disks:              middle.Disks, Series: middle.Series, Runs: runs,
	}
}

// SortedByRate returns the runs from the slowest to the fastest.
func SortedByRate(runs []Result) []Result {
	return slices.SortedFunc(slices.Values(runs), func(a, b Result) int { return cmp.Compare(a.EventsPerSecond, b.EventsPerSecond) })
}

// Each takes one figure from every run.
func Each(runs []Result, figure func(Result) float64) []float64 {
	figures := make([]float64, len(runs))
	for i, run := range runs {
		figures[i] = figure(run)
	}
	return figures
}

// Median needs at least one figure.
func Median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
