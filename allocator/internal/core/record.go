package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allocd/allocd/allocator/internal/diskdir"
)

// The journal's keys and key prefixes.
const (
	counterKey = "counter"
	diskKey    = "disk/"
	leaseKey   = "lease/"
	loadKey    = "load/"
)

// jobOperator and owner are map keys, so no choice of text can make two of them one.
type jobOperator struct{ job, operator string }

type owner struct {
	jobOperator
	slot int
}

// seat is an owner within a scope, and has one live lease. What is remembered of an owner holds in every scope.
type seat struct {
	owner
	scope string
}

// terms is what is stored of a lease, its state aside. Slices in it are replaced, never changed in
// place, so a copy can be read without the node.
type terms struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"` // of its folder on each disk
	Job          string    `json:"job"`
	Operator     string    `json:"operator"`
	Slot         int       `json:"slot"`
	Scope        string    `json:"scope,omitempty"`
	JobName      string    `json:"job_name,omitempty"`
	OperatorName string    `json:"operator_name,omitempty"`
	Placement    Placement `json:"placement"`
	Labels       []string  `json:"labels,omitempty"`
	Policy       string    `json:"policy"`
	Reason       string    `json:"reason"`
	// Generation tells the newer of two leases of one owner from the stale.
	Generation uint64 `json:"generation"`
	Epoch      uint64 `json:"epoch"`
	Holder     string `json:"holder,omitempty"`
	// User made the lease and has its directories. If it is nil, they are the daemon's user's.
	User *int `json:"user,omitempty"`
	// Anonymous is set if a caller from another host made it without a token. No local user may take it over.
	Anonymous bool `json:"anonymous,omitempty"`
	// Private is set if its user is not in the task group, so that no member may take the lease over.
	Private bool `json:"private,omitempty"`
	// MountedAt never changes. A lease that has it is its user's alone, and neither expires nor moves.
	MountedAt string `json:"mounted_at,omitempty"`
	// Disks has the ids of its disks, home first. Retired has those of them that were vacated and
	// have left the configuration.
	Disks   []string `json:"disks"`
	Retired []string `json:"retired,omitempty"`
	// Annexes are directories that were moved off drained disks; see annex.go. HomeAnnex is set if one is the home.
	Annexes   []string `json:"annexes,omitempty"`
	HomeAnnex string   `json:"home_annex,omitempty"`
	// MovedFrom is a disk that may still have the copy from before a move. It is not in Disks.
	MovedFrom string `json:"moved_from,omitempty"`

	// A timer may remove data only if both of these are set. Restorable is the latest holder's word
	// that the contents can be rebuilt. Locks means that a running holder would have the lock: a
	// caller that only asks for a path gives no sign of life.
	Restorable bool `json:"restorable,omitempty"`
	Locks      bool `json:"heard,omitempty"`

	journalOnly
}

// journalOnly changes too often, or means too little, to be written beside the data.
type journalOnly struct {
	// Vacated has the disks that the holder has emptied, so that it can do without them.
	Vacated []string `json:"vacated,omitempty"`
	// Rebuilt is set from the loss of the journal until the holder is heard from. Meanwhile a disk
	// that is late may have a newer lease of the same owner.
	Rebuilt     bool      `json:"rebuilt,omitempty"`
	UnusedSince time.Time `json:"unused_since,omitzero"`
	// MovingTo is a disk that may have a copy of the folder, which is complete if Copied is set.
	MovingTo string `json:"moving_to,omitempty"`
	Copied   bool   `json:"copied,omitempty"`
}

// Disposable reports whether a timer may remove the lease while it has data.
func (t *terms) Disposable() bool { return t.Restorable && t.Locks }

func (t *terms) owner() owner { return owner{jobOperator{t.Job, t.Operator}, t.Slot} }

func (t *terms) seat() seat { return seat{t.owner(), t.Scope} }

// Record is the stored form of a lease, in the journal and beside each of its directories.
type Record struct {
	diskdir.Format
	terms
	// With none of these, the lease is active or expired. Only Stale is believed from a disk.
	Kept  bool   `json:"kept,omitempty"`
	Stale bool   `json:"stale,omitempty"`
	Ended string `json:"ended,omitempty"`
	// Behind is set in the journal while the records beside the data have yet to be rewritten.
	Behind bool `json:"behind,omitempty"`
}

// Valid reports whether the record is that of a lease, with names that are safe in a path.
func (r *Record) Valid() bool {
	request := Request{Job: r.Job, Operator: r.Operator, Slot: r.Slot, Placement: r.Placement}
	return r.Placement != "" && request.Validate() == nil && diskdir.ValidName(r.Name) && idInName(r.Name) == r.ID &&
		len(r.Disks) > 0 && !slices.ContainsFunc(r.Disks, func(id string) bool { return !diskdir.ValidName(id) }) &&
		!slices.ContainsFunc(r.Annexes, func(id string) bool { return !validAnnex(id, r.Disks) })
}

// logAttrs names the lease in a line of the log.
func (t *terms) logAttrs(more ...any) []any {
	return append([]any{"lease", t.ID, "job", t.Job, "operator", t.Operator, "slot", t.Slot}, more...)
}

// summary is what a record beside the data must get right, of the facts that can change between requests.
type summary struct {
	stale, disposable        bool
	home, movedFrom, annexes string
}

func (t *terms) summary(stale bool) summary {
	return summary{stale, t.Disposable(), cmp.Or(t.HomeAnnex, t.home()), t.MovedFrom, strings.Join(t.Annexes, " ")}
}

// misrecorded reports whether the records beside the data are out of date. Those of a new holder assume
// its first heartbeat, and are given time to come true.
func (l *lease) misrecorded(now time.Time) bool {
	want := l.summary(l.state == Stale)
	if l.written.disposable && l.Restorable && l.state == Active && now.Sub(l.taken) < newFor {
		want.disposable = true
	}
	return l.written != want
}

func (l *lease) journalRecord() Record {
	stale := l.state == Stale
	return Record{diskdir.Format{Version: diskdir.Version}, l.terms, l.state == Kept, stale, l.endReason, l.written != l.summary(stale)}
}

func (l *lease) diskRecord() Record {
	record := l.journalRecord()
	record.journalOnly, record.Kept, record.Ended, record.Behind = journalOnly{}, false, "", false
	return record
}

// folderName is short, since some stores put their own long names below it. The hint of the job is
// for people who look at the disk; only the id makes it unique.
func folderName(r Request, id string) string {
	hint := []rune(r.Job)
	if r.JobName != "" {
		hint = []rune(r.JobName)
	}
	hint = hint[:min(len(hint), 10)]
	for i, c := range hint {
		if !diskdir.ValidName(string(c)) {
			hint[i] = '_'
		}
	}
	return fmt.Sprintf("%s-%d-%s", string(hint), r.Slot, id)
}

func idInName(name string) string { return name[strings.LastIndex(name, "-")+1:] }

// IsFolderName reports whether a daemon could have given a lease's folder this name.
func IsFolderName(name string) bool {
	return diskdir.ValidName(name) && len(idInName(name)) == IDLength && idInName(name) != name
}
