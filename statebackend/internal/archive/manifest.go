package archive

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/allocd/allocd/statebackend/internal/objname"
)

const (
	// Version covers the manifest, the portable file and the layout of records.
	Version = 1
	// Portable is the form that every engine reads: one file of records.
	Portable = "portable"
	// PortableFile is the name of that file.
	PortableFile = "state"
	// MaxSlots is the number of key groups.
	MaxSlots = 4096

	maxManifest = 64 << 20
)

var (
	// ErrCorrupt means that a checkpoint is truncated, altered or lacks a file.
	ErrCorrupt = errors.New("the checkpoint is corrupt")
	// ErrNewer means that a later release wrote the data.
	ErrNewer = errors.New("written by a newer allocd")
)

// Manifest describes one slot's part of a checkpoint. Storing it commits the part.
type Manifest struct {
	Job      string    `json:"job"`
	Operator string    `json:"operator"`
	Peers    []string  `json:"peers,omitempty"`
	ID       uint64    `json:"id"`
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

// State describes a named state. Its records' keys start with ID.
type State struct {
	ID     uint16 `json:"id"`
	Name   string `json:"name"`
	Kind   string `json:"kind"`
	Key    string `json:"key"`
	MapKey string `json:"map_key,omitempty"`
	Value  string `json:"value"`
	TTL    bool   `json:"ttl,omitempty"`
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
	return json.Marshal(envelope{Version, sumText(xxhash.Sum64(body)), body})
}

// Unseal decodes what Seal made.
func Unseal(data []byte, v any) error {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return corrupt("it is cut short or altered (%v)", err)
	}
	if e.Version > Version {
		return fmt.Errorf("%w: it has format version %d, and this release reads up to %d; upgrade", ErrNewer, e.Version, Version)
	}
	if e.Version < 1 || e.Sum != sumText(xxhash.Sum64(e.Body)) {
		return corrupt("its checksum is wrong")
	}
	if err := json.Unmarshal(e.Body, v); err != nil {
		return corrupt("%v", err)
	}
	return nil
}

func parseManifest(data []byte) (*Manifest, error) {
	m := new(Manifest)
	if err := Unseal(data, m); err != nil {
		return nil, err
	}
	if m.Form == Portable && len(m.Files) != 1 {
		return nil, corrupt("it lists %d files, not one", len(m.Files))
	}
	for _, f := range m.Files {
		// These become paths, so they must not lead anywhere else.
		folder, object, _ := strings.Cut(f.Object, "/")
		if !objname.ValidSegment(f.Name) || !objname.ValidSegment(folder) || !objname.ValidSegment(object) || f.Size < 0 {
			return nil, corrupt("it lists a bad file %q at %q", f.Name, f.Object)
		}
	}
	return m, nil
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}
