package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/allocd/allocd/statebackend/internal/contextio"
	"github.com/allocd/allocd/statebackend/internal/objname"
)

const (
	// Objects are held in chunks, so that a growing upload is never copied.
	chunkSize = 64 << 10
	// minCharge keeps a flood of empty objects within the total.
	minCharge = 256
)

// Memory is a [Store] in this process's memory, within [Limits].
type Memory struct {
	limits Limits

	mu          sync.Mutex
	objects     map[string]*blob
	total       int64            // bytes charged, uploads in progress included
	checkpoints map[string]int64 // the same for each "chk-<id>" folder
}

// blob is an object or an upload. Its chunks never change once it is stored.
type blob struct {
	name, checkpoint string
	chunks           [][]byte
	size             int64
	charged          int64 // against the total
}

// NewMemory returns an empty store.
func NewMemory(limits Limits) *Memory {
	limits.PerCheckpoint = cmp.Or(limits.PerCheckpoint, 256<<20)
	limits.Total = cmp.Or(limits.Total, 1<<30)
	return &Memory{limits: limits, objects: map[string]*blob{}, checkpoints: map[string]int64{}}
}

// Limits returns the caps, with the defaults filled in.
func (m *Memory) Limits() Limits { return m.limits }

// Used returns the bytes that count against [Limits.Total].
func (m *Memory) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total
}

// Put implements [Store]. It stops reading, with a [*LimitError], as soon as a limit is passed.
func (m *Memory) Put(ctx context.Context, name string, r io.Reader) error {
	if err := objname.Check(name); err != nil {
		return err
	}
	upload := &blob{name: name, checkpoint: objname.Checkpoint(name)}
	err := m.receive(upload, contextio.Reader(ctx, r))

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.refund(upload)
		return err
	}
	m.refund(m.objects[name])
	m.objects[name] = upload
	return nil
}

func (m *Memory) receive(upload *blob, r io.Reader) error {
	var chunk bytes.Buffer
	for {
		chunk.Reset()
		n, err := chunk.ReadFrom(io.LimitReader(r, chunkSize))
		if err != nil {
			return fmt.Errorf("write %q to memory: %w", upload.name, err)
		}
		if err := m.charge(upload, n); err != nil {
			return err
		}
		upload.chunks = append(upload.chunks, bytes.Clone(chunk.Bytes()))
		if n < chunkSize {
			return nil
		}
	}
}

// charge accounts for n more bytes of an upload.
func (m *Memory) charge(upload *blob, n int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	cost := max(upload.size+n, minCharge) - upload.charged
	if limit := m.limits.Total; limit > 0 && m.total+cost > limit {
		return &LimitError{Name: upload.name, Limit: limit}
	}
	if upload.checkpoint != "" && n > 0 {
		size := m.checkpoints[upload.checkpoint] + n
		// A retry replaces its earlier part, so the checkpoint does not grow by both.
		if replaced := m.objects[upload.name]; replaced != nil {
			size -= replaced.size
		}
		if limit := m.limits.PerCheckpoint; limit > 0 && size > limit {
			return &LimitError{Name: upload.name, Checkpoint: upload.checkpoint, Limit: limit}
		}
		m.checkpoints[upload.checkpoint] += n
	}
	upload.size += n
	upload.charged += cost
	m.total += cost
	return nil
}

// refund needs m.mu.
func (m *Memory) refund(b *blob) {
	if b == nil {
		return
	}
	m.total -= b.charged
	if m.checkpoints[b.checkpoint] -= b.size; m.checkpoints[b.checkpoint] <= 0 {
		delete(m.checkpoints, b.checkpoint)
	}
}

// Get implements [Store].
func (m *Memory) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	b, err := m.find(ctx, name)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(b.reader()), nil
}

func (m *Memory) find(ctx context.Context, name string) (*blob, error) {
	if err := errors.Join(objname.Check(name), ctx.Err()); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if b := m.objects[name]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("read %q from memory: %w", name, fs.ErrNotExist)
}

func (b *blob) reader() io.Reader {
	readers := make([]io.Reader, len(b.chunks))
	for i, chunk := range b.chunks {
		readers[i] = bytes.NewReader(chunk)
	}
	return io.MultiReader(readers...)
}

// List implements [Store].
func (m *Memory) List(ctx context.Context, prefix string) ([]Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var objects []Object
	m.mu.Lock()
	for name, b := range m.objects {
		if strings.HasPrefix(name, prefix) {
			objects = append(objects, Object{Name: name, Size: b.size})
		}
	}
	m.mu.Unlock()
	slices.SortFunc(objects, byName)
	return objects, nil
}

// Delete implements [Store].
func (m *Memory) Delete(ctx context.Context, name string) error {
	if err := errors.Join(objname.Check(name), ctx.Err()); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refund(m.objects[name])
	delete(m.objects, name)
	return nil
}
