package allocator

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/allocd/allocd/internal/diskdir"
)

// Without the journal, a lease is rebuilt from the record beside its directories. That record must not
// offer a stale copy as current, nor have the owner wait for a disk that was emptied and taken away.

// retired returns the disks that a lease's holder has emptied, and that have left the configuration.
func (a *Allocator) retired(l *lease) []string {
	return slices.DeleteFunc(slices.Clone(l.Vacated), func(id string) bool { return id == l.Disks[0] || a.disks[id].mount != nil })
}

func (a *Allocator) needsRewrite(l *lease) bool {
	if l.Ended != "" || (l.Stale && l.staleOnDisk) || (!l.Stale && len(a.retired(l)) == 0) {
		return false
	}
	_, reachable := a.present(l)
	return reachable
}

// rewrite brings the records beside a lease's directories up to date.
func (a *Allocator) rewrite(l *lease) error {
	a.mu.Lock()
	sites, _ := a.present(l)
	record, retired := l.onDisk(), a.retired(l)
	record.Disks = without(record.Disks, retired...)
	a.mu.Unlock()

	err := errors.Join(a.onEach(sites, func(_ int, dir *diskdir.Dir) error {
		// A folder that is gone misleads nobody.
		if err := dir.WriteRecord(record.Name, record); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})...)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	l.staleOnDisk = record.Stale && len(sites) > 0
	if retired = slices.DeleteFunc(retired, func(id string) bool { return !slices.Contains(a.retired(l), id) }); len(retired) > 0 {
		l.Disks, l.Vacated = without(l.Disks, retired...), without(l.Vacated, retired...)
		a.save(l)
	}
	return nil
}
