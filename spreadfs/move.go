package spreadfs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// moveRest is how long a table stays where a move for balance has put it.
	moveRest = 20 * time.Second
	// moveRetry is how long a table is left alone after a move failed. It doubles each time.
	moveRetry = time.Second

	moveCategory vfs.DiskWriteCategory = "spreadfs-move"
)

var errCancelled = errors.New("the move is no longer wanted")

// transfer is a move in terms of the store. From or to may be nil.
type transfer struct {
	table    *table
	from, to *dir
	// wanted says whether the reason for it still holds.
	wanted func() bool
}

// moveTables makes one move at a time, for as long as there are any to make.
func (s *FS) moveTables(ctx context.Context) {
	for ctx.Err() == nil {
		tr, found := s.nextTransfer()
		if !found {
			// Stores that look at different moments see each other's moves.
			select {
			case <-ctx.Done():
			case <-time.After(tick/2 + rand.N(tick)):
			}
			continue
		}
		err := s.transfer(ctx, tr)
		if err == nil || ctx.Err() != nil || tr.table.removed.Load() {
			continue
		}
		s.mu.Lock()
		first := tr.table.failures == 0
		tr.table.retryAt = s.now() + moveRetry<<min(tr.table.failures, 6)
		if !errors.Is(err, errCancelled) {
			tr.table.failures++
		}
		s.mu.Unlock()
		if first && !errors.Is(err, errCancelled) {
			s.log.Warn("cannot move a table", "store", s.home, "table", tr.table.name, "error", err)
		}
	}
}

func (s *FS) nextTransfer() (transfer, bool) {
	s.mu.Lock()
	dirs := s.allDirs()
	l, tables := s.snapshot()
	s.mu.Unlock()
	m, found := l.repair(rand.Float64)
	if !found && !s.even {
		m, found = l.balance()
	}
	if !found {
		return transfer{}, false
	}
	tr := transfer{table: tables[m.item]}
	if m.from >= 0 {
		tr.from = dirs[m.from]
	}
	if m.to >= 0 {
		tr.to = dirs[m.to]
	}
	drain := !m.forBalance && slices.Contains(l.items[m.item].sound, m.from)
	tr.wanted = func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if m.forBalance {
			tr.table.restUntil = s.now() + moveRest
		}
		return !tr.to.failed() && tr.to.advice.Drain == l.sites[m.to].vacate && (!drain || tr.from.advice.Drain)
	}
	return tr, true
}

func (s *FS) transfer(ctx context.Context, tr transfer) error {
	if tr.to == nil {
		return s.commit(tr, nil)
	}
	draft := s.newDraft(tr.table.name, moveCategory)
	defer s.endDraft(draft)
	p := &part{dir: tr.to, path: s.tempPath(tr.to, tr.table.name)}
	if err := s.createPart(p, moveCategory); err != nil {
		return err
	}
	sum, err := s.fill(ctx, tr, p)
	if err == nil {
		err = s.verify(ctx, p, sum)
	}
	if err == nil {
		err = s.commit(tr, p)
	}
	if err != nil {
		s.abandon(p)
		return err
	}
	s.moves.Add(1)
	return nil
}

// fill copies a table into p at the allowed rate, closes p, and returns the hash of what it read.
func (s *FS) fill(ctx context.Context, tr transfer, p *part) (uint64, error) {
	t := tr.table
	t.readers.Add(1)
	source := &reader{fs: s, table: t}
	defer source.Close()
	hash, buffer := xxhash.New(), make([]byte, chunkSize)
	for offset := int64(0); offset < t.size; offset += chunkSize {
		chunk := buffer[:min(chunkSize, t.size-offset)]
		if err := s.limiter.WaitN(ctx, len(chunk)); err != nil {
			return 0, err
		}
		if t.removed.Load() || !tr.wanted() {
			return 0, errCancelled
		}
		// The reader blames the disk at fault, so this call is only for its deadline.
		from, _ := source.choose(t.replicas())
		if from.dir.stuck.Load() > 0 {
			return 0, fmt.Errorf("%s: %w", from.dir.path, errStalled)
		}
		err := s.each([]*dir{from.dir}, s.timeout, func(int, *dir) error {
			_, err := source.read(chunk, offset)
			return err
		})[0]
		if err != nil {
			return 0, err
		}
		_, _ = hash.Write(chunk) // it cannot fail
		p.stage(chunk)
		if err := s.on(p.dir, func() error { return p.streamStaged(offset + int64(len(chunk))) }); err != nil {
			return 0, err
		}
		p.dir.movedBytes.Add(uint64(len(chunk)))
	}
	return hash.Sum64(), s.on(p.dir, func() error {
		err := p.file.Sync()
		dropCache(p.file.Fd())
		return errors.Join(err, p.file.Close())
	})
}

// verify reads a new copy back from its disk.
func (s *FS) verify(ctx context.Context, p *part, want uint64) error {
	hash := xxhash.New()
	err := s.readChunks(p.dir, filepath.Base(p.path), toEnd, func(chunk []byte) error {
		_, _ = hash.Write(chunk) // it cannot fail
		return ctx.Err()
	})
	if err == nil && hash.Sum64() != want {
		err = fmt.Errorf("%s does not read back as it was written", p.path)
		s.blame(p.dir, err)
	}
	return err
}

// commit makes a transfer take effect. The new copy is durable before any link leads to it, and the
// links are durable before the old copy goes, so a crash leaves at worst a copy too many.
func (s *FS) commit(tr transfer, p *part) error {
	t := tr.table
	t.mu.Lock()
	defer t.mu.Unlock()
	s.layout.RLock()
	defer s.layout.RUnlock()
	// A sweep that was given up may still be running on a disk that hangs.
	if t.removed.Load() || p != nil && p.dir.stuck.Load() > 0 {
		return errCancelled
	}
	before := t.replicas()
	old := t.copyOn(tr.from)
	after := without(before, old)
	if p != nil {
		err := s.on(p.dir, func() error {
			if err := s.base.Rename(p.path, p.dir.join(t.name)); err != nil {
				return err
			}
			return s.syncDir(p.dir)
		})
		if err != nil {
			s.dropCopies(t.name, without([]*dir{p.dir}, s.homeDirs()...)...)
			return err
		}
		added := &replica{dir: p.dir}
		after, before = append(after, added), append(slices.Clone(before), added)
	} else if !slices.ContainsFunc(after, (*replica).sound) {
		return errCancelled
	}
	t.setCopies(after)
	if old == nil {
		return nil
	}
	old.retired.Store(true)
	defer old.shut()
	err := s.onHomes(func(d *dir) error {
		if changed, err := s.link(d, t); err != nil || !changed {
			return err
		}
		return s.syncDir(d)
	})
	if err != nil {
		if slices.Contains(s.homeDirs(), old.dir) {
			old.bad.Store(true) // it may be a mere link by now
		}
		old.retired.Store(false)
		t.setCopies(before)
		return err
	}
	s.dropCopies(t.name, without([]*dir{old.dir}, s.homeDirs()...)...)
	return nil
}
