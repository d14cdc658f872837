package spreadfs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/lockfile"
)

// Open locks the directories and finds the store in them, or starts one. An ordinary Pebble store
// in the first directory is adopted. Disks may have changed their order or mount points since the
// last time. If files are missing, the error is a [*RestoreNeededError]. The context bounds only
// this call.
func Open(ctx context.Context, options Options) (*FS, error) {
	s, err := deadline.Call(ctx, func() (*FS, error) { return open(ctx, options) }, func(s *FS) { _ = s.Close() })
	if err != nil {
		return nil, fmt.Errorf("spreadfs: %w", err)
	}
	return s, nil
}

func open(ctx context.Context, options Options) (*FS, error) {
	o, err := options.checked()
	if err != nil {
		return nil, err
	}
	s := &FS{
		random: newTieBreaker(o.seed),
		base:   o.Base, log: o.Logger, copies: o.Copies, even: o.Even, timeout: o.Timeout, leased: o.leased,
		limiter:  rate.NewLimiter(rate.Limit(o.MoveRate), chunkSize),
		started:  time.Now(),
		tables:   map[string]*table{},
		drafts:   map[*draft]struct{}{},
		journals: map[*journal]struct{}{},
		races:    make(chan *race, idleRaces),
		repairs:  make(chan struct{}, 1),
	}
	var dirs []*dir
	for _, advice := range o.Dirs {
		dirs = append(dirs, newDir(advice))
	}
	s.dirs.Store(&dirs)
	s.homes.Store(new([]*dir))
	if err := s.load(ctx, o.Discard); err != nil {
		s.unlock()
		return nil, err
	}
	s.home = s.homeDirs()[0].path
	s.checkDirs()

	background, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.workers.Go(func() { s.measure(background) })
	s.workers.Go(func() { s.maintain(background) })
	s.workers.Go(func() { s.moveTables(background) })
	return s, nil
}

// survey is what a directory holds.
type survey struct {
	dir      *dir
	stamp    *stamp
	names    []string
	sizes    map[string]int64  // of the tables that are really here
	links    map[string]string // the targets of the others
	readOnly error
	taken    time.Time
}

func (v *survey) holdsStore() bool { return slices.ContainsFunc(v.names, isStoreFile) }

// hasMoreThan says whether v lists a file of the store that the other lacks.
func (v *survey) hasMoreThan(other *survey) bool {
	theirs := slices.Sorted(slices.Values(other.names))
	return slices.ContainsFunc(v.names, func(name string) bool {
		_, found := slices.BinarySearch(theirs, name)
		return !found && isStoreFile(name)
	})
}

func (v *survey) mutable() []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(v.names)), func(name string) bool { return kindOf(name) != mutable })
}

