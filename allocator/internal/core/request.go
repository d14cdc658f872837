package core

import (
	"cmp"
	"math"
	"slices"
	"unicode/utf8"
)

const (
	maxTextBytes   = 1024
	maxHolderBytes = 256
	maxLabels      = 16
	maxLabelBytes  = 64
	// Figures from callers are held to these, so that no sum over them overflows.
	maxBytes, maxIOPS = 1 << 48, 1e9
)

// Placement says over how many devices a lease reaches.
type Placement string

// The placements.
const (
	Single Placement = "single"
	Spread Placement = "spread"
	Mirror Placement = "mirror"
)

// Request asks for a lease. Job, Operator and Slot are its owner.
type Request struct {
	Job      string `json:"job"`
	Operator string `json:"operator"`
	Slot     int    `json:"slot"`
	// Scope sets apart owners that have the same names, such as one job's in two clusters.
	Scope string `json:"scope"`
	// Holder is a nonce of the asking process. A new one raises the lease's epoch.
	Holder string `json:"holder"`
	// Restorable says that the holder can rebuild the contents, so that timers may give them up.
	Restorable bool `json:"restorable"`
	// Relocate says so too, and does not wait for a disk that is away.
	Relocate  bool      `json:"relocate"`
	Placement Placement `json:"placement"`
	Labels    []string  `json:"labels"`
	// ExpectedBytes is the room that a new lease needs, or zero if that is unknown.
	ExpectedBytes uint64 `json:"expected_bytes"`
	JobName       string `json:"job_name"`
	OperatorName  string `json:"operator_name"`
	// MountedAt is where the caller mounts the directory for another program. That one takes no lock,
	// cannot be told to stop and outlives the caller, so the lease stays active and in place until its release.
	MountedAt string `json:"mounted_at"`

	Caller Caller `json:"-"`
}

func (r *Request) owner() owner { return owner{jobOperator{r.Job, r.Operator}, r.Slot} }

func (r *Request) seat() seat { return seat{r.owner(), r.Scope} }

// Validate fills in what a request implies, and checks it.
func (r *Request) Validate() error {
	r.Placement, r.Restorable = cmp.Or(r.Placement, Single), r.Restorable || r.Relocate
	if len(r.Labels) == 0 {
		r.Labels = nil
	}
	switch {
	case r.Job == "":
		return Refuse(CodeInvalidRequest, "job is missing or empty")
	case r.Operator == "":
		return Refuse(CodeInvalidRequest, "operator is missing or empty")
	case r.Slot < 0 || r.Slot > math.MaxInt32:
		return Refuse(CodeInvalidRequest, "slot is %d; it must be from 0 to %d", r.Slot, math.MaxInt32)
	case r.ExpectedBytes > maxBytes:
		return Refuse(CodeInvalidRequest, "expected_bytes is %d; the limit is %d", r.ExpectedBytes, maxBytes)
	case !slices.Contains([]Placement{Single, Spread, Mirror}, r.Placement):
		return Refuse(CodeInvalidRequest, "placement is %.40q; it must be single, spread or mirror", r.Placement)
	case r.MountedAt != "" && (r.Placement != Single || r.Restorable):
		return Refuse(CodeInvalidRequest, "mounted_at is for a single lease that is not restorable")
	}
	return cmp.Or(
		checkText("mounted_at", r.MountedAt, maxTextBytes),
		checkText("job", r.Job, maxTextBytes), checkText("operator", r.Operator, maxTextBytes),
		checkText("job_name", r.JobName, maxTextBytes), checkText("operator_name", r.OperatorName, maxTextBytes),
		checkText("holder", r.Holder, maxHolderBytes), checkText("scope", r.Scope, maxHolderBytes), CheckLabels(r.Labels))
}

// CheckLabels refuses too many labels, or one that is empty or too long.
func CheckLabels(labels []string) error {
	if len(labels) > maxLabels {
		return Refuse(CodeInvalidRequest, "labels has %d entries; the limit is %d", len(labels), maxLabels)
	}
	for _, label := range labels {
		if label == "" {
			return Refuse(CodeInvalidRequest, "labels has an empty entry")
		}
		if err := checkText("a label", label, maxLabelBytes); err != nil {
			return err
		}
	}
	return nil
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return Refuse(CodeInvalidRequest, "%s is %d bytes long; the limit is %d", field, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return Refuse(CodeInvalidRequest, "%s is not valid UTF-8", field)
	}
	return nil
}

// DirIO is a holder's report on one of its directories. Its operations and bytes count up; what is stored and pinned does not.
type DirIO struct {
	Disk        string `json:"disk"`
	ReadOps     uint64 `json:"read_ops"`
	WriteOps    uint64 `json:"write_ops"`
	ReadBytes   uint64 `json:"read_bytes"`
	ReadMicros  uint64 `json:"read_micros"`
	WriteBytes  uint64 `json:"write_bytes"`
	MovedBytes  uint64 `json:"moved_bytes"`
	StoredBytes uint64 `json:"stored_bytes"`
	PinnedBytes uint64 `json:"pinned_bytes"`
	// Home marks the directory that is now a spread store's home. Sending it says that the store can move its home.
	Home bool `json:"home,omitempty"`
}
