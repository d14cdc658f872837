package statebackend_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

// This file has the history's steps on whole checkpoints, savepoints and dumps.

type savepoint struct {
	name  string
	id    uint64
	model model
}

// cutOff leaves a checkpoint without its last slot's part. It returns the others, which must never count.
func (h *history) cutOff() (parts []*sb.Pending) {
	for _, s := range h.slots[:h.rand.IntN(len(h.slots))] {
		parts = append(parts, stored(s.store, h.nextID))
	}
	return parts
}

// savepoint saves a checkpoint while the next, which retires an older one, is being stored.
func (h *history) savepoint() {
	h.checkpoint()
	check(h.pending[len(h.pending)-1].WaitComplete(h.t.Context()))
	sp := savepoint{fmt.Sprint("at-", h.now), h.nextID - 1, maps.Clone(h.model)}
	h.checkpoint()
	config := sb.Config{Job: h.job(), Checkpoints: h.store, Engine: pebbleEngine(), Dir: h.root, Budget: sb.NewBudget(12 << 20)}
	saver := config
	if h.rand.IntN(2) == 0 {
		saver.Engine = nil
	}
	check(sb.CreateSavepoint(h.t.Context(), saver, sp.name, sp.id))
	h.savepoints = append(h.savepoints, sp)
	if config.RestoreID = sp.id; h.rand.IntN(2) == 0 {
		config.Savepoint, config.RestoreID = sp.name, 0
	}
	h.compare(func(found func(cell, ...string)) { h.findInDump(config, found) })
}

// moveToSavepoint has the next start be that of a new job.
func (h *history) moveToSavepoint() {
	sp := h.savepoints[h.rand.IntN(len(h.savepoints))]
	h.origin, h.born, h.kept, h.saved = sp.name, h.starts, nil, map[uint64]model{sp.id: sp.model}
}

func (h *history) job() string { return fmt.Sprint("job-", h.born) }

func (h *history) keptIDs() (ids []uint64) {
	for _, c := range must(sb.ListCheckpoints(h.t.Context(), h.store)) {
		if c.Job == h.job() && c.Complete && !c.Abandoned {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// dumpedText is a string or bytes in a dump.
type dumpedText string

func (d *dumpedText) UnmarshalJSON(data []byte) error {
	var wrapped struct{ Base64 []byte }
	if json.Unmarshal(data, &wrapped) == nil {
		*d = dumpedText(wrapped.Base64)
		return nil
	}
	return json.Unmarshal(data, (*string)(d))
}

func decoded[T any](data json.RawMessage) (v T) {
	check(json.Unmarshal(data, &v))
	return v
}

func (h *history) findInDump(config sb.Config, found func(cell, ...string)) {
	var out strings.Builder
	check(sb.DumpCheckpoint(h.t.Context(), config, &out))
	for text := range strings.Lines(out.String()) {
		line := decoded[struct {
			State       string
			Key         json.RawMessage
			MapKey      json.RawMessage `json:"map_key"`
			At, Written time.Time
			Value       dumpedText
		}]([]byte(text))
		kind, expires := strings.CutSuffix(strings.TrimSuffix(line.State, "false"), "true")
		c := cell{kind: kind, expires: expires}
		switch kind {
		case "map":
			c.mapKey = string(decoded[dumpedText](line.MapKey))
		case "rank":
			c.mapKey = strconv.Itoa(decoded[int](line.MapKey))
		case "timer":
			c = c.with(numberOf(line.At))
		case "window":
			pair := decoded[[2]json.RawMessage](line.Key)
			line.Key, c = pair[0], c.with(numberOf(decoded[time.Time](pair[1])))
		}
		if c.key = string(decoded[dumpedText](line.Key)); !expires || h.now < line.Written.Unix()+historyTTL {
			found(c, string(line.Value))
		}
	}
}
