package stall

import (
	"errors"
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

type slowReader time.Duration

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(s))
	return len(p), nil
}

func TestOnlyTheServerIsTimed(t *testing.T) {
	const quick, slow = Timeout / 2, 2 * Timeout
	upload := func(w *Watch, r io.Reader) io.Reader { return w.Upload(r) }
	download := func(w *Watch, r io.Reader) io.Reader { return w.Download(io.NopCloser(r)) }
	for name, c := range map[string]struct {
		wrap          func(*Watch, io.Reader) io.Reader
		read, between time.Duration
		stalled       bool
	}{
		"slow source":          {upload, slow, quick, false},
		"server takes nothing": {upload, quick, slow, true},
		"slow consumer":        {download, quick, slow, false},
		"server sends nothing": {download, slow, quick, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, watch := Start(t.Context())
			defer watch.Close()
			r := c.wrap(watch, slowReader(c.read))
			for range 5 {
				_, _ = r.Read(nil)
				time.Sleep(c.between)
			}
			if cause := Reason(ctx); errors.Is(cause, os.ErrDeadlineExceeded) != c.stalled {
				t.Errorf("%s: the context ended with %v", name, cause)
			}
		})
	}
}
