package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"strings"

	"github.com/allocd/allocd/statebackend/checkpoint"
)

func ExampleNewCoordinator() {
	// In the coordinator's process:
	memory := checkpoint.NewMemory(checkpoint.Limits{PerCheckpoint: 1 << 10})
	server := httptest.NewServer(checkpoint.NewCoordinator(memory))
	defer server.Close()

	// In each task:
	store, err := checkpoint.NewRemote(checkpoint.RemoteConfig{Addr: server.URL})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	err = store.Put(context.Background(), "job/chk-1/slot-0", strings.NewReader(strings.Repeat("state", 1000)))
	if limit, ok := errors.AsType[*checkpoint.LimitError](err); ok {
		fmt.Println(limit.Checkpoint, "is over", limit.Limit, "bytes")
	}
	// Output: job/chk-1 is over 1024 bytes
}
