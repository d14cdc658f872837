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
	// checkpoint there, so that a restart need not fetch it.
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
	// with Close, and Pebble state stays in Dir from Close to the next Open.
	Checkpoints checkpoint.Store
	// Keep is how many complete checkpoints are kept. The default is 3.
	Keep int
	// RestoreID has Open restore this checkpoint or fail. By default it restores the newest complete
	// one, or if that is corrupt the one before.
	RestoreID uint64
	// Peers names the job's other operators, if they take checkpoints together with this one under
	// the same ids. A checkpoint then counts only when their parts are in as well.
	Peers []string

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
	case c.RestoreID != 0 && c.Checkpoints == nil:
		return c, errors.New("RestoreID needs Checkpoints")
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