// survey locks a directory and reads it. With discard, a damaged stamp counts as none.
func (s *FS) survey(d *dir, discard bool) (*survey, error) {
	if err := os.Mkdir(d.path, 0o755); err == nil {
		if err := s.syncDir(&dir{path: filepath.Dir(d.path)}); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	v := &survey{dir: d, taken: time.Now(), sizes: map[string]int64{}, links: map[string]string{}}
	// This is Pebble's own lock, so it keeps stock Pebble out as well.
	d.release()
	lock, err := lockfile.Take(d.join(lockName), os.O_CREATE)
	if errors.Is(err, lockfile.ErrHeld) {
		return nil, fmt.Errorf("%s is in use; close the store that has it open: %w", d.path, err)
	}
	d.lock.Store(lock)
	v.readOnly = err
	if s.closed.Load() {
		d.release()
		return nil, fs.ErrClosed
	}

	if v.stamp, err = s.readStamp(d); err != nil && (!discard || errors.Is(err, errNewerStamp)) {
		return nil, err
	}
	if v.names, err = s.base.List(d.path); err != nil {
		return nil, err
	}
	for _, name := range v.names {
		if kindOf(name) != immutable {
			continue
		}
		if target, err := os.Readlink(d.join(name)); err == nil {
			v.links[name] = target
		} else if info, err := s.base.Stat(d.join(name)); err == nil {
			v.sizes[name] = info.Size()
		} else {
			return nil, err
		}
	}
	return v, nil
}

func (d *dir) release() {
	if lock := d.lock.Swap(nil); lock != nil {
		_ = lock.Close() // it was never written
	}
}

// load finds the newest state of the store, and brings all directories in line with it.
func (s *FS) load(ctx context.Context, discard bool) error {
	dirs := s.allDirs()
	found := make([]*survey, len(dirs))
	errs := s.each(dirs, s.timeout, func(i int, d *dir) (err error) {
		found[i], err = s.survey(d, discard)
		return err
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	var absent []string
	for i, err := range errs {
		if errors.Is(err, lockfile.ErrHeld) || errors.Is(err, errNewerStamp) {
			return err
		}
		if err != nil {
			absent = append(absent, dirs[i].path)
		} else {
			err = found[i].readOnly
		}
		s.blame(dirs[i], err)
	}
	surveys := survivors(found, errs)
	newest, err := s.identify(surveys, discard)
	if err != nil {
		return err
	}

	var homes []*survey
	switch {
	case newest == nil && errs[0] != nil && (s.copies == 1 || !s.leased), len(surveys) == 0:
		return fmt.Errorf("cannot use %s; is its disk mounted? %w", dirs[0].path, errs[0])
	case discard:
		if homes, err = s.discard(surveys); err != nil {
			return err
		}
	case newest == nil:
		homes = surveys[:1]
		homes[0].dir.token = rand.Text()
	default:
		homes = enrol(surveys, newest)
	}

	err = &RestoreNeededError{}
	for _, home := range homes {
		if err = s.resume(home, without(homes, home), surveys); err == nil {
			s.admit(surveys)
			s.arrangeHomes(dirs[0])
			return s.mendStamps()
		}
	}
	if lost := (*RestoreNeededError)(nil); errors.As(err, &lost) {
		lost.Dirs = slices.Compact(slices.Sorted(slices.Values(append(lost.Dirs, absent...))))
	}
	return err
}

// identify returns the newest stamp, if there is any. It refuses a mix of stores, since it would
// take the files of one for strays of the other.
func (s *FS) identify(surveys []*survey, discard bool) (*stamp, error) {
	var newest *stamp
	for _, v := range surveys {
		if v.stamp != nil && (newest == nil || v.stamp.Generation > newest.Generation) {
			newest = v.stamp
		}
	}
	s.store = rand.Text()
	if newest != nil {
		s.store, s.generation = newest.Store, newest.Generation
	}
	for _, v := range surveys {
		adopted := newest == nil && v.dir == s.allDirs()[0]
		if err := s.checkOwner(v); err != nil && !adopted && !discard {
			return nil, err
		}
	}
	return newest, nil
}

func (s *FS) checkOwner(v *survey) error {
	if v.stamp == nil && v.holdsStore() || v.stamp != nil && v.stamp.Store != s.store && !s.leased {
		return fmt.Errorf("%s belongs to another store than the other directories; give each store directories of its own", v.dir.path)
	}
	return nil
}

// enrol gives the members their tokens, and returns the homes that are up to date, best first.
func enrol(surveys []*survey, newest *stamp) []*survey {
	var homes []*survey
	for _, v := range surveys {
		if v.stamp == nil || !slices.Contains(newest.Members, v.stamp.Token) {
			continue
		}
		v.dir.token, v.dir.strays = v.stamp.Token, newest.Strays[v.stamp.Token]
		v.dir.member.Store(true)
		if v.stamp.Generation == newest.Generation && slices.Contains(newest.Homes, v.dir.token) {
			homes = append(homes, v)
		}
	}
	// The first home is the one that stock Pebble may have written to since.
	slices.SortFunc(homes, func(a, b *survey) int {
		return cmp.Compare(slices.Index(newest.Homes, a.dir.token), slices.Index(newest.Homes, b.dir.token))
	})
	// That would have added files. A home that only lacks some may have lost them, as to a fsck.
	if len(homes) == 2 && !homes[0].hasMoreThan(homes[1]) && homes[1].hasMoreThan(homes[0]) {
		slices.Reverse(homes)
	}
	return homes
}

// discard empties the directories and returns the new home. It first stamps them as having no home,
// so that a crash cannot leave part of a store that looks whole.
func (s *FS) discard(surveys []*survey) ([]*survey, error) {
	var dirs []*dir
	for _, v := range surveys {
		dirs = append(dirs, v.dir)
	}
	disown := s.nextStamp(nil)
	emptied, err := s.try(working(dirs), func(d *dir) error {
		err := disown(d)
		if isFull(err) {
			err = s.unlink(d.join(stampName))
		}
		if err != nil {
			return err
		}
		return s.sweep(d)
	})
	if len(emptied) == 0 {
		return nil, errors.Join(errors.New("no directory can be written; check the disks"), err)
	}
	home := surveys[slices.Index(dirs, emptied[0])]
	*home = survey{dir: home.dir}
	home.dir.token = rand.Text()
	return []*survey{home}, nil
}
