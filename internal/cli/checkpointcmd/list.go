package checkpointcmd

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/internal/cli/printable"
	"github.com/allocd/allocd/statebackend"
)

func listCommand() *cobra.Command {
	return readCommand("list", "List the checkpoints and savepoints in a store", func(cmd *cobra.Command, s selection) error {
		return writeList(cmd.OutOrStdout(), s)
	})
}

func writeList(w io.Writer, s selection) error {
	if s.json {
		return writeJSON(w, map[string]any{"checkpoints": s.checkpoints, "savepoints": s.savepoints})
	}
	if len(s.all()) == 0 {
		_, err := fmt.Fprintln(w, s.whyEmpty())
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tOPERATOR\tID\tPARTS\tSIZE\tTIME\tSTATE")
	for _, c := range s.all() {
		if c.ID == 0 {
			fmt.Fprintf(table, "-\t-\t-\t-\t-\t-\t%s\n", condition(c))
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d/%d\t%s\t%s\t%s\n",
			printable.Text(c.Job), printable.Text(c.Operator), c.ID, len(c.Parts), c.Slots, size(c.Bytes), when(c.Time), condition(c))
	}
	return table.Flush()
}

func condition(c statebackend.CheckpointInfo) string {
	switch {
	case c.Savepoint != "" && c.Problem != "":
		return "savepoint " + c.Savepoint + ", unusable: " + printable.Text(c.Problem)
	case c.Savepoint != "" && !c.Complete:
		return "savepoint " + c.Savepoint + ", unfinished: it is being made, or was cut off"
	case c.Savepoint != "":
		return "savepoint " + c.Savepoint
	case c.Problem != "":
		return "unusable: " + printable.Text(c.Problem)
	case c.Abandoned:
		return "abandoned by a rollback"
	case c.Complete:
		return "complete"
	case len(c.Parts) == c.Slots:
		return "incomplete: it waits for another operator, or was cut off by a restart"
	}
	return "incomplete"
}

func when(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}
