package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/allocd/allocd/statebackend"
)

const checkpointEvery = 100_000 // lines

type totals struct{ Views, Visitors int64 }

// position is stored with each checkpoint, so that state and source always agree.
type position struct {
	FirstLine uint32 // its checksum, which tells a rotated log from a longer one
	Lines     int
}

type counter struct {
	store *statebackend.Store
	pages *statebackend.Value[string, totals]
	seen  *statebackend.Map[string, string, bool] // page → visitor

	nextCheckpoint              uint64 // 0 if none are taken
	resumed, skipped, firstSkip int    // lines
}

// wholeSite is the key of the totals over all pages. A real page starts with a slash.
const wholeSite = "(all pages)"

func newCounter(store *statebackend.Store) (*counter, error) {
	pages, err := statebackend.NewValue(store, "pages", statebackend.String(), statebackend.Fixed[totals]())
	if err != nil {
		return nil, err
	}
	seen, err := statebackend.NewMap(store, "seen", statebackend.String(), statebackend.String(), statebackend.Bool())
	return &counter{store: store, pages: pages, seen: seen}, err
}

func (c *counter) count(page, visitor string) error {
	_, returning, err := c.seen.Get(page, visitor)
	if err == nil && !returning {
		err = c.seen.Set(page, visitor, true)
	}
	if err != nil {
		return err
	}
	return c.pages.Update(page, func(t totals) totals {
		t.Views++
		if !returning {
			t.Visitors++
		}
		return t
	})
}

func (c *counter) countLine(number int, line string) error {
	r, ok := parseRequest(line)
	if !ok && strings.TrimSpace(line) != "" {
		c.skipped, c.firstSkip = c.skipped+1, cmp.Or(c.firstSkip, number)
	}
	if !ok || !r.isPageView() {
		return nil
	}
	if err := c.count(r.page, r.visitor); err != nil {
		return err
	}
	return c.count(wholeSite, r.visitor)
}

// read counts the lines that the restored checkpoint does not cover.
func (c *counter) read(ctx context.Context, log *accessLog) error {
	var restored, at position
	if offset := c.store.Restored().Offset; len(offset) > 0 {
		if err := json.Unmarshal(offset, &restored); err != nil {
			return fmt.Errorf("the checkpoint's offset: %w", err)
		}
	}
	for {
		line, err := log.readLine()
		if errors.Is(err, io.EOF) {
			// A last line without a newline may still be growing, so it stays out of the checkpoint.
			if at.Lines > c.resumed {
				if err := c.checkpoint(ctx, at); err != nil {
					return err
				}
			}
			return c.countLine(at.Lines+1, line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", at.Lines+1, err)
		}
		if at.Lines++; at.Lines == 1 {
			if at.FirstLine = crc32.ChecksumIEEE([]byte(line)); at.FirstLine == restored.FirstLine {
				c.resumed = restored.Lines
			}
		}
		if at.Lines <= c.resumed {
			continue
		}
		if err = c.countLine(at.Lines, line); err == nil && at.Lines%checkpointEvery == 0 {
			err = c.checkpoint(ctx, at)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", at.Lines, err)
		}
	}
}

// checkpoint waits for the result, for brevity. A job that must not pause goes on counting meanwhile.
func (c *counter) checkpoint(ctx context.Context, at position) error {
	if c.nextCheckpoint == 0 {
		return nil
	}
	offset, err := json.Marshal(at)
	if err != nil {
		return err
	}
	pending, err := c.store.Checkpoint(ctx, c.nextCheckpoint, offset)
	if err != nil {
		return err
	}
	c.nextCheckpoint++
	_, err = pending.Wait(ctx)
	return err
}

func (c *counter) report(out io.Writer, top int) error {
	type row struct {
		page string
		totals
	}
	var rows []row
	for entry, err := range c.pages.All() {
		if err != nil {
			return err
		}
		rows = append(rows, row{entry.Key, entry.Value})
	}
	if len(rows) == 0 && c.skipped > 0 {
		return fmt.Errorf("found no page views, and line %d is not in the Common or Combined Log Format", c.firstSkip)
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(b.Views, a.Views), cmp.Compare(a.page, b.page)) })

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "VIEWS\tVISITORS\tPAGE")
	for _, r := range rows[:min(top+1, len(rows))] {
		fmt.Fprintf(table, "%d\t%d\t%s\n", r.Views, r.Visitors, r.page)
	}
	if c.resumed > 0 {
		fmt.Fprintf(table, "\nResumed from a checkpoint after line %d.\n", c.resumed)
	}
	if c.skipped > 0 {
		fmt.Fprintf(table, "\nLines skipped for not being in the Common or Combined Log Format: %d, the first at line %d.\n", c.skipped, c.firstSkip)
	}
	return table.Flush()
}
