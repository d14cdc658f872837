package ledger

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// holdTime is how long a hold outlives a program that is killed.
const holdTime = 5 * time.Minute

// A hold asks a running job to keep a checkpoint while it is copied. It is an empty object beside the
// ledger, so the job sees it in listings that it makes anyway, and needs no right to read it.
//
// Nothing rests on it but progress. A copy is checked against its checksums, so a hold that comes too
// late, cannot be stored or meets a wrong clock can only make that fail.
type hold struct {
	id     uint64
	until  int64 // in Unix seconds
	holder string
}

func (h hold) object() string { return fmt.Sprintf("hold.%d.%d.%s", h.id, h.until, h.holder) }

func (h hold) expired() bool { return time.Now().Unix() > h.until }

func parseHold(object string) (h hold, ok bool) {
	_, err := fmt.Sscanf(strings.ReplaceAll(object, ".", " "), "hold %d %d %s", &h.id, &h.until, &h.holder)
	return h, err == nil && object == h.object()
}

// held returns the ids that the latest listing showed holds on.
func (b *book) held() (ids []uint64) {
	for _, h := range b.holds {
		if !h.expired() {
			ids = append(ids, h.id)
		}
	}
	return ids
}

// hold holds a checkpoint until release is called.
func (b *book) hold(ctx context.Context, id uint64) (release func()) {
	put := func() hold {
		h := hold{id, time.Now().Add(holdTime).Unix(), b.writer}
		_, _ = b.folder.Put(ctx, archive.File{Object: h.object()}, strings.NewReader(""))
		return h
	}
	drop := func(h hold) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
		defer cancel()
		_ = b.folder.Delete(ctx, h.object()) // or else the job does, once it has expired
	}
	current, stop := put(), make(chan struct{})
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for {
			select {
			case <-stop:
				drop(current)
				return
			case <-time.After(holdTime / 5):
				old := current
				current = put()
				drop(old)
			}
		}
	})
	return func() {
		close(stop)
		renewer.Wait()
	}
}
