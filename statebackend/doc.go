// Package statebackend keeps the keyed state of a stream job: typed values, lists, maps and timers,
// with checkpoints that restore into any number of slots.
//
//	store, err := statebackend.Open(ctx, statebackend.Config{Checkpoints: checkpoint.NewDir("checkpoints")})
//	defer store.Close()
//	counts, err := statebackend.NewValue(store, "counts", statebackend.String(), statebackend.Int64())
//	err = counts.Update("word", func(n int64) int64 { return n + 1 })
//
// State lives on the Go heap unless [Config.Engine] comes from package pebblestate. Checkpoints go
// to any store of package checkpoint. The calls behave alike in every combination.
//
// A task does this, in order:
//
//  1. Call [Open], which restores the newest complete checkpoint.
//  2. Open its states with [NewValue], [NewList], [NewMap] and [NewTimers].
//  3. Move its source to the offset in [Store.Restored].
//  4. Process the events whose keys [SlotOf] gives to its slot, through [LookAhead] if reads are slow.
//  5. Now and then, between two events, call [Store.Checkpoint] with the source's offset.
//     [Pending.WaitComplete] says when the whole job has taken it.
//  6. Call [Store.Close], and then end its lease if it has one.
//
// A restore is exact, or it is an error: docs/checkpoints.md has the promises.
//
// A store and its states belong to one goroutine at a time. [Store.Stats], [Store.Restored],
// [Pending] and [Budget] are safe from any. Values are copied on the way in and out, so changing a
// slice or map in place changes no state and no checkpoint. An iteration sees the state as it was
// when the loop began, and its body may write.
package statebackend
