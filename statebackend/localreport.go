package statebackend

import (
	"slices"
	"sync"

	"github.com/allocd/allocd/client"
)

// heapHome is where on its lease a heap store keeps its copies, and what it tells the daemon of them.
// They only spare a download, so it leaves a draining disk by writing the next one elsewhere.
type heapHome struct {
	lease *client.Handle
	// fixed is set if the lease has other files that must not be left behind.
	fixed bool

	mu sync.Mutex
	// These are by the id of a directory: the IO so far with the size of the latest copy, and the copies that are open.
	counts map[string]client.DirIO
	open   map[string]int
}

func newHeapHome(lease *client.Handle, fixed bool) *heapHome {
	h := &heapHome{lease: lease, fixed: fixed, counts: map[string]client.DirIO{}, open: map[string]int{}}
	lease.ReportIO(h.report)
	return h
}

func staying(dir client.Dir) bool { return dir.State == "healthy" || dir.State == "cordoned" }

func (h *heapHome) among(dirs []client.Dir) client.Dir {
	if i := slices.IndexFunc(dirs, staying); i > 0 && dirs[0].State == "draining" && !h.fixed {
		return dirs[i]
	}
	return dirs[0]
}

// count changes the figures of a directory. It does nothing for a store that has no lease.
func (h *heapHome) count(dir string, opened int, change func(*client.DirIO)) {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	counts := h.counts[dir]
	change(&counts)
	h.counts[dir], h.open[dir] = counts, h.open[dir]+opened
}

func (h *heapHome) report() (report []client.DirIO) {
	dirs := h.lease.Lease().Dirs
	home := h.among(dirs).Disk
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, dir := range dirs {
		counts := h.counts[dir.Disk]
		counts.Disk, counts.Home = dir.Disk, dir.Disk == home && !h.fixed
		switch {
		case dir.Disk == home || h.open[dir.Disk] > 0:
			counts.StoredBytes = max(counts.StoredBytes, 1) // 0 would let the disk go
		case h.fixed:
			continue
		default:
			counts.StoredBytes = 0
		}
		report = append(report, counts)
	}
	return report
}
