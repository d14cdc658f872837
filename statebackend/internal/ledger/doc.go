// Package ledger alone decides which of a job's checkpoints are complete, which one is restored, and
// what may be deleted. Slots have no coordinator, so they keep its decisions in the checkpoint store.
//
// The ledger is one small record for each job, which is replaced atomically (book.go). It says, for
// each operator, which checkpoints are kept and which of them a restore takes (entry.go). A
// checkpoint is complete when the ledger says so, and never because of what a listing shows.
//
// Three ideas keep the slots together:
//
//   - A writer marks the store before it writes (marks.go). The slot belongs to the writer with the
//     highest mark, and every other is fenced. No two writers use the same name for an object, so one
//     that wakes up late can overwrite nothing.
//   - An attempt is a stretch in which each slot has one writer. A slot that opens a second time starts
//     the next one. Only parts of the present attempt complete a checkpoint, so those that a dead job
//     left never mix with new ones. A writer that is still alive enters its parts again (writer.go).
//   - Parts are counted in a tree (tally.go), so a slot reads a few objects however many slots there
//     are. Whoever finishes the count enters the checkpoint in the ledger, and deletes what that
//     retires (cleanup.go).
//
// A savepoint is a copy outside every job's folder (savepoint.go, save.go), so no retention reaches it.
//
// All of this needs only that a store lists and returns what it has acknowledged, which each writer
// checks on its own objects.
package ledger

import (
	"errors"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Package statebackend exports and describes these.
var (
	ErrNoCheckpoint = errors.New("no such complete checkpoint")
	ErrFenced       = errors.New("a newer store has taken over")
	ErrStateLost    = errors.New("checkpoints that existed cannot be found")
)

// unreadable tells a fault of an object from one of the store that holds it.
func unreadable(err error) bool {
	return errors.Is(err, archive.ErrCorrupt) || errors.Is(err, archive.ErrNewer)
}
