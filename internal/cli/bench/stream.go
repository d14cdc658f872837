package bench

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/statebackend"
)

// queueLength is how many events may wait for one slot before the source stops for all.
const queueLength = 128

type event struct {
	key  int
	read bool
	made time.Time
	// checkpoint, unless 0, makes it no event but the id of a checkpoint that every slot takes at this point.
	checkpoint uint64
}

// stream is the flow of events from the source to the slots.
type stream struct {
	done    atomic.Int64
	parts   atomic.Int64 // of checkpoints, once they are stored
	storing sync.WaitGroup
	latency atomic.Pointer[histogram] // replaced when the warm-up ends
}

// flow feeds the stores until ctx ends, and then waits for their checkpoints, which end with the job.
func (st *stream) flow(ctx, jobCtx context.Context, j *job) {
	defer st.storing.Wait()
	queues := make([]chan event, len(j.stores))
	for slot := range queues {
		queues[slot] = make(chan event, queueLength)
	}
	go source(ctx, j.config, queues)
	_ = j.eachStore(ctx, func(s *store) error { // which hands an error to the job
		next := func(ctx context.Context) (event, error) {
			select {
			case e := <-queues[s.slot]:
				return e, nil
			case <-ctx.Done():
				return event{}, ctx.Err()
			}
		}
		for e, err := range statebackend.LookAhead(ctx, s.state, j.config.Ahead, next, s.announce) {
			if err == nil {
				err = st.handle(jobCtx, j, s, e)
			}
			if err != nil && ctx.Err() == nil {
				return err
			}
		}
		return nil
	})
}

func (st *stream) handle(ctx context.Context, j *job, s *store, e event) error {
	if e.checkpoint == 0 {
		err := s.count(e.key, e.read)
		st.latency.Load().add(time.Since(e.made))
		st.done.Add(1)
		return err
	}
	pending, err := s.state.Checkpoint(ctx, e.checkpoint, nil)
	if err != nil {
		return err
	}
	st.storing.Go(func() {
		if _, err := pending.Wait(ctx); err == nil {
			st.parts.Add(1)
		} else {
			j.failSlot(s, err)
		}
	})
	return nil
}

func source(ctx context.Context, c Config, queues []chan event) {
	random := rand.New(rand.NewPCG(uint64(c.Seed), 1))
	pick := slotPicker(c.Keys, c.Slots)
	send := func(queue chan event, e event) {
		select {
		case queue <- e:
		case <-ctx.Done():
		}
	}
	checkpoints, due := uint64(0), time.Now()
	for ctx.Err() == nil {
		if c.CheckpointEvery > 0 && time.Now().After(due) {
			checkpoints, due = checkpoints+1, time.Now().Add(c.CheckpointEvery)
			for _, queue := range queues {
				send(queue, event{checkpoint: checkpoints})
			}
		}
		e := event{key: random.IntN(c.keysPerSlot()), read: random.IntN(100) < c.ReadPercent, made: time.Now()}
		send(queues[pick(random.Float64())], e)
	}
}

// slotPicker maps a number in [0, 1) to a slot.
func slotPicker(keys string, slots int) func(float64) int {
	bounds, total := make([]float64, slots), 0.0
	for slot := range bounds {
		if keys == Zipf {
			total += 1 / float64(slot+1)
		} else {
			total++
		}
		bounds[slot] = total
	}
	return func(x float64) int {
		slot, _ := slices.BinarySearch(bounds, x*total)
		return slot
	}
}
