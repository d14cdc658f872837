package statebackend

import (
	"errors"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

// Errors to test for with errors.Is.
var (
	// ErrOverBudget refuses a write, a restore or a store that does not fit in its Budget. A refused
	// write changes nothing.
	ErrOverBudget = engine.ErrOverBudget
	// ErrFailed means that the engine's files or disk have failed. Close the store and open it
	// again, which restores the last checkpoint.
	ErrFailed = engine.ErrFailed
	// ErrLeaseLost refuses writes and checkpoints once another holder has the lease.
	ErrLeaseLost = client.ErrLost
	// ErrClosed refuses calls after Close.
	ErrClosed = errors.New("the state store is closed")
	// ErrDropped refuses calls on a state after Store.Drop.
	ErrDropped = errors.New("the state has been dropped")
	// ErrReadOnly refuses writes and checkpoints in a store that was opened with Config.ReadOnly.
	ErrReadOnly = errors.New("the state store is read-only")
	// ErrFenced fails the checkpoints of a store whose slot a newer one has opened, or whose job has been
	// rescaled or rolled back. The store deletes nothing more. Close it.
	ErrFenced = ledger.ErrFenced
	// ErrStateLost means that checkpoints were taken, and the checkpoint store no longer shows them.
	// Nothing has been deleted. Bring them back, or set Config.StartOver.
	ErrStateLost = ledger.ErrStateLost
	// ErrWrongSlot refuses a read or write of a key that SlotOf gives to another slot.
	ErrWrongSlot = errors.New("the key belongs to another slot")
	// ErrMismatch means that a state exists with another kind or codec, or that its records do not fit a
	// type that has changed.
	ErrMismatch = errors.New("the state has another type")
	// ErrCorrupt means that a checkpoint is truncated, altered or lacks a file.
	ErrCorrupt = archive.ErrCorrupt
	// ErrNoCheckpoint means that a checkpoint is unknown or lacks a slot's part.
	ErrNoCheckpoint = ledger.ErrNoCheckpoint
)
