package statebackend

import (
	"errors"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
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
	// ErrWrongSlot refuses a write of a key that SlotOf gives to another slot.
	ErrWrongSlot = errors.New("the key belongs to another slot")
	// ErrMismatch means that a state exists with another kind or codec.
	ErrMismatch = errors.New("the state has another type")
	// ErrCorrupt means that a checkpoint is truncated, altered or lacks a file.
	ErrCorrupt = archive.ErrCorrupt
	// ErrNoCheckpoint means that a checkpoint is unknown or lacks a slot's part.
	ErrNoCheckpoint = errors.New("no such complete checkpoint")
)
