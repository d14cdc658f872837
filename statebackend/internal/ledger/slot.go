package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Config is what the ledger needs of a statebackend.Config, whose fields have the same meanings.
type Config struct {
	Store                            checkpoint.Store
	Job, Operator                    string
	Peers                            []string
	Slot, Slots, Keep                int
	RestoreID                        uint64
	Independent, StartOver, ReadOnly bool
	Witness                          Witness
	Savepoint                        *Savepoint // or nil
	// Lasting says that the store outlives every process.
	Lasting bool
}

// Slot is one store's dealings with its job's ledger: first Restore, and then Store for each part.
// One goroutine at a time may use it.
type Slot struct {
	Config
	// Folder holds the operator's objects.
	Folder archive.Folder

	job          archive.Folder
	operator     string   // as a folder
	peers, group []string // the group is the peers and the operator itself
	book         book
	surveyed     map[string]*operator

	// These are set once it has claimed the slot, and so is its writer.
	claim   mark   // in the latest attempt that it has joined
	opened  uint64 // the attempt in which it restored
	before  uint64 // the attempt that it ended by opening, or 0
	lineage string
	damaged []uint64 // the checkpoints that Restore passed over
	// waiting is its parts whose checkpoints can still complete, oldest first.
	waiting []*part
	// mustRetire says that it has completed a checkpoint, and has not yet deleted what that retired.
	mustRetire bool
}

// New makes no call to the store.
func New(config Config) *Slot {
	job := archive.Folder{Store: config.Store}.Sub(archive.FolderOf(config.Job))
	s := &Slot{Config: config, job: job, operator: archive.FolderOf(config.Operator), peers: foldersOf(config.Peers)}
	s.Folder, s.group = job.Sub(s.operator), append(slices.Clone(s.peers), s.operator)
	s.book = book{folder: job.Sub(ledgerFolder), writer: randomName()}
	return s
}

func randomName() string { return strings.ToLower(rand.Text()[:12]) }

// Restorer is what a store does in a restore.
type Restorer interface {
	// Prepare is called once, when there is reason to think that the restore will succeed, and before
	// anything has changed in the checkpoint store.
	Prepare(ctx context.Context) error
	// Accept refuses a checkpoint that the store could not use. It changes nothing.
	Accept(*Checkpoint) error
	// Load replaces the state with that of a checkpoint, or with none if that is nil.
	Load(context.Context, *Checkpoint) error
}

// Outcome is what Restore did.
type Outcome struct {
	Checkpoint *Checkpoint // nil after an empty start
	NextID     uint64
	Skipped    []error

	origin origin // if it started from a savepoint
}

// Restore chooses a checkpoint and has r load it. Unless the slot is read-only, it first fences every
// earlier writer, so that what it chooses stays the newest and is not deleted meanwhile.
func (s *Slot) Restore(ctx context.Context, r Restorer) (Outcome, error) {
	// A rehearsal finds most reasons to refuse, without disturbing a job that is running.
	loaded := map[archive.Ref]*Checkpoint{}
	if _, _, err := s.restoreLatest(ctx, loaded, r.Accept); err != nil {
		return Outcome{}, err
	}
	if err := r.Prepare(ctx); err != nil {
		return Outcome{}, err
	}
	if !s.ReadOnly {
		if err := s.takeOver(ctx); err != nil {
			return Outcome{}, err
		}
	}
	outcome, target, err := s.restoreLatest(ctx, loaded, func(c *Checkpoint) error {
		if err := r.Accept(c); err != nil {
			return err
		}
		return r.Load(ctx, c)
	})
	if err == nil && outcome.Checkpoint == nil {
		err = r.Load(ctx, nil)
	}
	if err == nil && !s.ReadOnly {
		err = s.resumeAt(ctx, target, outcome.origin)
	}
	return outcome, err
}

