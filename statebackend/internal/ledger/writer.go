package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

const (
	// maxWaiting is how many of a slot's parts may wait for those of other slots.
	maxWaiting = 8
	// RefreshEvery is how often Refresh should be called.
	RefreshEvery = time.Second
	// abandonTimeout bounds the clean-up after a failed part. The next part clears what it leaves.
	abandonTimeout = 2 * time.Second
)

// part is one whose files are all stored, and whose manifest may be.
type part struct {
	archive.Manifest
	// acknowledged parts are entered again in each new attempt. The others only keep their files.
	acknowledged bool
	settle       Settle
}

// Settle is told, once, that a stored part's checkpoint or a later one of the same writer is complete,
// or else why that will never be known. It is called from within a method of the Slot.
type Settle func(error)

// Upload stores a part's files, each under the name that object gives it, and lists them in the manifest.
type Upload func(ctx context.Context, object func(file string, shared bool) string) error

// Store stores a part. If that completes its checkpoint, it enters it in the ledger. Call Tidy afterwards.
func (s *Slot) Store(ctx context.Context, m *archive.Manifest, upload Upload, settle Settle) error {
	begun, err := s.begin(ctx, m)
	if err == nil {
		err = s.store(ctx, m, begun, upload, settle)
	}
	if err == nil {
		s.forgetSettled()
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	if !errors.Is(err, ErrFenced) {
		// Being fenced explains other failures too, since the newer writer clears away this one's objects.
		if tidyErr := s.Tidy(ctx); errors.Is(tidyErr, ErrFenced) {
			err = tidyErr
		}
	}
	switch n := len(s.waiting); {
	case errors.Is(err, ErrFenced) && begun.id != 0:
		_ = s.putMark(ctx, begun) // so that the newer writer also finds what was stored after it looked
	case isFull(err) && n > 0 && s.giveUp(ctx, s.waiting[n-1].ID) == nil:
		// Only a checkpoint that completes retires others, so a store full of parts would stay full.
		_ = s.Tidy(ctx)
	}
	return err
}

// begin makes room for a part, and marks it.
func (s *Slot) begin(ctx context.Context, m *archive.Manifest) (mark, error) {
	marks, err := s.catchUp(ctx)
	if err != nil {
		return mark{}, err
	}
	if own := s.own(); m.ID <= own.Highest {
		return mark{}, fmt.Errorf("the job has completed checkpoint %d already; give all of its operators the same Peers", own.Highest)
	}
	_ = s.clear(ctx, marks) // Tidy reports what stands in the way
	begun := s.claim
	begun.id, m.Attempt = m.ID, begun.attempt
	return begun, s.putMark(ctx, begun)
}

func (s *Slot) store(ctx context.Context, m *archive.Manifest, begun mark, upload Upload, settle Settle) error {
	ref := m.Ref()
	if err := upload(ctx, func(file string, shared bool) string { return ref.Files(s.Slot, begun.writer, shared) + file }); err != nil {
		return err
	}
	if err := s.checkListed(ctx, m); err != nil {
		return err
	}
	marks, err := s.ownMarks(ctx)
	if err != nil {
		return err
	} else if !slices.Contains(marks, begun) {
		return errNotListed(s.marksFolder(s.Slot).Prefix + begun.object())
	}
	p := &part{Manifest: *m, acknowledged: true, settle: settle}
	s.waiting = append(s.waiting, p)
	if err = s.submit(ctx, p); err == nil && !s.isComplete(p) {
		err = s.confirm(ctx, p)
	}
	p.acknowledged = err == nil
	return err
}

func (s *Slot) own() *operator { return s.book.settled.Operators[s.operator] }

func (s *Slot) isComplete(p *part) bool { return s.own().Kept.holds(p.Ref()) }

// checkListed makes sure that a restore would find the files that a part has uploaded.
func (s *Slot) checkListed(ctx context.Context, m *archive.Manifest) error {
	uploaded := slices.DeleteFunc(slices.Clone(m.Files), func(f archive.File) bool { return archive.ParseName(f.Object).ID != m.ID })
	missing, err := s.Folder.Missing(ctx, uploaded)
	if len(missing) > 0 {
		return errNotListed(s.Folder.Prefix + missing[0].Object)
	}
	return err
}

// submit stores a part's manifest and counts it, and completes its checkpoint if it was the last.
func (s *Slot) submit(ctx context.Context, p *part) error {
	if err := s.Folder.Write(ctx, p.Ref().Manifest(s.Slot), &p.Manifest); err != nil {
		return err
	}
	if _, err := s.Folder.Manifest(ctx, p.Ref(), s.Slot); errors.Is(err, archive.ErrMissing) {
		return errNotListed(s.Folder.Prefix + p.Ref().Manifest(s.Slot))
	} else if err != nil {
		return err
	}
	return s.tryComplete(ctx, p)
}

func (s *Slot) tryComplete(ctx context.Context, p *part) error {
	all, err := count(ctx, s.Folder, &p.Manifest)
	if all && len(s.peers) > 0 {
		if _, err = s.book.update(ctx, s.checkStanding); err == nil { // a peer may have opened since we looked
			all, err = s.allIn(ctx, s.book.settled, s.peers, p.ID)
		}
	}
	if !all || err != nil {
		return err
	}
	counted := s.book.settled
	retired := s.findRetired(ctx)
	_, err = s.book.update(ctx, func(e *entry) error {
		if e.Lineage != s.lineage {
			return s.checkStanding(e)
		}
		for _, name := range s.group {
			if o := e.Operators[name]; o.Attempt != counted.Operators[name].Attempt || !o.awaits(p.ID) {
				return nil
			}
		}
		if e.Operators[s.operator].Attempt == p.Attempt {
			for name, gone := range retired {
				o := e.Operators[name]
				o.Retiring = slices.DeleteFunc(slices.Clone(o.Retiring), func(ref archive.Ref) bool { return slices.Contains(gone, ref) })
			}
			s.completeGroup(e, p.ID)
			s.mustRetire = true
		}
		return nil
	})
	return err
}

func (s *Slot) completeGroup(e *entry, id uint64) {
	for _, name := range s.group {
		e.Operators[name].complete(id, s.damaged, s.book.held())
	}
}

// confirm makes sure that a part which has not completed its checkpoint will count when the rest come.
func (s *Slot) confirm(ctx context.Context, p *part) error {
	_, err := s.catchUp(ctx)
	if s.isComplete(p) { // and so a newer writer has restored it
		return nil
	} else if err != nil {
		return err
	}
	if len(s.waiting) > maxWaiting {
		if err := s.giveUp(ctx, s.waiting[len(s.waiting)-maxWaiting-1].ID); err != nil {
			return err
		}
	}
	own := s.own()
	if cut := own.Interrupted; cut != nil && s.opened < own.Attempt && p.ID <= cut.ID && own.awaits(p.ID) {
		// Both writers would be told of success, for a checkpoint that may never be complete.
		_, err := s.job.Sub(cut.Operator).Manifest(ctx, s.book.settled.Operators[cut.Operator].ref(p.ID), cut.Slot)
		if errors.Is(err, archive.ErrMissing) {
			return fmt.Errorf("slot %d of operator %q was opened again after it had stored its part, and has gone back to checkpoint %d; "+
				"take the next checkpoint, and use ReadOnly to look at a running job", cut.Slot, cut.Operator, own.Head)
		}
		return err
	}
	return s.awaitSurvivors(ctx, p)
}

// awaitSurvivors gives slots that lived through this one's restart time to enter the parts that they
// had stored before it. The checkpoint is then complete by the time that all have been told of success.
func (s *Slot) awaitSurvivors(ctx context.Context, p *part) error {
	if s.before == 0 || !s.own().awaits(p.ID) {
		return nil
	}
	old := archive.Ref{ID: p.ID, Attempt: s.before, Slots: s.Slots}
	s.before = 0 // they enter all of their parts at once
	until := time.Now().Add(2 * RefreshEvery)
	neighbours, _ := family(s.Slot, 1, s.Slots)
	for slot := neighbours.first; slot < neighbours.end; slot++ {
		marks, err := s.marksOf(ctx, slot)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(marks, func(m mark) bool {
			return m.writer == marks[len(marks)-1].writer && m.attempt == old.Attempt && m.id == old.ID
		}) {
			continue
		}
		for time.Now().Before(until) && ctx.Err() == nil {
			if _, err := s.Folder.Manifest(ctx, p.Ref(), slot); !errors.Is(err, archive.ErrMissing) {
				return s.tryComplete(ctx, p)
			}
			time.Sleep(RefreshEvery / 10)
		}
	}
	return nil
}

// giveUp rules out the checkpoints up to an id, so that this slot may delete its parts of them.
func (s *Slot) giveUp(ctx context.Context, id uint64) error {
	_, err := s.book.update(ctx, func(e *entry) error {
		err := s.checkStanding(e)
		if err == nil {
			own := e.Operators[s.operator]
			own.GivenUp = max(own.GivenUp, id)
		}
		return err
	})
	return err
}

// checkStanding refuses a writer whose state is not what the job has gone on from.
func (s *Slot) checkStanding(e *entry) error {
	switch {
	case e.Lineage == "" && s.Lasting:
		return fmt.Errorf("%w: %s has vanished since this store opened; is the checkpoint store still mounted?", ErrStateLost, s.book.folder.Prefix)
	case e.Lineage == "":
		// A store in memory has restarted. The running job is all that is left, so it must go on.
		*e = *s.book.settled.clone()
	case e.Lineage != s.lineage:
		return fmt.Errorf("%w job %q, and has started it afresh; close this one", ErrFenced, s.Job)
	case s.opened < e.Operators[s.operator].Since:
		return fmt.Errorf("%w job %q, and has rescaled it or rolled it back; close this one", ErrFenced, s.Job)
	}
	return nil
}

// catchUp reads the ledger, checks that this is still the slot's writer, and follows the job into a
// new attempt. It returns the slot's marks.
func (s *Slot) catchUp(ctx context.Context) ([]mark, error) {
	for {
		if _, err := s.book.update(ctx, s.checkStanding); err != nil {
			return nil, err
		}
		s.forgetSettled()
		marks, err := s.ownMarks(ctx)
		if attempt := s.own().Attempt; err == nil && (attempt != s.claim.attempt || !slices.Contains(marks, s.claim)) {
			marks, err = s.join(ctx, attempt)
		}
		i := slices.IndexFunc(s.waiting, func(p *part) bool { return p.acknowledged && p.Attempt != s.claim.attempt })
		if err != nil || i < 0 {
			return marks, err
		}
		p, again := s.waiting[i], s.claim
		earlier := p.Attempt
		again.id, p.Attempt = p.ID, again.attempt
		if err = s.putMark(ctx, again); err == nil {
			err = s.submit(ctx, p)
		}
		if err != nil {
			p.Attempt = earlier
			return nil, err
		}
	}
}

// forgetSettled settles the parts whose checkpoints no longer wait. A checkpoint cannot be complete
// without a part of this slot, and parts are settled before the next begins, so retention hides none.
func (s *Slot) forgetSettled() {
	own, complete := s.own(), uint64(0)
	for _, p := range s.waiting {
		if s.isComplete(p) && p.ID <= own.Head {
			complete = p.ID
		}
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(p *part) bool {
		switch {
		case own.awaits(p.ID):
			return false
		case p.ID <= complete:
			p.settle(nil)
		case p.ID <= own.Highest:
			p.settle(fmt.Errorf("%w slot %d of job %q, operator %q; close this one", ErrFenced, s.Slot, s.Job, s.Operator))
		default:
			p.settle(fmt.Errorf("%w: it was given up, because a slot ran far ahead of the others or filled the store; wait for a later one", ErrNoCheckpoint))
		}
		return true
	})
}

// Leave settles the parts that still wait, when this writer can no longer follow them.
func (s *Slot) Leave(why error) {
	for _, p := range s.waiting {
		p.settle(why)
	}
	s.waiting = nil
}

// Waits reports whether a part waits for those of other slots.
func (s *Slot) Waits() bool { return len(s.waiting) > 0 }

// Refresh settles the parts that wait for other slots, or keeps them valid should one of those have restarted.
func (s *Slot) Refresh(ctx context.Context) error {
	if len(s.waiting) == 0 {
		return nil
	}
	_, err := s.book.update(ctx, s.checkStanding)
	s.forgetSettled()
	if err == nil && slices.ContainsFunc(s.waiting, func(p *part) bool { return p.acknowledged && p.Attempt != s.own().Attempt }) {
		if _, err = s.catchUp(ctx); err == nil {
			err = s.Tidy(ctx)
		}
	}
	if errors.Is(err, ErrFenced) {
		s.Leave(err)
	}
	return err
}
