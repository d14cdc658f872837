// Package tuning holds every constant that tunes spreadfs, each with its reason.
package tuning

import "time"

// Writing and copying.
const (
	// ChunkSize is the unit in which files are written and copied. Cloud volumes count up to this
	// much as one request.
	ChunkSize = 256 << 10
	// RetryPause slows Pebble down, which tries a failed table again at once and without end. It
	// doubles with each failure in a row, up to LastRetryPause, which is how soon freed space is used.
	RetryPause     = 200 * time.Millisecond
	LastRetryPause = 2 * time.Second
	// SolePatience is how many timeouts a table's only disk gets, since giving up fails the table.
	SolePatience = 6
	// Tables leave one part in ReserveShare of a disk free, up to MaxReserve, for the homes' files.
	ReserveShare = 20
	MaxReserve   = 1 << 30
)

// Choosing between two copies.
const (
	// LatencyMemory is the time constant with which a slow read is forgotten. It is short, so that
	// a disk is tried again soon and takes whatever it can bear.
	LatencyMemory = 20 * time.Millisecond
	// SlowMemory lengthens that to so many times the disk's usual latency, up to GaugeMemory. Where reads take
	// time, a slow disk would otherwise look free again before the others had answered once.
	SlowMemory = 16
	// MostHandicap bounds how much a disk's low weight counts against it, so that a stall elsewhere counts more.
	MostHandicap = 10
	// SwitchMargin keeps reads on one copy while the disks are alike, and so keeps the other out of
	// the page cache.
	SwitchMargin = 200 * time.Microsecond
	// HedgeAfter is the least time that a read waits before it also asks the other copy. A sound
	// spinning disk answers within it.
	HedgeAfter = 20 * time.Millisecond
	// ScanPatience is added for a sequential read, which is large and costly to make twice.
	ScanPatience = 200 * time.Millisecond
	// ResidenceLife is how long a file that was wholly in the page cache is taken to stay there. Only
	// a file in heavy use is trusted so, and the kernel evicts such a file last.
	ResidenceLife = 250 * time.Millisecond
	// BytesPerQuestion is about how much of a file the kernel can look through for the cost of one call.
	BytesPerQuestion = 2 << 20
	// IdleRaces is how many reads at once a store can make without allocating.
	IdleRaces = 64
)

// Watching the disks.
const (
	// CheckEvery is how soon an idle store notices that a disk has gone.
	CheckEvery = time.Second
	// FullPause is how long a disk gets no new tables after it ran out of space. Compactions free
	// some within seconds.
	FullPause = 5 * time.Second
	// A disk that has failed is probed after FirstProbe, and then ever less often, because each
	// return costs a sweep during which writes wait.
	FirstProbe = 2 * time.Second
	LastProbe  = time.Minute
	// AdviceLife is how long advice stands in for the store's own view: several heartbeats.
	AdviceLife = 30 * time.Second
)

// Measuring.
const (
	// Tick is how often counts become rates, and how often a store looks for a move.
	Tick = 250 * time.Millisecond
	// HeatMemory is the time constant of a table's lookups: long enough to rank tables, and short
	// beside their lives. GaugeMemory is that of a disk's figures, which must show a slowdown soon.
	HeatMemory  = 8 * time.Second
	GaugeMemory = 2 * time.Second
	// Counts of fewer than EnoughLookups are mostly noise, so a store that makes so few remembers
	// them for SparseMemory.
	EnoughLookups = 1000
	SparseMemory  = time.Minute
	// GuessWeight is how many lookups it takes to outweigh the first guess at a new table's heat.
	GuessWeight = 100
	// CapacityMemory smooths the estimate of a disk that queues, and CapacityDrift is the time
	// constant with which one that keeps up is trusted with more.
	CapacityMemory = 4 * time.Second
	CapacityDrift  = 2 * time.Minute
	// Optimism is how much more a disk is offered than it serves, until it has been seen to queue.
	Optimism = 2
	// LeastScale keeps some lookups on a slow disk, so that its recovery can be seen.
	LeastScale = 0.02
)

// Placing and moving.
const (
	// BytesPerRead is how many bytes of sequential IO count as much as one lookup.
	BytesPerRead = 32 << 10
	// IdleHeat is the lookups a second that a stored byte counts for, so that an idle store is
	// still spread by size.
	IdleHeat = 1.0 / (64 << 20)
	// Tolerance is how far a disk may exceed its share before tables move off it.
	// PlannedTolerance is that for a planned share, which no other store's errors cancel out.
	Tolerance        = 0.08
	PlannedTolerance = 0.02
	// SpareWeight scales the weight of a disk that has no share. It only ranks such disks.
	SpareWeight = 1e-4
	// A store keeps to its shares while their disks have one part in NarrowRoom free, or at least half
	// as much as any other. It empties the other disks only while they have more, one part in GatherRoom.
	NarrowRoom = 4
	GatherRoom = 3
	// Busy is the utilization below which a disk hardly queues, so that relieving it gains nothing.
	Busy = 0.6
	// Payback is the time within which a move must shift more IO than it costs. A younger table
	// gets only its age, since it is likely to be compacted away as soon. SlowPayback is that time
	// for an old table on a disk that sets the job's pace.
	Payback     = time.Minute
	SlowPayback = time.Hour
	// MoveRest is how long a table stays where balancing has put it, so that the figures catch up.
	MoveRest = 20 * time.Second
	// Candidates is how many of each disk's hottest tables balancing weighs, and RepairTries how many
	// alike tables a repair tries to find room for. They keep a decision's cost apart from the store's size.
	Candidates  = 256
	RepairTries = 16
	// MoveRetry is how long a table is left alone after a move failed. It doubles each time.
	MoveRetry = time.Second
)

// Finding damage.
const (
	// The scrub reads at one part in ScrubShare of the rate for moves, so that it is hardly felt.
	ScrubShare = 8
	// After a pass it rests ScrubRestFactor times as long as the pass took, and at least ScrubRest,
	// which also keeps it out of a store's start.
	ScrubRest       = time.Minute
	ScrubRestFactor = 9
	// LedgerEvery is how often changed checksums are saved. That writes all of them, and a crash
	// costs only that the scrub must learn the newest again.
	LedgerEvery = 5 * time.Minute
)