// view returns the entry as it will be once this slot has opened. It writes nothing.
func (s *Slot) view(ctx context.Context) (*entry, error) {
	e, _, err := s.book.read(ctx)
	if err != nil {
		return nil, err
	}
	prefixes := []string{""}
	if e != nil {
		prefixes = nil
		for _, name := range s.group {
			if e.Operators[name] == nil {
				prefixes = append(prefixes, name+"/")
			}
		}
	}
	if len(prefixes) > 0 && s.surveyed == nil {
		var objects []checkpoint.Object
		for _, prefix := range prefixes {
			listed, err := s.job.List(ctx, prefix)
			if err != nil {
				return nil, err
			}
			objects = append(objects, listed...)
		}
		if s.surveyed, err = survey(ctx, s.job, sortOut(objects)); err != nil {
			return nil, err
		}
		return s.view(ctx) // the objects may be those of a slot that has entered itself meanwhile
	}
	return changed(e, func(e *entry) error {
		e.adopt(s.surveyed)
		s.enrol(e)
		return nil
	})
}

// restoreLatest starts again if a running job retires the checkpoint that is being read.
func (s *Slot) restoreLatest(ctx context.Context, loaded map[archive.Ref]*Checkpoint, use func(*Checkpoint) error) (outcome Outcome, target uint64, _ error) {
	if s.ReadOnly && s.Savepoint != nil { // whatever the job has done since
		err := s.restoreSavepoint(ctx, &outcome, use)
		return outcome, 0, err
	}
	e, err := s.view(ctx)
	for err == nil {
		outcome, target, err = s.restoreFrom(ctx, e, loaded, use)
		if len(s.damaged) == 0 {
			break
		}
		later, viewErr := s.view(ctx)
		if viewErr != nil || later.Operators[s.operator].has(s.damaged[0]) {
			break
		}
		e, err = later, nil
	}
	return outcome, target, err
}

// restoreFrom passes use the best checkpoint that is sound. The target is where the group stands.
func (s *Slot) restoreFrom(ctx context.Context, e *entry, loaded map[archive.Ref]*Checkpoint, use func(*Checkpoint) error) (outcome Outcome, target uint64, _ error) {
	s.damaged = nil
	ids, err := s.choose(e)
	if err == nil {
		err = s.checkOrigin(e, len(ids) > 0)
	}
	if err != nil {
		return outcome, 0, err
	}
	own := e.Operators[s.operator]
	for _, name := range s.group {
		outcome.NextID = max(outcome.NextID, e.Operators[name].Highest+1)
	}
	if len(ids) == 0 {
		if !s.StartOver {
			target = own.Head
		}
		if s.Savepoint != nil {
			err = s.restoreSavepoint(ctx, &outcome, use)
		}
		return outcome, target, err
	}
	if target = ids[0]; target < own.Head && s.RestoreID == 0 {
		outcome.Skipped = append(outcome.Skipped, fmt.Errorf("checkpoint %d: %w: it lacks parts of the operators %q", own.Head, ErrNoCheckpoint, s.peers))
	}
	for i, id := range ids {
		ref, kept := own.Kept.find(id)
		if !kept { // the operator is newer than the checkpoint
			return outcome, target, nil
		}
		var err error
		if loaded[ref] == nil {
			loaded[ref], err = s.load(ctx, s.Folder, ref)
		}
		if err == nil {
			err = use(loaded[ref])
		}
		if err == nil {
			outcome.Checkpoint = loaded[ref]
			return outcome, target, nil
		}
		// Anything but corruption may pass, and is no reason to go back in time.
		if err = fmt.Errorf("checkpoint %d: %w", id, err); !errors.Is(err, archive.ErrCorrupt) {
			return outcome, 0, err
		}
		s.damaged, outcome.Skipped = append(s.damaged, id), append(outcome.Skipped, err)
		switch {
		case s.RestoreID != 0:
			return outcome, 0, err
		case i+1 < len(ids) && (s.Slots > 1 || len(s.peers) > 0):
			// The other slots do not read this one's part, and may be running from this checkpoint by now.
			return outcome, 0, fmt.Errorf("%w; the job must go back as one, so start every slot with RestoreID %d, or with what LatestCheckpoint returns", err, ids[i+1])
		}
	}
	return outcome, 0, fmt.Errorf("no checkpoint can be restored; to start empty, set StartOver: %w", errors.Join(outcome.Skipped...))
}

