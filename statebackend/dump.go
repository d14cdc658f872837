package statebackend

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/jsonline"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

// DumpCheckpoint writes what a ReadOnly store with this config would restore, as a line of JSON for each
// value: of the named states, or by default of all. docs/checkpoints.md has the fields.
//
// It holds one record in memory at a time, and one slot's part on disk: in Dir if it is in the Engine's
// own form, and otherwise in os.TempDir.
func DumpCheckpoint(ctx context.Context, config Config, w io.Writer, states ...string) error {
	return visit(config, func(v *visitor) error {
		outcome, err := v.slot.Restore(ctx, loadNothing{})
		if err = cmp.Or(err, errors.Join(outcome.Skipped...)); err != nil {
			return err
		}
		c := outcome.Checkpoint
		if c == nil {
			return fmt.Errorf("job %q, operator %q: %w", v.config.Job, v.config.Operator, ErrNoCheckpoint)
		}
		if err := checkHasStates(c, states); err != nil {
			return err
		}
		out := bufio.NewWriter(w)
		for i := 0; i < len(c.Parts) && err == nil; i++ {
			err = v.dumpPart(ctx, c.Folder, c.Parts[i], states, out)
		}
		return cmp.Or(inCheckpoint(v.config.Job, v.config.Operator, c.ID, v.slot.Explain(ctx, c, err)), out.Flush())
	})
}

// loadNothing has the ledger only choose a checkpoint.
type loadNothing struct{}

func (loadNothing) Prepare(context.Context) error                  { return nil }
func (loadNothing) Accept(*ledger.Checkpoint) error                { return nil }
func (loadNothing) Load(context.Context, *ledger.Checkpoint) error { return nil }

func checkHasStates(c *ledger.Checkpoint, wanted []string) error {
	var names []string
	for _, part := range c.Parts {
		for _, st := range part.States {
			names = append(names, st.Name)
		}
	}
	slices.Sort(names)
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no state %q, only %q", name, slices.Compact(names))
		}
	}
	return nil
}

func (v *visitor) dumpPart(ctx context.Context, folder archive.Folder, part *archive.Manifest, states []string, w io.Writer) error {
	printers, described := map[uint16]*jsonline.Printer{}, map[uint16]*archive.State{}
	for _, st := range part.States {
		if len(states) == 0 || slices.Contains(states, st.Name) {
			printers[st.ID], described[st.ID] = jsonline.NewPrinter(w, st), &st
		}
	}
	return v.records(ctx, folder, part, func(key, value []byte) error {
		if len(key) < headerSize {
			return fmt.Errorf("%w: a record belongs to no state", ErrCorrupt)
		}
		st := described[idOfRecord(key)]
		if st == nil {
			return nil
		}
		if mine, err := v.groups.hasRecord(st, key); !mine {
			return err
		}
		return cmp.Or(ctx.Err(), printers[st.ID].Print(slices.Concat(key[idSize:st.GroupAt()], key[st.GroupAt()+2:]), value))
	})
}
