package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/mounttable"
)

const maxDisks = 256

// SetDisks replaces the list of disks, or changes nothing if the list is bad. The leases on a disk
// that is dropped are treated as on a missing one: their tasks run on, and nothing is deleted.
func (a *Allocator) SetDisks(ctx context.Context, disks []DiskConfig) error {
	a.admin.Lock()
	defer a.admin.Unlock()
	disks, err := checkDisks(ctx, disks, a.config.DiskTimeout)
	if err = cmp.Or(err, a.dataDirError(a.flush())); err == nil {
		a.configure(disks, nil)
	}
	return err
}

// configure starts and stops watchers, and returns the first outcome of each new one, by its path.
func (a *Allocator) configure(disks []DiskConfig, wasDisk func(path string) bool) map[string]<-chan error {
	outcomes := map[string]<-chan error{}
	a.state.step(func(node *core.Node, now time.Time) {
		added, dropped := node.Disks.Configure(disks, wasDisk, now)
		for _, m := range dropped {
			a.state.watchers[m].stop()
			delete(a.state.watchers, m)
		}
		for _, m := range added {
			ctx, stop := context.WithCancel(a.background)
			w := &watcher{
				mount: m, config: a.config, log: a.log, state: a.state, io: a.io, flush: a.flush, sandbox: a.sandbox,
				probeNow: newBell(), trashNow: newBell(), stop: stop,
				claim: claim{own: diskdir.Claim{Daemon: a.daemon, Process: a.process, Interval: a.config.ProbeInterval}},
			}
			settled := make(chan error, 1)
			a.state.watchers[m], outcomes[m.Path()] = w, settled
			a.workers.Go(func() { w.watch(ctx, settled) })
			go w.emptyTrash(ctx)
		}
	})
	return outcomes
}

// checkDisks makes the paths absolute, and refuses directories that are repeated or nested.
func checkDisks(ctx context.Context, disks []DiskConfig, timeout time.Duration) ([]DiskConfig, error) {
	if len(disks) > maxDisks {
		return nil, fmt.Errorf("%d directories are given; the limit is %d", len(disks), maxDisks)
	}
	disks = slices.Clone(disks)
	for i := range disks {
		if disks[i].Path == "" {
			return nil, errors.New("a directory's path is empty")
		}
		path, err := filepath.Abs(disks[i].Path)
		if err = errors.Join(err, core.CheckLabels(disks[i].Labels)); err != nil {
			return nil, fmt.Errorf("directory %s: %w", disks[i].Path, err)
		}
		disks[i].Path = path
	}

	places := forEachDisk(ctx, disks, min(timeout, time.Second), locate)
	for i := range places {
		places[i].real = cmp.Or(places[i].real, disks[i].Path) // a disk that hangs is compared by its path alone
	}
	for i, p := range places {
		if p.info != nil && !p.info.IsDir() {
			return nil, fmt.Errorf("directory %s is a file", disks[i].Path)
		}
		for j, q := range places {
			switch {
			case i > j && (p.real == q.real || (p.info != nil && q.info != nil && os.SameFile(p.info, q.info))):
				return nil, fmt.Errorf("directories %s and %s are the same; give it once", disks[j].Path, disks[i].Path)
			case p.real != q.real && mounttable.Within(p.real, q.real):
				return nil, fmt.Errorf("directory %s lies inside %s; they must not be nested", disks[i].Path, disks[j].Path)
			}
		}
	}
	return disks, nil
}

type place struct {
	real string
	info os.FileInfo // nil if it does not exist yet
}

// locate follows links as far as the path exists.
func locate(path string) place {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		info, _ := os.Stat(real)
		return place{real, info}
	}
	if parent := filepath.Dir(path); parent != path {
		return place{real: filepath.Join(locate(parent).real, filepath.Base(path))}
	}
	return place{real: path}
}
