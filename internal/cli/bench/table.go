package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/allocd/allocd/internal/cli/printable"
)

// writeTables prints the comparison, then each disk's load.
func writeTables(out io.Writer, c Config, results []summary) error {
	if c.Model != "" {
		fmt.Fprintf(out, "Modelled figures: %d %s disks, not this machine's.\n\n", modelledDisks, c.Model)
	}
	base := results[max(0, slices.IndexFunc(results, func(s summary) bool { return s.Placement == RoundRobin }))]
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "PLACEMENT\tEVENTS/S\tVS %s\tP99 MS\tREADS/EVENT\tMOVES\tFLUSHES\tCOMPACTIONS\n", strings.ToUpper(base.String()))
	for _, s := range results {
		rate := fmt.Sprintf("%.0f", s.EventsPerSecond)
		if len(s.Runs) > 1 {
			rate += fmt.Sprintf(" (%.0f-%.0f)", s.MinEventsPerSecond, s.MaxEventsPerSecond)
		}
		fmt.Fprintf(w, "%s\t%s\t%.2fx\t%.1f\t%.2f\t%.1f%%\t%.0f\t%.0f\n", s.Variant, rate,
			s.EventsPerSecond/base.EventsPerSecond, s.P99MS, s.ReadsPerEvent, 100*s.MoveShare, s.Flushes, s.Compactions)
	}
	fmt.Fprintln(w, "\nPLACEMENT\tDIRECTORY\tHOME OF SLOTS\tNEEDED BY\tREADS/S\tREAD MS\tREAD/S\tWRITTEN/S")
	for _, s := range results {
		name := s.String()
		for _, d := range s.Disks {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%.0f\t%.2f\t%s\t%s\n", name, printable.Text(d.Path), slotList(d.Slots), slotList(d.NeededBy), d.ReadsPerSecond, d.ReadLatencyMS,
				bytesText(int64(d.ReadBytesPerSecond)), bytesText(int64(d.WriteBytesPerSecond)))
			name = ""
		}
	}
	return w.Flush()
}

func slotList(slots []int) string { return cmp.Or(strings.Trim(fmt.Sprint(slots), "[]"), "-") }

// caveats says what keeps the figures from meaning what they seem to.
func caveats(c Config, results []summary) []string {
	var notes []string
	for _, d := range results[0].Disks {
		if !d.DirectReads && !c.Buffered {
			notes = append(notes, fmt.Sprintf("%q does not allow direct reads, so its figures are those of the page cache", d.Path))
		}
	}
	for _, s := range results {
		if s.Flushes == 0 || s.Compactions == 0 {
			notes = append(notes, fmt.Sprintf("%s ran without a flush or without a compaction; raise --duration or lower --table-size", s.Variant))
		}
	}
	return notes
}
