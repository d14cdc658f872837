package ledger

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// entry is the ledger's content. This file has its moves, which do no IO.
type entry struct {
	// Lineage is random, and tells this ledger from one that was founded in its place.
	Lineage string `json:"lineage"`
	// Attempts is the highest attempt of any operator.
	Attempts uint64 `json:"attempts"`
	// Operators is by the name of each one's folder, as are all names of operators in this package.
	Operators map[string]*operator `json:"operators"`
}

// operator is all that has been decided for one operator.
type operator struct {
	// These are as its latest store was configured. Slots is 0 until one has opened.
	Slots       int      `json:"slots"`
	Keep        int      `json:"keep"`
	Peers       []string `json:"peers,omitempty"`
	Independent bool     `json:"independent,omitempty"`

	// Attempt is the only one whose parts can complete a checkpoint.
	Attempt uint64 `json:"attempt"`
	// Since is the attempt that began with the latest rollback or rescale. Writers from before it are fenced.
	Since uint64 `json:"since"`
	// Interrupted is set if this attempt began by fencing a writer whose part waited for others.
	Interrupted *interruption `json:"interrupted,omitempty"`
	// GivenUp is an id up to which nothing completes in this attempt, because a slot needed the room.
	GivenUp uint64 `json:"given_up,omitempty"`

	// Kept is the complete checkpoints, oldest first. Each descends from the one before.
	Kept refs `json:"kept"`
	// Head is the id that a restore takes, or 0. Those above it were abandoned by a rollback.
	Head uint64 `json:"head"`
	// Joined is where the job stood when the operator was added. Up to that id, its state is empty.
	Joined uint64 `json:"joined,omitempty"`
	// Highest is the highest id that was ever complete. Those up to it are not used again.
	Highest uint64 `json:"highest"`
	// StartedOver says that the user has chosen to do without what came before this ledger.
	StartedOver bool `json:"started_over,omitempty"`
	// Origin is the savepoint that it was started from. While it has no checkpoint, that is its state.
	Origin origin `json:"origin,omitzero"`
	// Doubt says why the objects that were found without a ledger do not show what to restore.
	Doubt string `json:"doubt,omitempty"`

	// Retiring have left Kept, and may still have objects.
	Retiring refs `json:"retiring,omitempty"`
	// Untidy says that there may be garbage that only a listing of the whole folder would find.
	Untidy bool `json:"untidy,omitempty"`
}

type interruption struct {
	Operator string `json:"operator"`
	Slot     int    `json:"slot"`
	ID       uint64 `json:"id"`
}

func (e *entry) clone() *entry {
	c := &entry{Lineage: e.Lineage, Attempts: e.Attempts, Operators: map[string]*operator{}}
	for name, o := range e.Operators {
		c.Operators[name] = new(*o) // whose slices are replaced, and never changed in place
	}
	return c
}

func (e *entry) names() []string { return slices.Sorted(maps.Keys(e.Operators)) }

// restart begins a new attempt for operators that take their checkpoints together.
func (e *entry) restart(group []string, interrupted *interruption) {
	e.Attempts++
	for _, name := range group {
		o := e.Operators[name]
		o.Attempt, o.GivenUp, o.Interrupted = e.Attempts, 0, interrupted
	}
}

// rollBack makes id, which may be 0, the checkpoint to restore, and fences all who ran on from another.
func (e *entry) rollBack(group []string, id uint64) {
	e.restart(group, nil)
	for _, name := range group {
		o := e.Operators[name]
		o.Head, o.Since, o.Doubt = id, o.Attempt, ""
		if len(o.Kept) == 0 || id == 0 {
			o.Joined = id
		}
	}
}

// complete enters the checkpoint whose parts are all in. It retires those that were abandoned or are
// known to be damaged, and then the oldest that are not held.
func (o *operator) complete(id uint64, damaged, held []uint64) {
	var kept refs
	retiring := slices.Clone(o.Retiring)
	for _, ref := range o.Kept {
		if ref.ID > o.Head || slices.Contains(damaged, ref.ID) {
			retiring = append(retiring, ref)
		} else {
			kept = append(kept, ref)
		}
	}
	kept = append(kept, o.ref(id))
	surplus := max(len(kept)-o.Keep, 0)
	o.Kept, o.Retiring = nil, retiring
	for i, ref := range kept {
		if i < surplus && !slices.Contains(held, ref.ID) {
			o.Retiring = append(o.Retiring, ref)
		} else {
			o.Kept = append(o.Kept, ref)
		}
	}
	o.Head, o.Highest, o.Joined = id, id, min(o.Joined, id-1)
}

// ref names a checkpoint of the present attempt.
func (o *operator) ref(id uint64) archive.Ref {
	return archive.Ref{ID: id, Attempt: o.Attempt, Slots: o.Slots}
}

// awaits reports whether a checkpoint of the present attempt can still complete.
func (o *operator) awaits(id uint64) bool { return id > max(o.Highest, o.GivenUp) }

// has reports whether the operator's state at a checkpoint is known.
func (o *operator) has(id uint64) bool {
	_, kept := o.Kept.find(id)
	return kept || id <= o.Joined
}

// refs is checkpoints. They are stored as runs of ids, so that a large Keep costs next to nothing.
type refs []archive.Ref

// search returns where an id is or would be, in refs that are sorted.
func (r refs) search(id uint64) (int, bool) {
	return slices.BinarySearchFunc(r, id, func(ref archive.Ref, id uint64) int { return cmp.Compare(ref.ID, id) })
}

func (r refs) find(id uint64) (archive.Ref, bool) {
	if i, ok := r.search(id); ok {
		return r[i], true
	}
	return archive.Ref{}, false
}

func (r refs) holds(ref archive.Ref) bool {
	found, ok := r.find(ref.ID)
	return ok && found == ref
}

type run struct {
	First   uint64 `json:"first"`
	More    uint16 `json:"more,omitempty"` // how many ids follow it, each Step above the last
	Step    uint64 `json:"step,omitempty"`
	Attempt uint64 `json:"attempt"`
	Slots   int    `json:"slots"`
}

func (r run) at(i int) archive.Ref {
	return archive.Ref{ID: r.First + uint64(i)*r.Step, Attempt: r.Attempt, Slots: r.Slots}
}

func (r refs) MarshalJSON() ([]byte, error) {
	runs := []run{}
	for _, ref := range r {
		if n := len(runs) - 1; n >= 0 && ref.ID > runs[n].First {
			longer := runs[n]
			longer.More, longer.Step = longer.More+1, cmp.Or(longer.Step, ref.ID-longer.First)
			if longer.at(int(longer.More)) == ref {
				runs[n] = longer
				continue
			}
		}
		runs = append(runs, run{First: ref.ID, Attempt: ref.Attempt, Slots: ref.Slots})
	}
	return json.Marshal(runs)
}

func (r *refs) UnmarshalJSON(data []byte) error {
	var runs []run
	err := json.Unmarshal(data, &runs)
	for _, run := range runs {
		for i := range int(run.More) + 1 {
			*r = append(*r, run.at(i))
		}
	}
	return err
}
