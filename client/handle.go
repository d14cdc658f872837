package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// Handle is a held lease. It is safe for concurrent use.
type Handle struct {
	client  *Client
	lost    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
	end     sync.Once
	endErr  error

	mu     sync.Mutex
	lease  Lease
	locks  map[string]*os.File
	err    error
	advise func(Lease)
	report func() []DirIO
	// lastReport waits for the next heartbeat once report is nil.
	lastReport []DirIO
	// restorable is what SetRestorable was last told, or nil.
	restorable *bool
}

// heartbeatBody is what a heartbeat tells the daemon.
type heartbeatBody struct {
	Dirs       []DirIO `json:"dirs,omitempty"`
	Restorable *bool   `json:"restorable,omitempty"`
}

// Lease returns the lease as of the latest heartbeat.
func (h *Handle) Lease() Lease {
	h.mu.Lock()
	defer h.mu.Unlock()
	lease := h.lease
	lease.Dirs = slices.Clone(lease.Dirs)
	return lease
}

// Path is the lease's directory; for a spread or mirrored lease, its home, which moves off a drained disk.
func (h *Handle) Path() string { return h.Lease().Path }

// Lost is closed when the daemon says that the lease is no longer this holder's. Stop using the
// directory and call Release, which lets the next holder in. An unreachable daemon is no loss.
func (h *Handle) Lost() <-chan struct{} { return h.lost }

// Err is nil until the lease is lost. Then it wraps ErrLost and says why.
func (h *Handle) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

// OnAdvice has f called with the answer to each heartbeat, in place of any earlier function.
// It must return promptly, and must not end the lease.
func (h *Handle) OnAdvice(f func(Lease)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.advise = f
}

// ReportIO has each heartbeat carry what f returns, so that the daemon can show hot slots and plan
// the job's next start. It must return promptly. Nil ends the reports, after a last one that is taken now.
func (h *Handle) ReportIO(f func() []DirIO) {
	var last []DirIO
	if f == nil {
		last = h.pendingReport().Dirs
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.report, h.lastReport = f, last
}

// SetRestorable changes what the request said of whether the contents can be rebuilt. If the daemon
// cannot be told now, the error says so, and later heartbeats go on trying.
func (h *Handle) SetRestorable(ctx context.Context, restorable bool) error {
	h.mu.Lock()
	unchanged := h.lease.Restorable == restorable && h.restorable == nil
	h.restorable = &restorable
	h.mu.Unlock()
	if unchanged {
		return nil
	}
	if err := h.client.call(ctx, http.MethodPost, h.route("/heartbeat"), heartbeatBody{Restorable: &restorable}, nil); err != nil {
		return asLoss(err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lease.Restorable = restorable
	return nil
}

// LockFiles returns the open locks, for exec.Cmd.ExtraFiles. A child that inherits them keeps the
// directory safe even if this process dies. Do not close them.
func (h *Handle) LockFiles() []*os.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	var files []*os.File
	for _, path := range slices.Sorted(maps.Keys(h.locks)) {
		files = append(files, h.locks[path])
	}
	return files
}

// Release ends the lease, and the daemon removes its directory. If the lease was lost, Release only
// lets go of the lock and returns Err. Only the first call of Release or Keep has an effect.
func (h *Handle) Release(ctx context.Context) error { return h.finish(ctx, false) }

// Keep ends this holder's use of the lease, but leaves the directory for the owner's next request.
// If it is restorable, the daemon removes it after the grace period.
func (h *Handle) Keep(ctx context.Context) error { return h.finish(ctx, true) }

func (h *Handle) finish(ctx context.Context, keep bool) error {
	h.end.Do(func() {
		h.stop()
		<-h.stopped
		defer h.unlock()
		if h.endErr = h.Err(); h.endErr != nil {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, h.client.timeout)
		defer cancel()
		if report := h.pendingReport(); report.Dirs != nil || report.Restorable != nil {
			// A short run may have had no heartbeat since it began to report. This one is a courtesy.
			last, cancel := context.WithTimeout(ctx, time.Second)
			_ = h.client.rest.Do(last, http.MethodPost, h.route("/heartbeat"), report, nil)
			cancel()
		}
		err := h.client.call(ctx, http.MethodDelete, fmt.Sprintf("%s&keep=%t", h.route(""), keep), nil, nil)
		// A release whose first answer went missing finds no lease on its second try.
		if keep || !refusedWith(err, "lease_not_found") {
			h.endErr = asLoss(err)
		}
	})
	return h.endErr
}

func (h *Handle) keepAlive(ctx context.Context) {
	defer close(h.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(time.Duration(h.Lease().HeartbeatMS)*time.Millisecond, 10*time.Millisecond)):
		}
		// After any other error the lock still guards the directory, and the next heartbeat tries again.
		if err := h.heartbeat(ctx); errors.Is(err, ErrLost) {
			h.mu.Lock()
			h.err = err
			h.mu.Unlock()
			close(h.lost)
			return
		}
	}
}

func (h *Handle) heartbeat(ctx context.Context) error {
	var lease Lease
	if err := h.client.call(ctx, http.MethodPost, h.route("/heartbeat"), h.pendingReport(), &lease); err != nil {
		return asLoss(err)
	}
	// Directories come and go with their disks. A lock that fails now is tried again next time.
	_ = h.lock(ctx, lease)
	var current []string
	for _, dir := range lease.Dirs {
		current = append(current, dir.LockPath, dir.Path)
	}
	if slices.ContainsFunc(current, func(path string) bool { return h.lockAt(path) != nil }) {
		h.unlock(current...)
	}

	h.mu.Lock()
	lease.Fresh = h.lease.Fresh // it describes the moment of Acquire
	h.lease = lease
	advise := h.advise
	h.mu.Unlock()
	if advise != nil {
		advise(h.Lease())
	}
	return nil
}

func (h *Handle) pendingReport() (body heartbeatBody) {
	h.mu.Lock()
	report := h.report
	body.Dirs, h.lastReport = h.lastReport, nil
	if h.restorable != nil && *h.restorable != h.lease.Restorable {
		body.Restorable = h.restorable
	}
	h.mu.Unlock()
	if report != nil {
		body.Dirs = report()
	}
	return body
}

func (h *Handle) route(action string) string {
	lease := h.Lease()
	return fmt.Sprintf("/v1/leases/%s%s?epoch=%d", lease.ID, action, lease.Epoch)
}

func asLoss(err error) error {
	if refusedWith(err, "stale_epoch") || refusedWith(err, "lease_not_found") {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return err
}
