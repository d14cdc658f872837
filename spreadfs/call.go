package spreadfs

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

var errStalled = errors.New("the disk did not answer in time")

// forever is the patience of a call that has nowhere else to go, and whose failure would make
// Pebble end the process.
const forever time.Duration = 0

// each runs op on all directories at once. It waits up to patience for a first success, and from
// then on up to the store's timeout for the rest. A call that it gives up runs on, so the caller
// may use what an op wrote only if that op's error is nil.
func (s *FS) each(dirs []*dir, patience time.Duration, op func(i int, d *dir) error) []error {
	errs := make([]error, len(dirs))
	if len(dirs) == 1 && patience == forever {
		errs[0] = op(0, dirs[0])
		return errs
	}
	type result struct {
		i   int
		err error
	}
	results := make(chan result, len(dirs))
	settled := make([]atomic.Bool, len(dirs))
	for i, d := range dirs {
		go func() {
			err := op(i, d)
			if settled[i].Swap(true) {
				d.stuck.Add(-1)
				return
			}
			results <- result{i, err}
		}()
	}

	var expired <-chan time.Time
	if patience != forever {
		expired = time.After(patience)
	}
	for waiting, succeeded := len(dirs), false; waiting > 0; {
		select {
		case r := <-results:
			errs[r.i] = r.err
			waiting--
			if r.err == nil && !succeeded && waiting > 0 {
				succeeded, expired = true, time.After(s.timeout)
			}
		case <-expired:
			for i, d := range dirs {
				if !settled[i].Swap(true) {
					d.stuck.Add(1)
					errs[i] = fmt.Errorf("%s: %w", d.path, errStalled)
					s.blame(d, errs[i])
					waiting--
				}
			}
		}
	}
	return errs
}

// try runs op on each directory within the timeout, and returns those where it worked. It blames
// the others.
func (s *FS) try(dirs []*dir, op func(d *dir) error) ([]*dir, error) {
	errs := s.each(dirs, s.timeout, func(_ int, d *dir) error { return op(d) })
	for i, d := range dirs {
		s.blame(d, errs[i])
	}
	return survivors(dirs, errs), errors.Join(errs...)
}

// on is try for one directory.
func (s *FS) on(d *dir, op func() error) error {
	_, err := s.try([]*dir{d}, func(*dir) error { return op() })
	return err
}

// survivors returns the items whose error is nil.
func survivors[T any](items []T, errs []error) []T {
	var kept []T
	for i, item := range items {
		if errs[i] == nil {
			kept = append(kept, item)
		}
	}
	return kept
}

// without returns a copy of items that lacks the unwanted ones.
func without[T comparable](items []T, unwanted ...T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return slices.Contains(unwanted, item) })
}
