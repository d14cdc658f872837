// Package jsonline prints stored records as lines of JSON, knowing of a state only what its manifest says.
package jsonline

import (
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Printer prints the records of one state.
type Printer struct {
	w                  io.Writer
	state              archive.State
	key, mapKey, value decoder
	start, line        []byte
}

// NewPrinter writes each line to w in one call.
func NewPrinter(w io.Writer, st archive.State) *Printer {
	return &Printer{
		w: w, state: st, key: decoderOf(st.Key), mapKey: decoderOf(st.MapKey), value: decoderOf(st.Value),
		start: appendString([]byte(`{"state":`), []byte(st.Name)),
	}
}

// Print takes a record's key without its state id and key group.
func (p *Printer) Print(record, value []byte) error {
	var at []byte
	if p.state.Kind == "timers" && len(record) >= timeSize {
		at, record = record[:timeSize], record[timeSize:]
	}
	key, rest, err := archive.CutField(record)
	if err != nil {
		return p.corrupt(err)
	}
	p.line = p.key(append(append(p.line[:0], p.start...), `,"key":`...), key)
	switch p.state.Kind {
	case "value":
		return p.finish(p.line, value)
	case "timers":
		return p.write(appendStoredTime(append(p.line, `,"at":`...), at))
	case "map":
		p.line = p.mapKey(append(p.line, `,"map_key":`...), rest)
		return p.finish(p.line, value)
	case "list":
		for i, start := 0, len(p.line); len(value) > 0 && err == nil; i++ {
			var element []byte
			if element, value, err = archive.CutField(value); err != nil {
				return p.corrupt(err)
			}
			err = p.finish(fmt.Appendf(p.line[:start], `,"index":%d`, i), element)
		}
		return err
	}
	return fmt.Errorf("state %q is a %q, which was %w; upgrade", p.state.Name, p.state.Kind, archive.ErrNewer)
}

// finish ends a line with a value, and writes it.
func (p *Printer) finish(line, value []byte) error {
	if p.state.TTL {
		if len(value) < 8 {
			return p.corrupt(io.ErrUnexpectedEOF)
		}
		line = appendTime(append(line, `,"written":`...), time.Unix(0, int64(binary.BigEndian.Uint64(value))))
		value = value[8:]
	}
	return p.write(p.value(append(line, `,"value":`...), value))
}

func (p *Printer) write(line []byte) error {
	p.line = append(line, "}\n"...)
	_, err := p.w.Write(p.line)
	return err
}

func (p *Printer) corrupt(err error) error {
	return fmt.Errorf("%w: state %q: %w", archive.ErrCorrupt, p.state.Name, err)
}
