package statebackend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
)

// CheckpointInfo describes one operator's checkpoint.
type CheckpointInfo struct {
	Job      string `json:"job"`
	Operator string `json:"operator"`
	ID       uint64 `json:"id"`
	Slots    int    `json:"slots"`
	// Complete means that every slot's part is in, and those of the operator's peers.
	Complete bool `json:"complete"`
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
	catalogs, err := archive.ScanAll(ctx, store)
	if err != nil {
		return nil, err
	}
	infos := []CheckpointInfo{}
	for _, catalog := range catalogs {
		// The folders stand in for the names only if no manifest at all can be read.
		job, operator := catalog.Archive.Folders()
		first := len(infos)
		for _, c := range slices.Backward(catalog.Checkpoints) {
			info, err := describeCheckpoint(ctx, catalog, c)
			if err != nil {
				return nil, err
			}
			if info.Job != "" {
				job, operator = info.Job, info.Operator
			}
			infos = append(infos, info)
		}
		for i := first; i < len(infos); i++ {
			infos[i].Job, infos[i].Operator = job, operator
		}
	}
	return infos, nil
}

// InspectCheckpoint describes one checkpoint, complete or not. Here and in VerifyCheckpoint and
// LatestCheckpoint, an empty job or operator means "default", as in Config.
func InspectCheckpoint(ctx context.Context, store checkpoint.Store, job, operator string, id uint64) (CheckpointInfo, error) {
	job, operator = orDefault(job), orDefault(operator)
	catalog, err := archive.New(store, job, operator).Scan(ctx)
	if err != nil {
		return CheckpointInfo{}, err
	}
	c, ok := catalog.Find(id)
	if !ok {
		return CheckpointInfo{}, fmt.Errorf("checkpoint %d of %q, operator %q: %w", id, job, operator, ErrNoCheckpoint)
	}
	info, err := describeCheckpoint(ctx, catalog, c)
	info.Job, info.Operator = job, operator
	return info, err
}

// isUnreadable tells a fault of the checkpoint from one of the store that holds it.
func isUnreadable(err error) bool {
	return errors.Is(err, ErrCorrupt) || errors.Is(err, archive.ErrNewer)
}

func describeCheckpoint(ctx context.Context, catalog *archive.Catalog, c archive.Checkpoint) (CheckpointInfo, error) {
	info := CheckpointInfo{ID: c.ID, Slots: c.Slots, Parts: []PartInfo{}}
	parts, err := catalog.Archive.Manifests(ctx, c)
	if isUnreadable(err) {
		info.Problem = err.Error()
	} else if err != nil {
		return info, err
	}
	var peers []string
	for _, m := range parts {
		if m == nil {
			continue
		}
		part := describePart(m)
		info.Job, info.Operator, peers = m.Job, m.Operator, m.Peers
		info.Parts, info.Bytes = append(info.Parts, part), info.Bytes+part.Bytes
		if m.Time.After(info.Time) {
			info.Time = m.Time
		}
		for _, f := range m.Files {
			if info.Problem == "" && !catalog.Has(f) {
				info.Problem = fmt.Sprintf("%s is missing or does not have its %d bytes", f.Object, f.Size)
			}
		}
	}
	complete, err := catalog.Complete(ctx, peers)
	info.Complete = slices.Contains(complete, c.ID)
	return info, err
}

// VerifyCheckpoint reads all of an operator's checkpoint and compares it with its checksums. The
// error matches ErrNoCheckpoint or ErrCorrupt if the checkpoint is at fault.
func VerifyCheckpoint(ctx context.Context, store checkpoint.Store, job, operator string, id uint64) error {
	job, operator = orDefault(job), orDefault(operator)
	catalog, err := archive.New(store, job, operator).Scan(ctx)
	if err == nil {
		_, err = verify(ctx, catalog, id)
	}
	if err != nil {
		return fmt.Errorf("checkpoint %d of %q, operator %q: %w", id, job, operator, err)
	}
	return nil
}

func verify(ctx context.Context, catalog *archive.Catalog, id uint64) (peers []string, _ error) {
	parts, err := completeParts(ctx, catalog, id, func(string) bool { return false })
	if err != nil {
		return nil, err
	}
	for _, part := range parts {
		for _, f := range part.Files {
			if err := catalog.Archive.Get(ctx, f, nil); err != nil {
				return nil, err
			}
		}
	}
	return parts[0].Peers, nil
}

// LatestCheckpoint returns the newest checkpoint that passes VerifyCheckpoint for an operator and
// its peers, or 0 if there is none yet, and an id above any that has been used.
//
// A slot that falls back from a corrupt part does so alone. If the slots share one source, call
// LatestCheckpoint once, before any starts, and give each the result as Config.RestoreID.
func LatestCheckpoint(ctx context.Context, store checkpoint.Store, job, operator string) (id, nextID uint64, err error) {
	job, operator = orDefault(job), orDefault(operator)
	catalog, err := archive.New(store, job, operator).Scan(ctx)
	if err != nil {
		return 0, 0, err
	}
	nextID = 1
	var damage []error
	for _, c := range catalog.Checkpoints {
		nextID = max(nextID, c.ID+1)
		peers, err := verify(ctx, catalog, c.ID)
		for i := 0; err == nil && i < len(peers); i++ {
			err = VerifyCheckpoint(ctx, store, job, peers[i], c.ID)
		}
		switch {
		case err == nil:
			return c.ID, nextID, nil
		case errors.Is(err, ErrCorrupt):
			damage = append(damage, err)
		case !errors.Is(err, ErrNoCheckpoint):
			return 0, 0, err
		}
	}
	return 0, nextID, errors.Join(damage...)
}

// completeParts returns the manifests of a checkpoint that counts.
func completeParts(ctx context.Context, catalog *archive.Catalog, id uint64, hasLeft func(peer string) bool) ([]*archive.Manifest, error) {
	c, ok := catalog.Find(id)
	if !ok {
		return nil, fmt.Errorf(`%w; "allocd checkpoint list" shows those that are kept`, ErrNoCheckpoint)
	}
	if !c.Complete() {
		return nil, fmt.Errorf("%w: only %d of its %d parts are in", ErrNoCheckpoint, len(c.Present), c.Slots)
	}
	parts, err := catalog.Archive.Manifests(ctx, c)
	if err != nil {
		return nil, err
	}
	// The peers are those of its own time, so adding an operator to a job disowns no checkpoint.
	peers := slices.DeleteFunc(slices.Clone(parts[0].Peers), hasLeft)
	complete, err := catalog.Complete(ctx, peers)
	if err == nil && !slices.Contains(complete, id) {
		err = fmt.Errorf("%w: it lacks parts of the operators %q", ErrNoCheckpoint, peers)
	}
	return parts, err
}