// takeOver makes this the slot's writer.
func (s *Slot) takeOver(ctx context.Context) error {
	marks, err := s.marks(ctx)
	if err != nil {
		return err
	}
	s.claim = mark{epoch: 1, writer: s.book.writer}
	if len(marks) > 0 {
		s.claim.epoch = marks[len(marks)-1].epoch + 1
	}
	unblocked, err := s.completedByLeaving(ctx, marks)
	if err != nil {
		return err
	}
	enter := func() error {
		return s.enter(ctx, func(e *entry) {
			if own := e.Operators[s.operator]; unblocked == own.ref(unblocked.ID) && own.awaits(unblocked.ID) {
				s.completeGroup(e, unblocked.ID)
			}
			s.configure(e)
		})
	}
	if err = enter(); isFull(err) {
		// What the last writer left may be what fills the store.
		if err = s.clearUnfinished(ctx, marks); err == nil {
			err = enter()
		}
	}
	return err
}

// completedByLeaving returns the newest checkpoint that waits only for peers that have left the job.
func (s *Slot) completedByLeaving(ctx context.Context, marks []mark) (archive.Ref, error) {
	e := s.book.entry
	if e == nil || slices.ContainsFunc(s.group, func(name string) bool { return e.Operators[name] == nil }) {
		return archive.Ref{}, nil
	}
	own := e.Operators[s.operator]
	for _, m := range slices.Backward(marks) {
		if len(own.Peers) > len(s.peers) && m.attempt == own.Attempt && own.awaits(m.id) {
			if all, err := s.allIn(ctx, e, s.group, m.id); all || err != nil {
				return own.ref(m.id), err
			}
		}
	}
	return archive.Ref{}, nil
}

// resumeAt records a rollback, which a start from a savepoint is too: no slot that began elsewhere may
// go on. That waits until the state is loaded, so a try that fails abandons nothing.
func (s *Slot) resumeAt(ctx context.Context, target uint64, from origin) error {
	back := func(e *entry) {
		moves := false
		for _, name := range s.group {
			o := e.Operators[name]
			moves = moves || o.Head != target || o.Doubt != ""
			if (s.StartOver || from != origin{}) && o.Origin != from {
				o.Origin, moves = from, true
			}
		}
		if moves {
			e.rollBack(s.group, target)
		}
		own := e.Operators[s.operator]
		own.StartedOver = own.StartedOver || s.StartOver
	}
	if next, _ := changed(s.book.settled, func(e *entry) error { back(e); return nil }); next == s.book.settled {
		return nil
	}
	return s.enter(ctx, back)
}

// enter applies a change and joins the attempt that results. If that has had another writer of this
// slot, it starts the next.
func (s *Slot) enter(ctx context.Context, change func(*entry)) error {
	var taken uint64
	var interrupted *interruption
	lineage := rand.Text()
	for {
		e, err := s.book.update(ctx, func(e *entry) error {
			if e.Lineage == "" {
				e.Lineage = lineage
			}
			e.adopt(s.surveyed)
			s.enrol(e)
			change(e)
			if own := e.Operators[s.operator]; own.Attempt == taken {
				e.restart(s.group, interrupted)
			}
			return nil
		})
		if err != nil {
			return err
		}
		own := e.Operators[s.operator]
		marks, err := s.join(ctx, own.Attempt)
		if err != nil {
			return err
		}
		s.opened, s.lineage = own.Attempt, e.Lineage
		earlier := slices.DeleteFunc(marks, func(m mark) bool { return m.writer == s.claim.writer || m.attempt != own.Attempt })
		if len(earlier) == 0 {
			return nil
		}
		taken, s.before, interrupted = own.Attempt, own.Attempt, nil
		for _, m := range earlier {
			if !own.awaits(m.id) {
				continue
			}
			if _, err := s.Folder.Manifest(ctx, own.ref(m.id), s.Slot); err == nil {
				interrupted = &interruption{s.operator, s.Slot, m.id}
			} else if !unreadable(err) {
				return err
			}
		}
	}
}

// Seen returns what the local directory should remember now.
func (s *Slot) Seen() Witness {
	own := s.own()
	return Witness{Lineage: s.lineage, Stored: len(s.waiting) > 0 || own.Highest > 0, Complete: own.Highest}
}

// Head returns the id that a restore would take, as far as this slot has seen.
func (s *Slot) Head() uint64 { return s.own().Head }
