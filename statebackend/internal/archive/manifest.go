package archive

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/allocd/allocd/statebackend/internal/objname"
)

const (
	// Version covers the ledger, the manifest and the layout of records. Format 2 added the ledger,
	// and format 3 timers, and gaps between the ids of states.
	Version = 3
	// Portable is the form that every engine reads: one file of records.
	Portable = "portable"
	// PortableFile is the name of that file.
	PortableFile = "state"
	// MaxSlots is the number of key groups.
	MaxSlots = 4096
	// MaxID bounds the ids of checkpoints.
	MaxID = math.MaxInt64

	maxSealed = 1 << 30
)

var (
	// ErrCorrupt means that a checkpoint is truncated, altered or lacks a file.
	ErrCorrupt = errors.New("the checkpoint is corrupt")
	// ErrMissing is the kind of ErrCorrupt in which the store says that it lacks an object.
	ErrMissing    = corrupt("this file is missing")
	errTruncated  = corrupt("this file is truncated")
	errBrokenSeal = corrupt("it is cut short or altered")
	// ErrNewer means that a later release wrote the data.
	ErrNewer = errors.New("written by a newer allocd")
)

// Manifest describes one slot's part of a checkpoint. It is stored after the files that it names.
type Manifest struct {
	Job      string    `json:"job"`
	Operator string    `json:"operator"`
	Peers    []string  `json:"peers,omitempty"`
	ID       uint64    `json:"id"`
	Attempt  uint64    `json:"attempt,omitempty"`
	Slot     int       `json:"slot"`
	Slots    int       `json:"slots"`
	Time     time.Time `json:"time"`
	Form     string    `json:"form"`
	Offset   []byte    `json:"offset,omitempty"`
	States   []State   `json:"states"`
	Files    []File    `json:"files"`
	// Uploaded leaves out the files that an earlier checkpoint had stored.
	Uploaded int64 `json:"uploaded"`
}

// Ref names the checkpoint that the part belongs to.
func (m *Manifest) Ref() Ref { return Ref{m.ID, m.Attempt, m.Slots} }

// Uses reports whether an object is one of the part's files.
func (m *Manifest) Uses(object string) bool {
	return slices.ContainsFunc(m.Files, func(f File) bool { return f.Object == object })
}

// State describes a named state. Its records' keys start with ID.
type State struct {
	ID     uint16 `json:"id"`
	Name   string `json:"name"`
	Kind   string `json:"kind"`
	Key    string `json:"key"`
	MapKey string `json:"map_key,omitempty"`
	Value  string `json:"value"`
	TTL    bool   `json:"ttl,omitempty"`
	// Types is a digest of the Go types that the records are known to fit, or "" if none are.
	Types string `json:"types,omitempty"`
	// HeapBytes is what the state counted against a heap store's budget.
	HeapBytes int64 `json:"heap_bytes,omitempty"`
}

// Timers is the Kind of state whose records have a time, of 12 bytes, between the id and the key group.
const Timers = "timers"

// GroupAt returns where the key group, of 2 bytes, lies in the keys of the state's records.
func (s *State) GroupAt() int {
	if s.Kind == Timers {
		return 14
	}
	return 2
}

// GroupOf returns the key group of one of the state's records, or false if its key is too short.
func (s *State) GroupOf(key []byte) (int, bool) {
	at := s.GroupAt()
	if len(key) < at+2 {
		return 0, false
	}
	return int(binary.BigEndian.Uint16(key[at:])), true
}

// File is a local file and the object that holds it.
type File struct {
	Name   string `json:"name"`
	Object string `json:"object"` // relative to the operator's folder
	Size   int64  `json:"size"`
	Sum    string `json:"xxh64"`
}

type envelope struct {
	Version int             `json:"version"`
	Sum     string          `json:"xxh64"`
	Body    json.RawMessage `json:"body"`
}

func sumText(sum uint64) string { return fmt.Sprintf("%016x", sum) }

// Seal encodes v with a version and a checksum.
func Seal(v any) ([]byte, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(body) >= maxSealed {
		return nil, fmt.Errorf("a record of a checkpoint would have %d bytes, over the limit of 1 GiB; use smaller offsets", len(body))
	}
	return json.Marshal(envelope{Version, sumText(xxhash.Sum64(body)), body})
}

// Unseal decodes what Seal made.
func Unseal(data []byte, v any) error {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return fmt.Errorf("%w (%w)", errBrokenSeal, err)
	}
	if e.Version > Version {
		return fmt.Errorf("%w: it has format version %d, and this release reads up to %d; upgrade", ErrNewer, e.Version, Version)
	}
	if e.Version < 1 || e.Sum != sumText(xxhash.Sum64(e.Body)) {
		return fmt.Errorf("%w: its checksum is wrong", errBrokenSeal)
	}
	if err := json.Unmarshal(e.Body, v); err != nil {
		return corrupt("%v", err)
	}
	return nil
}

func (m *Manifest) check() error {
	if m.Form == Portable && len(m.Files) != 1 {
		return corrupt("it lists %d files, not one", len(m.Files))
	}
	for _, f := range m.Files {
		// These become paths, so they must not lead anywhere else.
		if !objname.ValidSegment(f.Name) || objname.Check(f.Object) != nil || f.Size < 0 {
			return corrupt("it lists a bad file %q at %q", f.Name, f.Object)
		}
	}
	return nil
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}
