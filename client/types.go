package client

import "time"

// Placement says over how many disks a lease reaches.
type Placement string

// The placements. Spread and Mirror need a store that runs on package spreadfs.
const (
	Single Placement = "single" // one directory
	Spread Placement = "spread" // a directory on each device, one copy of each file
	Mirror Placement = "mirror" // a directory on each device, two copies of each file
)

// Request asks for a directory. Job, Operator and Slot are the owner: the same owner gets the same
// directory for as long as its lease lasts.
type Request struct {
	Job      string `json:"job"`
	Operator string `json:"operator"`
	Slot     int    `json:"slot"`

	// Scope sets apart owners that have the same names, such as one job's in two clusters.
	Scope string `json:"scope,omitempty"`
	// Placement is Single if empty.
	Placement Placement `json:"placement,omitempty"`
	// Labels limit a new lease to the disks that carry all of them.
	Labels []string `json:"labels,omitempty"`
	// Restorable says that the holder can rebuild the directory's contents, as from a checkpoint. Only
	// then may the daemon remove it after the grace period, or give a fresh one for a disk that is away.
	Restorable bool `json:"restorable"` // always sent, so that a daemon which would remove any directory refuses
	// Relocate takes a fresh directory at once, rather than wait, if the owner's disk is away.
	// It implies Restorable.
	Relocate bool `json:"relocate,omitempty"`
	// ExpectedBytes limits a new lease to the disks that have this much room.
	ExpectedBytes uint64 `json:"expected_bytes,omitempty"`
	// JobName and OperatorName are shown in place of Job and Operator, where those are opaque ids.
	JobName      string `json:"job_name,omitempty"`
	OperatorName string `json:"operator_name,omitempty"`
}

// Lease is an owner's right to a directory.
type Lease struct {
	ID           string    `json:"id"`
	Job          string    `json:"job"`
	Operator     string    `json:"operator"`
	Slot         int       `json:"slot"`
	JobName      string    `json:"job_name,omitempty"`
	OperatorName string    `json:"operator_name,omitempty"`
	Placement    Placement `json:"placement"`

	// Path, Disk and LockPath are those of the home directory, Dirs[0].
	Path     string `json:"path"`
	Disk     string `json:"disk"`
	LockPath string `json:"lock_path"`
	Dirs     []Dir  `json:"dirs"`

	// Epoch rises with each new holder.
	Epoch uint64 `json:"epoch"`
	// Fresh means that the directory was empty when it was acquired: restore from a checkpoint.
	Fresh bool `json:"fresh"`
	// State is "active", "kept" or "expired".
	State string `json:"state"`
	// Policy and Reason say why the lease got its disk.
	Policy string `json:"policy"`
	Reason string `json:"reason"`

	ExpiresAt time.Time `json:"expires_at"`
	// HeartbeatMS is how often the holder should heartbeat.
	HeartbeatMS int64 `json:"heartbeat_ms"`
	// IO is the recent rate that the holder reported, or zero if it has not.
	IO Rate `json:"io"`

	// Restorable is whether timers may give the contents up.
	Restorable bool `json:"restorable"`
	// User is the id of the user who made the lease, and SizeBytes the space that it takes. Each is nil if unknown.
	User      *int    `json:"user,omitempty"`
	SizeBytes *uint64 `json:"size_bytes,omitempty"`
	// UnusedSince is zero while the lease is in use.
	UnusedSince time.Time `json:"unused_since,omitzero"`
}

// Dir is one of a lease's directories, with the daemon's advice on it.
type Dir struct {
	Disk     string `json:"disk"`
	Path     string `json:"path"`
	LockPath string `json:"lock_path"`
	// State is the state of the disk.
	State string `json:"state"`
	// Weight is the share of the store's IO that the directory should take. Zero means no new files.
	Weight float64 `json:"weight"`
	// Share keeps a spread store on as few disks as its load needs. If any directory has one, the
	// shares take the place of the weights.
	Share float64 `json:"share,omitempty"`
	// Utilization is the disk's IO rate as a fraction of its capacity, or zero if either is unknown.
	Utilization float64 `json:"utilization"`
	LatencyMS   float64 `json:"latency_ms"`
	FreeBytes   uint64  `json:"free_bytes"`
	// IO and StoredBytes come from the holder's reports.
	IO          Rate   `json:"io"`
	StoredBytes uint64 `json:"stored_bytes"`
}

// Rate is an amount of IO a second, reads and writes together.
type Rate struct {
	IOPS           float64 `json:"iops"`
	BytesPerSecond float64 `json:"bytes_per_second"`
}

// DirIO is a holder's report on one directory.
type DirIO struct {
	Disk string `json:"disk"`

	// These count up from when the holder started.
	ReadOps    uint64 `json:"read_ops"`
	WriteOps   uint64 `json:"write_ops"`
	ReadBytes  uint64 `json:"read_bytes"`
	WriteBytes uint64 `json:"write_bytes"`
	MovedBytes uint64 `json:"moved_bytes"`
	// ReadMicros is the time that the reads took, summed.
	ReadMicros uint64 `json:"read_micros,omitempty"`

	// StoredBytes is what the store keeps there now and could move. PinnedBytes is what it cannot
	// move, such as local checkpoints.
	StoredBytes uint64 `json:"stored_bytes"`
	PinnedBytes uint64 `json:"pinned_bytes"`
	// Home marks the directory that is now a store's first home, which the daemon then makes the lease's Path.
	// Only a store that can move its home sends it.
	Home bool `json:"home,omitempty"`
}

// Disk is one of the directories that the daemon leases from.
type Disk struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	// Device is the block device's name, or "unknown".
	Device string `json:"device"`
	// State is "healthy", "cordoned", "draining", "full", "out-of-inodes", "overloaded", "read-only",
	// "failing", "hung", "missing", "foreign" or "pulled". Reason gives the cause of any but the first.
	State  string   `json:"state"`
	Reason string   `json:"reason,omitempty"`
	Labels []string `json:"labels"`
	// Leases counts the leases that have a directory on the disk.
	Leases    int    `json:"leases"`
	SizeBytes uint64 `json:"size_bytes"`
	FreeBytes uint64 `json:"free_bytes"`
	// Load is nil if the device's figures cannot be read.
	Load *Load `json:"load,omitempty"`
}

// Load is a device's recent IO, from every program that uses it.
type Load struct {
	ReadIOPS            float64 `json:"read_iops"`
	WriteIOPS           float64 `json:"write_iops"`
	ReadBytesPerSecond  float64 `json:"read_bytes_per_second"`
	WriteBytesPerSecond float64 `json:"write_bytes_per_second"`
	LatencyMS           float64 `json:"latency_ms"`
	QueueDepth          float64 `json:"queue_depth"`
	Busy                float64 `json:"busy"`
	Saturated           bool    `json:"saturated"`
	// Limit is what a saturated device has run out of: "iops" or "bandwidth". It is empty if neither.
	Limit string `json:"limit,omitempty"`
}
