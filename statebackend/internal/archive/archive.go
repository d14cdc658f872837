// Package archive lays checkpoints out in a store of objects:
//
//	JOB/OPERATOR/chk-ID/slot-I-of-N.json         a part's manifest, stored last
//	JOB/OPERATOR/chk-ID/ID.slot-I-of-N.RUN.FILE  files of that part alone
//	JOB/OPERATOR/shared/ID.slot-I-of-N.RUN.FILE  files that later checkpoints may use too
//
// A checkpoint is complete when all N manifests are there, so slots need no coordinator.
package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/contextio"
)

// Transfers is how many objects move at once.
const Transfers = 4

// Archive is the checkpoints of one operator.
type Archive struct {
	store         checkpoint.Store
	job, operator string // folder names
}

// New returns an operator's archive.
func New(store checkpoint.Store, job, operator string) Archive {
	return Archive{store, folderOf(job), folderOf(operator)}
}

// Peer returns the archive of another operator of the same job.
func (a Archive) Peer(operator string) Archive { return Archive{a.store, a.job, folderOf(operator)} }

// Folders returns the names of the job's and the operator's folders.
func (a Archive) Folders() (job, operator string) { return a.job, a.operator }

func (a Archive) path(object string) string { return a.job + "/" + a.operator + "/" + object }

// Put stores r as f.Object, and returns f with its size and checksum.
func (a Archive) Put(ctx context.Context, f File, r io.Reader) (File, error) {
	in := &summer{r: r, digest: xxhash.New()}
	if err := a.store.Put(ctx, a.path(f.Object), in); err != nil {
		return f, fmt.Errorf("store %s: %w", a.path(f.Object), err)
	}
	f.Size, f.Sum = in.size, sumText(in.digest.Sum64())
	return f, nil
}

// Get passes a file's content to use, which may be nil, and then checks it. Whatever use made is
// to be thrown away after an error.
func (a Archive) Get(ctx context.Context, f File, use func(io.Reader) error) error {
	r, err := a.open(ctx, f.Object)
	if err == nil {
		defer r.Close()
		err = Check(ctx, f, r, use)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a.path(f.Object), err)
	}
	return nil
}

func (a Archive) open(ctx context.Context, object string) (io.ReadCloser, error) {
	r, err := a.store.Get(ctx, a.path(object))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, corrupt("this file is missing")
	}
	return r, err
}

// Delete removes an object.
func (a Archive) Delete(ctx context.Context, object string) error {
	return a.store.Delete(ctx, a.path(object))
}

// Commit stores a manifest, whose files must be stored already.
func (a Archive) Commit(ctx context.Context, m *Manifest) error {
	data, err := Seal(m)
	if err != nil {
		return err
	}
	if len(data) > maxManifest {
		return fmt.Errorf("the manifest has %d bytes, over the limit of %d", len(data), maxManifest)
	}
	_, err = a.Put(ctx, File{Object: manifestName(m.ID, m.Slot, m.Slots)}, bytes.NewReader(data))
	return err
}

// Manifests reads the manifests of a checkpoint, in slot order. After an error some are nil.
func (a Archive) Manifests(ctx context.Context, c Checkpoint) ([]*Manifest, error) {
	manifests, errs := make([]*Manifest, len(c.Present)), make([]error, len(c.Present))
	var group errgroup.Group
	group.SetLimit(Transfers)
	for i, slot := range c.Present {
		group.Go(func() error {
			manifests[i], errs[i] = a.manifest(ctx, name{id: c.ID, slot: slot, slots: c.Slots})
			return nil
		})
	}
	_ = group.Wait()
	for _, err := range errs {
		if err != nil {
			return manifests, err
		}
	}
	return manifests, nil
}

func (a Archive) manifest(ctx context.Context, n name) (m *Manifest, err error) {
	object := manifestName(n.id, n.slot, n.slots)
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", a.path(object), err)
		}
	}()
	r, err := a.open(ctx, object)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxManifest))
	if err != nil {
		return nil, err
	}
	if m, err = parseManifest(data); err == nil && manifestName(m.ID, m.Slot, m.Slots) != object {
		return nil, corrupt("it describes slot %d of %d in checkpoint %d", m.Slot, m.Slots, m.ID)
	}
	return m, err
}

// Check passes r to use, which may be nil, and then compares all of r with f. A failure to read is
// not corruption, and corruption explains whatever use made of it, so errors rank in that order.
func Check(ctx context.Context, f File, r io.Reader, use func(io.Reader) error) error {
	in := &summer{r: io.LimitReader(contextio.Reader(ctx, r), f.Size+1), digest: xxhash.New()}
	var useErr error
	if use != nil {
		useErr = use(in)
	}
	_, _ = io.Copy(io.Discard, in) // in keeps the error
	switch {
	case in.err != nil:
		return in.err
	case in.size > f.Size:
		return corrupt("this file has more than its %d bytes", f.Size)
	case in.size < f.Size:
		return corrupt("this file is truncated to %d of its %d bytes", in.size, f.Size)
	case sumText(in.digest.Sum64()) != f.Sum:
		return corrupt("this file's checksum is wrong")
	}
	return useErr
}

type summer struct {
	r      io.Reader
	digest *xxhash.Digest
	size   int64
	err    error
}

func (s *summer) Read(p []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.r.Read(p)
	_, _ = s.digest.Write(p[:n])
	s.size += int64(n)
	if err != io.EOF { // a wrapped EOF is a failure, not the end
		s.err = err
	}
	return n, err
}
