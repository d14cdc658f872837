package statebackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Config describes one slot's store. The zero value is state on the heap, without checkpoints.
type Config struct {
	// Engine keeps the working state: nil for the heap, or the result of pebblestate.New.
	Engine Engine
	// Dir is a local directory for this store alone. Pebble needs it. The heap keeps its latest
	// checkpoint there, so that a restart need not fetch it. With either, it lets Open tell a checkpoint
	// store that has lost its checkpoints from a new one.
	Dir string
	// Lease supplies Dir, Slot, and the defaults of Job and Operator. Writes stop if it is lost. End
	// it after Close.
	Lease *client.Handle
	// Budget limits memory. By default the heap has no limit and a Pebble store has 256 MiB.
	Budget *Budget

	// Job and Operator name the checkpoints. Each defaults to "default".
	Job, Operator string
	// Slot is this store's index among the operator's Slots, which defaults to 1.
	Slot, Slots int

	// Checkpoints is where checkpoints go, and what Open restores from. Without it, heap state ends
	// with Close, and Pebble state stays in Dir, where a crash costs about the last second of writes.
	Checkpoints checkpoint.Store
	// Keep is how many complete checkpoints are kept. The default is 3.
	Keep int
	// Peers names the job's other operators, if they take checkpoints together with this one under
	// the same ids. A checkpoint then counts only when their parts are in as well.
	Peers []string
	// Independent says that this operator's checkpoints have nothing to do with those of the job's
	// others. With neither this nor Peers, Open fails if they would restore different ones.
	Independent bool

	// RestoreID has Open restore this checkpoint or fail. By default it restores the newest complete
	// one. Naming an older one rolls the operator and its peers back for good, so set it for one start.
	RestoreID uint64
	// StartOver rolls the operator and its peers back to empty state, or to Savepoint, whatever is stored or
	// lost. Set it for one start. The old checkpoints go when the next is complete.
	StartOver bool
	// Savepoint names the savepoint that the job starts from. Once the job has a checkpoint it restores
	// that instead, so the name may stay. A job with other checkpoints also needs StartOver.
	Savepoint string
	// Savepoints is where savepoints lie. The default is Checkpoints.
	Savepoints checkpoint.Store
	// TakeOffsets says that the caller resumes from Restored.Offsets. Without it, a rescale fails if
	// the old slots had offsets of their own.
	TakeOffsets bool
	// ReadOnly opens a checkpoint to look at it. It changes nothing in the checkpoint store, and
	// disturbs no running job. Pebble works in a folder of its own within Dir, which Close removes.
	ReadOnly bool

	// CloseTimeout is how long Close waits for checkpoints that are still being stored, or for Pebble
	// to write its state out. The default is 20 s.
	CloseTimeout time.Duration
	// Now is the clock for TTLs. The default is time.Now.
	Now func() time.Time
}

// Engine keeps working state in files. Only package pebblestate implements it.
type Engine interface {
	Attach(context.Context, engine.Params) (engine.Workspace, error)
}

// resolve checks the configuration and fills in its defaults.
func (c Config) resolve() (Config, error) {
	if c.Lease != nil {
		lease := c.Lease.Lease()
		if c.Dir != "" {
			return c, errors.New("both Dir and Lease are set; a lease brings its own directory")
		}
		if c.Slot != 0 && c.Slot != lease.Slot {
			return c, fmt.Errorf("the lease is for slot %d, but Slot is %d", lease.Slot, c.Slot)
		}
		c.Dir, c.Slot = lease.Path, lease.Slot
		c.Job, c.Operator = cmp.Or(c.Job, lease.Job), cmp.Or(c.Operator, lease.Operator)
	}
	c.Job, c.Operator = orDefault(c.Job), orDefault(c.Operator)
	c.Slots, c.Keep = cmp.Or(c.Slots, 1), cmp.Or(c.Keep, 3)
	c.Peers = slices.DeleteFunc(slices.Clone(c.Peers), func(peer string) bool { return peer == c.Operator })
	c.CloseTimeout = cmp.Or(c.CloseTimeout, 20*time.Second)
	if c.Savepoints == nil {
		c.Savepoints = c.Checkpoints
	}
	if c.Now == nil {
		c.Now = time.Now
	}
	for _, name := range append([]string{c.Job, c.Operator}, c.Peers...) {
		if err := checkName(name); err != nil {
			return c, fmt.Errorf("job or operator: %w", err)
		}
	}
	switch {
	case c.Slots < 1 || c.Slots > KeyGroups:
		return c, fmt.Errorf("%d Slots: want 1 to %d", c.Slots, KeyGroups)
	case c.Slot < 0 || c.Slot >= c.Slots:
		return c, fmt.Errorf("there is no slot %d of %d; set Slots to the operator's number of slots", c.Slot, c.Slots)
	case c.Keep < 1:
		return c, fmt.Errorf("cannot Keep %d checkpoints: want 1 or more", c.Keep)
	case c.Budget != nil && c.Budget.Limit() < 1:
		return c, fmt.Errorf("a Budget of %d bytes holds nothing; leave it nil for the default", c.Budget.Limit())
	case (c.RestoreID != 0 || c.StartOver || c.Savepoint != "" || c.ReadOnly) && c.Checkpoints == nil:
		return c, errors.New("each of RestoreID, StartOver, Savepoint and ReadOnly needs Checkpoints")
	case c.StartOver && (c.RestoreID != 0 || c.ReadOnly):
		return c, errors.New("StartOver restores nothing, so it cannot go with RestoreID or ReadOnly")
	case c.ReadOnly && c.RestoreID != 0 && c.Savepoint != "":
		return c, errors.New("ReadOnly looks at either RestoreID or Savepoint; unset the other")
	case c.Independent && len(c.Peers) > 0:
		return c, errors.New("an Independent operator has no Peers")
	case c.CloseTimeout < 0:
		return c, fmt.Errorf("the CloseTimeout is %v, but must be positive", c.CloseTimeout)
	case c.Engine == nil && c.Dir != "" && c.Checkpoints == nil:
		return c, errors.New("the heap keeps no state in a Dir or Lease without Checkpoints; set those, use Pebble, or leave the directory out")
	case c.Engine != nil && c.Dir == "":
		return c, errors.New("the engine needs a Dir or a Lease")
	}
	return c, nil
}

func orDefault(name string) string { return cmp.Or(name, "default") }

func checkName(name string) error {
	const limit = 1024
	if name == "" || len(name) > limit || !utf8.ValidString(name) {
		return fmt.Errorf("the name %.40q must be 1 to %d bytes of UTF-8", name, limit)
	}
	return nil
}
