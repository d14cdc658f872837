package pebblestate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Pebble retries a failed flush or compaction at once and for ever. Here it waits between tries, and
// the store fails if that many in a row do. With the pauses of spreadfs, that takes about a minute.
const (
	retryPause = 100 * time.Millisecond
	maxRetries = 30
)

// stallTimeout fails a store whose disk hangs without an error. It allows for a long compaction.
const stallTimeout = 5 * time.Minute

// health turns what Pebble would exit or spin for into an error. A store that has failed stays so.
type health struct {
	log     *slog.Logger
	cause   atomic.Pointer[error]
	retries atomic.Int32

	// sound ends with the first failure. running ends when one of Pebble's goroutines is gone, after
	// which its Close may never return.
	sound, running context.Context
	fail, halt     context.CancelFunc
}

func newHealth(log *slog.Logger) *health {
	h := &health{log: log}
	h.sound, h.fail = context.WithCancel(context.Background())
	h.running, h.halt = context.WithCancel(context.Background())
	return h
}

func (h *health) err() error {
	if cause := h.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// check fails the store if err is not nil, and returns the first cause.
func (h *health) check(err error) error {
	if err == nil {
		return nil
	}
	cause := fmt.Errorf("%w: %w; check the disk, then close the store and open it again", engine.ErrFailed, err)
	if h.cause.CompareAndSwap(nil, &cause) {
		h.fail()
	}
	return h.err()
}

// guard runs a call that waits on Pebble's files or locks, and stops waiting if the store fails.
func (h *health) guard(ctx context.Context, call func() error) error {
	waiting, cancel := context.WithTimeout(h.sound, stallTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	_, err := deadline.Call(waiting, func() (any, error) { return nil, h.check(call()) }, nil)
	switch {
	case err == nil || h.err() != nil:
		return h.err()
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return h.check(fmt.Errorf("the disk has held up a write for %v", stallTimeout))
}

func (h *health) Infof(string, ...any) {}

func (h *health) Errorf(format string, args ...any) {
	h.log.Error(oneLine(fmt.Sprintf(noStacks(format), args...)))
}

// Pebble's errors carry stacks, which %+v prints. So does a logger that is given the error itself.
func noStacks(format string) string { return strings.ReplaceAll(format, "%+v", "%v") }
func oneLine(text string) string    { return strings.ReplaceAll(text, "\n", "; ") }

// Fatalf must not return. Ending only the goroutine runs its deferred unlocks.
func (h *health) Fatalf(format string, args ...any) {
	h.log.Error("Pebble has stopped", "error", oneLine(h.check(fmt.Errorf(noStacks(format), args...)).Error()))
	h.halt()
	runtime.Goexit()
}

func (h *health) listener() *pebble.EventListener {
	progress := func(err error) {
		if err == nil {
			h.retries.Store(0)
		}
	}
	return &pebble.EventListener{
		DataCorruption: func(info pebble.DataCorruptionInfo) { _ = h.check(fmt.Errorf("%s: %w", info.Path, info.Details)) },
		FlushEnd:       func(info pebble.FlushInfo) { progress(info.Err) },
		CompactionEnd:  func(info pebble.CompactionInfo) { progress(info.Err) },
		BackgroundError: func(err error) {
			if errors.Is(err, pebble.ErrCancelledCompaction) {
				return
			}
			switch h.retries.Add(1) {
			case 1:
				h.log.Warn("Pebble cannot flush or compact, and will try again", "error", oneLine(err.Error()))
			case maxRetries:
				_ = h.check(err)
			}
			time.Sleep(retryPause)
		},
	}
}
