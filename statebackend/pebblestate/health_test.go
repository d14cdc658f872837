package pebblestate

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

func TestACallThatHangsFailsTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hung := newHealth(nil), make(chan struct{})
		defer close(hung)
		err := h.guard(t.Context(), func() error {
			<-hung
			return nil
		})
		if !errors.Is(err, engine.ErrFailed) || h.err() == nil {
			t.Fatalf("got %v, and the store's error is %v", err, h.err())
		}
	})
}
