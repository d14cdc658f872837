package checkpointcmd

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/internal/cli/printable"
	"github.com/allocd/allocd/statebackend"
)

const maxOffsetShown = 48 // characters

func inspectCommand() *cobra.Command {
	return readCommand("inspect", "Show one checkpoint slot by slot, by default the newest complete one", func(cmd *cobra.Command, s selection) error {
		c, err := s.newest()
		if err != nil {
			return err
		}
		if s.json {
			return writeJSON(cmd.OutOrStdout(), c)
		}
		return writeDetails(cmd.OutOrStdout(), c)
	})
}

// newest prefers a complete checkpoint, since that is what a restore would take.
func (s selection) newest() (statebackend.CheckpointInfo, error) {
	candidates := s.checkpoints
	if len(candidates) == 0 {
		candidates = s.savepoints
	}
	if len(candidates) == 0 {
		return statebackend.CheckpointInfo{}, s.whyEmpty()
	}
	best := candidates[0]
	for _, c := range candidates[1:] {
		if c.Savepoint != best.Savepoint {
			return c, fmt.Errorf("both savepoint %q and savepoint %q match; choose with --savepoint", best.Savepoint, c.Savepoint)
		}
		if c.Job != best.Job || c.Operator != best.Operator {
			return c, fmt.Errorf("both job %q, operator %q and job %q, operator %q match; choose with --job and --operator",
				best.Job, best.Operator, c.Job, c.Operator)
		}
		if c.Complete && !c.Abandoned || !best.Complete {
			best = c
		}
	}
	return best, nil
}

func writeDetails(w io.Writer, c statebackend.CheckpointInfo) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Checkpoint %d of job %s, operator %s: %s\n", c.ID, printable.Text(c.Job), printable.Text(c.Operator), condition(c))
	fmt.Fprintf(table, "%d of %d parts, %s, %s\n", len(c.Parts), c.Slots, size(c.Bytes), when(c.Time))

	var states []statebackend.StateInfo
	fmt.Fprintln(table, "\nSLOT\tFORM\tFILES\tSIZE\tUPLOADED\tOFFSET")
	for _, part := range c.Parts {
		fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\n",
			part.Slot, printable.Text(part.Form), part.Files, size(part.Bytes), size(part.UploadedBytes), showOffset(part.Offset))
		for _, state := range part.States {
			if !slices.Contains(states, state) {
				states = append(states, state)
			}
		}
	}

	fmt.Fprintln(table, "\nNAME\tKIND\tKEY\tVALUE")
	for _, state := range states {
		kind, key := state.Kind, state.Key
		if state.TTL {
			kind += " with a TTL"
		}
		if state.MapKey != "" {
			key += ", " + state.MapKey
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", printable.Text(state.Name), printable.Text(kind), printable.Text(key), printable.Text(state.Value))
	}
	return table.Flush()
}

// showOffset gives text as it is, and anything else in hexadecimal.
func showOffset(offset []byte) string {
	text := string(offset)
	switch {
	case text == "":
		return "-"
	case printable.Text(text) != text:
		text = fmt.Sprintf("0x%x", offset)
	}
	if start := fmt.Sprintf("%.*s", maxOffsetShown, text); start != text {
		return fmt.Sprintf("%s… (%s)", start, size(int64(len(offset))))
	}
	return text
}
