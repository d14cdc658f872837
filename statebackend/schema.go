package statebackend

import (
	"fmt"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// schema is what a Pebble store without checkpoints knows of itself, under the unused state id 0.
type schema struct {
	Slot   int             `json:"slot"`
	Slots  int             `json:"slots"`
	States []archive.State `json:"states"`
}

const schemaKey = "\x00\x00schema"

func (s *Store) saveSchema() error {
	if !s.isOnlyCopy() {
		return nil
	}
	data, err := archive.Seal(schema{s.config.Slot, s.config.Slots, s.describeStates()})
	if err != nil {
		return err
	}
	return s.db.Set([]byte(schemaKey), data)
}

func (s *Store) loadSchema() error {
	data, ok, err := s.db.Get([]byte(schemaKey))
	if !ok {
		return err
	}
	var saved schema
	if err := archive.Unseal(data, &saved); err != nil {
		return fmt.Errorf("the list of states in %s: %w", s.config.Dir, err)
	}
	if saved.Slot != s.config.Slot || saved.Slots != s.config.Slots {
		return fmt.Errorf("%s holds slot %d of %d, not slot %d of %d; only a checkpoint can be rescaled",
			s.config.Dir, saved.Slot, saved.Slots, s.config.Slot, s.config.Slots)
	}
	s.adopt(saved.States)
	return nil
}
