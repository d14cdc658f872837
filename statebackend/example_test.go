package statebackend_test

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"

	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// A task that stops halfway and starts again counts each word exactly once.
func Example() {
	ctx := context.Background()
	source := strings.Fields("to be or not to be")
	config := statebackend.Config{Job: "words", Checkpoints: checkpoint.NewMemory(checkpoint.Limits{})}

	task := func(stopAt int) error {
		store, err := statebackend.Open(ctx, config)
		if err != nil {
			return err
		}
		defer store.Close()
		counts, err := statebackend.NewValue(store, "counts", statebackend.String(), statebackend.Int())
		if err != nil {
			return err
		}
		start, _ := strconv.Atoi(string(store.Restored().Offset)) // 0 if nothing was restored
		for _, word := range source[start:stopAt] {
			if err := counts.Update(word, func(n int) int { return n + 1 }); err != nil {
				return err
			}
		}
		pending, err := store.Checkpoint(ctx, store.Restored().NextID, []byte(strconv.Itoa(stopAt)))
		if err != nil {
			return err
		}
		n, _, err := counts.Get("be") // processing need not wait for the checkpoint
		if err != nil {
			return err
		}
		fmt.Printf("words %d to %d: be = %d\n", start, stopAt, n)
		_, err = pending.Wait(ctx)
		return err
	}
	for _, stopAt := range []int{3, 6} {
		if err := task(stopAt); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// words 0 to 3: be = 1
	// words 3 to 6: be = 2
}

func ExampleNewMap() {
	store, err := statebackend.Open(context.Background(), statebackend.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	visits, err := statebackend.NewMap(store, "visits", statebackend.String(), statebackend.String(), statebackend.Int(), statebackend.TTL(time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	for _, visitor := range []string{"10.0.0.1", "10.0.0.2", "10.0.0.1"} {
		if err := visits.Update("/home", visitor, func(n int) int { return n + 1 }); err != nil {
			log.Fatal(err)
		}
	}
	for entry, err := range visits.Entries("/home") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(entry.Key, entry.Value)
	}
	// Unordered output:
	// 10.0.0.1 2
	// 10.0.0.2 1
}
