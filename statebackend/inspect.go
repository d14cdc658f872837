package statebackend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

// CheckpointInfo describes one operator's checkpoint.
type CheckpointInfo struct {
	// Savepoint is set by ListSavepoints. The rest then describes the copy.
	Savepoint string `json:"savepoint,omitempty"`

	Job      string `json:"job"`
	Operator string `json:"operator"`
	ID       uint64 `json:"id"`
	Slots    int    `json:"slots"`
	// Complete means that every slot's part is in, and those of the operator's peers.
	Complete bool `json:"complete"`
	// Abandoned means that a rollback has passed over it. Only RestoreID restores it, until the next
	// checkpoint deletes it.
	Abandoned bool `json:"abandoned,omitempty"`
	// Bytes counts shared files too. Time is that of the latest part.
	Bytes int64     `json:"bytes"`
	Time  time.Time `json:"time"`
	// Problem names a manifest that cannot be read, or a file that is missing or of the wrong size.
	// Only VerifyCheckpoint reads the files.
	Problem string     `json:"problem,omitempty"`
	Parts   []PartInfo `json:"parts"`
}

// PartInfo describes one slot's part of a checkpoint.
type PartInfo struct {
	Slot int       `json:"slot"`
	Time time.Time `json:"time"`
	// Form is "portable" or "pebble".
	Form   string `json:"form"`
	Offset []byte `json:"offset,omitempty"`
	Files  int    `json:"files"`
	Bytes  int64  `json:"bytes"`
	// UploadedBytes leaves out the files that are shared with an earlier checkpoint.
	UploadedBytes int64       `json:"uploaded_bytes"`
	States        []StateInfo `json:"states"`
}

// StateInfo describes a named state, with the names of its codecs.
type StateInfo struct {
	Name string `json:"name"`
	// Kind is "value", "list" or "map".
	Kind   string `json:"kind"`
	Key    string `json:"key"`
	MapKey string `json:"map_key,omitempty"`
	Value  string `json:"value"`
	TTL    bool   `json:"ttl"`
}

func describePart(m *archive.Manifest) PartInfo {
	part := PartInfo{Slot: m.Slot, Time: m.Time, Form: m.Form, Offset: m.Offset, Files: len(m.Files), UploadedBytes: m.Uploaded, States: []StateInfo{}}
	for _, f := range m.Files {
		part.Bytes += f.Size
	}
	for _, st := range m.States {
		part.States = append(part.States, StateInfo{st.Name, st.Kind, st.Key, st.MapKey, st.Value, st.TTL})
	}
	return part
}

// ListCheckpoints describes the checkpoints of every job in a store. Each operator's oldest comes first.
func ListCheckpoints(ctx context.Context, store checkpoint.Store) ([]CheckpointInfo, error) {
	jobs, err := ledger.Jobs(ctx, store)
	if err != nil {
		return nil, err
	}
	infos := []CheckpointInfo{}
	for _, folder := range jobs {
		job, err := ledger.Inspect(ctx, store, folder)
		if err != nil {
			return nil, err
		}
		for _, operator := range job.Operators() {
			// The folders stand in for the names only if no manifest at all can be read.
			first, names := len(infos), CheckpointInfo{Job: folder, Operator: operator}
			for _, id := range job.IDs(operator) {
				info, err := describeCheckpoint(job.Describe(ctx, operator, id))
				if errors.Is(err, ErrNoCheckpoint) { // it has just been retired
					continue
				} else if err != nil {
					return nil, err
				}
				if infos = append(infos, info); info.Job != "" {
					names = info
				}
			}
			for i := first; i < len(infos); i++ {
				infos[i].Job, infos[i].Operator = names.Job, names.Operator
			}
		}
	}
	return infos, nil
}

func describeCheckpoint(r ledger.Report, err error) (CheckpointInfo, error) {
	info := CheckpointInfo{ID: r.ID, Slots: r.Slots, Complete: r.Standing != ledger.Incomplete, Abandoned: r.Standing == ledger.Abandoned, Parts: []PartInfo{}}
	if r.Problem != nil {
		info.Problem = r.Problem.Error()
	}
	for _, m := range r.Parts {
		part := describePart(m)
		info.Job, info.Operator = m.Job, m.Operator
		info.Parts, info.Bytes = append(info.Parts, part), info.Bytes+part.Bytes
		if m.Time.After(info.Time) {
			info.Time = m.Time
		}
	}
	return info, err
}

// inspect returns a job and the folder of one of its operators.
func inspect(ctx context.Context, store checkpoint.Store, job, operator string) (*ledger.Job, string, error) {
	j, err := ledger.Inspect(ctx, store, archive.FolderOf(orDefault(job)))
	return j, archive.FolderOf(orDefault(operator)), err
}

func inCheckpoint(job, operator string, id uint64, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("checkpoint %d of %q, operator %q: %w", id, orDefault(job), orDefault(operator), err)
}

// InspectCheckpoint describes one checkpoint, complete or not. Here and in VerifyCheckpoint and
// LatestCheckpoint, an empty job or operator means "default", as in Config.
func InspectCheckpoint(ctx context.Context, store checkpoint.Store, job, operator string, id uint64) (info CheckpointInfo, _ error) {
	j, folder, err := inspect(ctx, store, job, operator)
	if err == nil {
		info, err = describeCheckpoint(j.Describe(ctx, folder, id))
	}
	info.Job, info.Operator = orDefault(job), orDefault(operator)
	return info, inCheckpoint(job, operator, id, err)
}

// VerifyCheckpoint reads all of an operator's checkpoint and compares it with its checksums. The
// error matches ErrNoCheckpoint or ErrCorrupt if the checkpoint is at fault.
func VerifyCheckpoint(ctx context.Context, store checkpoint.Store, job, operator string, id uint64) error {
	j, folder, err := inspect(ctx, store, job, operator)
	if err == nil {
		err = j.Verify(ctx, folder, id)
	}
	return inCheckpoint(job, operator, id, err)
}

// LatestCheckpoint returns the newest checkpoint that passes VerifyCheckpoint for an operator and
// its peers, or 0 if there is none yet, and an id above any that has been used. It passes over those
// that a rollback has abandoned.
//
// Open fails rather than let one slot of several go back from a damaged part. For a job that goes back
// by itself, call LatestCheckpoint once, before any slot starts, and give each the result as
// Config.RestoreID.
func LatestCheckpoint(ctx context.Context, store checkpoint.Store, job, operator string) (id, nextID uint64, err error) {
	j, folder, err := inspect(ctx, store, job, operator)
	if err != nil {
		return 0, 0, err
	}
	return j.Latest(ctx, folder)
}
