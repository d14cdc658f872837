package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	sb "github.com/allocd/allocd/statebackend"
)

const maxLine = 1 << 20

// position is each checkpoint's offset, so that log, state and output always agree.
type position struct {
	FirstLine                       uint32    // its checksum, which tells a rotated log from a longer one
	Lines, Skipped, FirstSkip, Late int       // of that log
	Watermark                       time.Time // the windows that end by then are closed
	Written                         int64     // bytes of output, before those in the outbox
}

type job struct {
	options
	counter
	position
	store             *sb.Store
	nextID            uint64
	nonBlank, resumed int // lines
}

// run counts the lines that the restored checkpoint does not cover.
func (j *job) run(ctx context.Context, log io.Reader) (err error) {
	if j.counter, err = newCounter(j.store); err == nil && j.store.Restored().ID > 0 {
		err = json.Unmarshal(j.store.Restored().Offset, &j.position)
	}
	if err == nil {
		err = j.commit() // a kill may have come between a checkpoint and its output
	}
	lines := bufio.NewReaderSize(transform.NewReader(log, unicode.BOMOverride(transform.Nop)), maxLine)
	for number := 1; err == nil; number++ {
		raw, readErr := lines.ReadSlice('\n')
		line := strings.Trim(string(raw), " \t\r\n\x00")
		for ; errors.Is(readErr, bufio.ErrBufferFull); line = "too long" {
			_, readErr = lines.ReadSlice('\n')
		}
		switch atEnd := errors.Is(readErr, io.EOF); {
		case atEnd && !j.final: // a last line without a newline may still be growing, so it stays out of the checkpoint
			return cmp.Or(j.checkpoint(ctx), j.countLine(number, line))
		case atEnd:
			if err := cmp.Or(j.countLine(number, line), j.closeWindows(time.Date(lastYear+1, 1, 1, 0, 0, 0, 0, time.UTC), &j.Watermark)); err != nil {
				return err
			}
			return j.checkpoint(ctx)
		}
		if err = cmp.Or(readErr, j.countLine(number, line)); err == nil && number%j.checkpointEvery == 0 && number > j.resumed {
			err = j.checkpoint(ctx)
		}
	}
	return err
}

func (j *job) countLine(number int, line string) error {
	if line == "" {
		return nil
	} else if j.nonBlank++; j.nonBlank == 1 {
		if sum := crc32.ChecksumIEEE([]byte(line)); sum != j.FirstLine {
			j.FirstLine, j.Lines, j.Skipped, j.FirstSkip, j.Late = sum, 0, 0, 0, 0
		}
		j.resumed = j.Lines
	}
	if number <= j.resumed {
		return nil
	}
	r, ok := parseRequest(line)
	if j.Lines = number; !ok {
		j.Skipped, j.FirstSkip = j.Skipped+1, cmp.Or(j.FirstSkip, number)
		return nil
	}
	// A time in the future is wrong, and must not make all other lines late.
	if mark := r.time.Add(-j.lateness); j.windows != "" && mark.After(j.Watermark) && mark.Before(time.Now()) {
		if err := j.closeWindows(mark, &j.Watermark); err != nil {
			return err
		}
		j.Watermark = mark
	}
	end := r.time.Truncate(windowLength).Add(windowLength)
	switch {
	case r.page == "":
		return nil
	case j.windows == "":
		end = time.Time{}
	case !end.After(j.Watermark):
		j.Late, end = j.Late+1, time.Time{}
	}
	return cmp.Or(j.count(r.page, r.visitor, end), j.count("(all pages)", r.visitor, end))
}

// checkpoint waits for the result, for brevity. A job that must not pause goes on counting meanwhile.
func (j *job) checkpoint(ctx context.Context) error {
	if j.resumed == 0 && j.nonBlank > 0 && j.nonBlank == j.Skipped {
		return fmt.Errorf(`line %d is not in the Common or Combined Log Format, nor is any other; is the log compressed, or do its lines end without \n?`, j.FirstSkip)
	}
	if j.checkpoints != "" {
		offset, _ := json.Marshal(j.position) // which has nothing that JSON refuses
		pending, err := j.store.Checkpoint(ctx, j.nextID, offset)
		if j.nextID++; err != nil {
			return err
		} else if err := pending.WaitComplete(ctx); err != nil {
			return err
		}
	}
	return j.commit()
}

// commit appends the outbox to the output, but for what a run that was killed got there.
func (j *job) commit() error {
	if j.windows == "" && !j.Watermark.IsZero() {
		return errors.New("earlier runs wrote windows, which would get a gap; name their file in -windows, or give -start-over")
	} else if j.windows == "" {
		return nil
	}
	file, err := os.OpenFile(j.windows, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	list, listErr := j.outbox.Get(true)
	if j.Written == 0 && len(list) > 0 {
		list[0] = "START\tVIEWS\tVISITORS\tPAGE\n" + list[0]
	}
	size, err := file.Seek(0, io.SeekEnd)
	rows, done := strings.Join(list, ""), size-j.Written
	if err := cmp.Or(listErr, err); err != nil {
		return err
	} else if done < 0 || done > int64(len(rows)) {
		return fmt.Errorf("%s has %d bytes, but this count has written %d; put its output back, or start over without that file", j.windows, size, j.Written)
	}
	_, err = file.WriteString(rows[done:])
	j.Written += int64(len(rows))
	return cmp.Or(err, file.Sync(), j.outbox.Clear(true))
}

func (j *job) report(out io.Writer) error {
	var rows []sb.Entry[string, totals]
	for row, err := range j.pages.All() {
		if rows = append(rows, row); err != nil {
			return err
		}
	}
	slices.SortFunc(rows, func(a, b sb.Entry[string, totals]) int {
		return cmp.Or(cmp.Compare(b.Value.Views, a.Value.Views), cmp.Compare(a.Key, b.Key))
	})
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "VIEWS\tVISITORS\tPAGE")
	for _, r := range rows[:min(j.top, len(rows)-1)+1] {
		fmt.Fprintf(table, "%d\t%d\t%s\n", r.Value.Views, r.Value.Visitors, r.Key)
	}
	if j.resumed > 0 {
		fmt.Fprintf(table, "\nResumed from a checkpoint after line %d.\n", j.resumed)
	}
	if j.Skipped > 0 {
		fmt.Fprintf(table, "\nLines skipped for not being in the Common or Combined Log Format: %d, the first at line %d.\n", j.Skipped, j.FirstSkip)
	}
	if j.Late > 0 {
		fmt.Fprintf(table, "\nViews that came after their window had closed, and are only in the totals: %d. See -lateness.\n", j.Late)
	}
	return table.Flush()
}
