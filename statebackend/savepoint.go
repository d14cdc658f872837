package statebackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

// CreateSavepoint copies a complete checkpoint of a job, with all of its operators, to a savepoint,
// which needs nothing else and which only DeleteSavepoint removes. Id 0 means the newest. The job may be
// running, here or anywhere. To start from the savepoint, name it in Config.Savepoint.
//
// The config is that of any of the job's slots. With an Engine, that engine's files are rewritten in the
// portable form, in a folder within Dir. Without one they are copied as they are, which is faster to
// make and to restore, but only that engine can start from them.
//
// The savepoint exists whole or not at all. If the name is taken, the error matches fs.ErrExist.
func CreateSavepoint(ctx context.Context, config Config, name string, id uint64) error {
	config.Slot, config.Slots, config.Savepoint, config.RestoreID = 0, 1, "", 0
	if lease := config.Lease; lease != nil { // which would bring its slot
		held := lease.Lease()
		config.Lease, config.Dir = nil, held.Path
		config.Job, config.Operator = cmp.Or(config.Job, held.Job), cmp.Or(config.Operator, held.Operator)
	}
	return inSavepoint(name, visit(config, func(v *visitor) error {
		sp, err := ledger.NewSavepoint(v.config.Savepoints, name)
		if err != nil {
			return err
		}
		return v.slot.Save(ctx, sp, id, v.copyPart)
	}))
}

func (v *visitor) copyPart(ctx context.Context, from, to archive.Folder, m *archive.Manifest) error {
	if m.Form != archive.Portable && v.config.Engine != nil {
		return putRecords(ctx, to, m, m.Ref().Files(m.Slot, "copy", false)+archive.PortableFile, func(w io.Writer) error {
			return archive.WriteRecords(w, func(yield func(key, value []byte) error) error { return v.records(ctx, from, m, yield) })
		})
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(archive.Transfers)
	m.Uploaded = 0
	for _, f := range m.Files {
		m.Uploaded += f.Size
		group.Go(func() error {
			return from.Get(ctx, f, func(content io.Reader) error {
				_, err := to.Put(ctx, f, content)
				return err
			})
		})
	}
	return group.Wait()
}

// ListSavepoints describes each operator of each savepoint in a store. One that is unfinished, or
// whose list of operators cannot be read, has one entry with little but its name.
func ListSavepoints(ctx context.Context, store checkpoint.Store) ([]CheckpointInfo, error) {
	savepoints, err := ledger.Savepoints(ctx, store)
	if err != nil {
		return nil, err
	}
	infos := []CheckpointInfo{}
	for _, sp := range savepoints {
		reports, err := sp.Describe(ctx)
		switch {
		case errors.Is(err, ErrNoCheckpoint):
			reports = []ledger.Report{{Standing: ledger.Incomplete}}
		case errors.Is(err, ErrCorrupt) || errors.Is(err, archive.ErrNewer):
			reports = []ledger.Report{{Standing: ledger.Complete, Problem: err}}
		case err != nil:
			return nil, inSavepoint(sp.Name, err)
		}
		for _, r := range reports {
			info, _ := describeCheckpoint(r, nil)
			info.Savepoint = sp.Name
			infos = append(infos, info)
		}
	}
	return infos, nil
}

// VerifySavepoint is VerifyCheckpoint for all of a savepoint.
func VerifySavepoint(ctx context.Context, store checkpoint.Store, name string) error {
	sp, err := ledger.NewSavepoint(store, name)
	if err == nil {
		err = sp.Verify(ctx)
	}
	return inSavepoint(name, err)
}

// DeleteSavepoint deletes a savepoint, finished or not. A job that was started from it needs it only
// until its first checkpoint is complete. If there is none, the error matches ErrNoCheckpoint.
func DeleteSavepoint(ctx context.Context, store checkpoint.Store, name string) error {
	sp, err := ledger.NewSavepoint(store, name)
	if err == nil {
		err = sp.Delete(ctx)
	}
	return inSavepoint(name, err)
}

func inSavepoint(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("savepoint %.200q: %w", name, err)
}
