package statebackend

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// KeyGroups is the number of groups that keys fall into, and so the most slots that an operator
// can have. A key's group is the XXH64 of its encoding modulo KeyGroups, or for a Pair that of its
// First, and group g belongs to slot g*slots/KeyGroups.
const KeyGroups = archive.MaxSlots

// SlotOf returns the slot, of so many, that holds a key. The source must send each event there.
func SlotOf[K comparable](codec Codec[K], key K, slots int) (int, error) {
	if slots < 1 || slots > KeyGroups {
		return 0, fmt.Errorf("%d slots: want 1 to %d", slots, KeyGroups)
	}
	route := codec.route
	if route == nil {
		route = codec.Append
	}
	encoded, err := route(nil, key)
	return slotOfGroup(groupOf(encoded), slots), err
}

func groupOf(encodedKey []byte) int { return int(xxhash.Sum64(encodedKey) % KeyGroups) }

func slotOfGroup(group, slots int) int { return group * slots / KeyGroups }

// groupRange is the key groups from first up to, but without, end.
type groupRange struct{ first, end int }

func groupsOf(slot, slots int) groupRange {
	start := func(slot int) int { return (slot*KeyGroups + slots - 1) / slots }
	return groupRange{start(slot), start(slot + 1)}
}

func (r groupRange) has(group int) bool { return group >= r.first && group < r.end }

// hasRecord reports whether one of a state's records is in the range.
func (r groupRange) hasRecord(st *archive.State, key []byte) (bool, error) {
	group, ok := st.GroupOf(key)
	if !ok {
		return false, fmt.Errorf("%w: a record's key is cut short", ErrCorrupt)
	}
	return r.has(group), nil
}

// shared returns how many groups both ranges have.
func (r groupRange) shared(o groupRange) int { return max(min(r.end, o.end)-max(r.first, o.first), 0) }

// headerSize is the length of a record key's state id and key group.
const idSize, headerSize = 2, 4

func appendHeader(dst []byte, id uint16, group int) []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(dst, id), uint16(group))
}

func idOfRecord(key []byte) uint16 { return binary.BigEndian.Uint16(key) }

// spanOfState has all of a state's records: no key group or time begins with so many bytes of 0xff.
func spanOfState(id uint16) engine.Span {
	prefix := binary.BigEndian.AppendUint16(nil, id)
	return engine.Span{Lower: prefix, Upper: slices.Concat(prefix, bytes.Repeat([]byte{0xff}, timeSize))}
}

// keyCoder builds the record keys of one state. A record's key is the same in Pebble and in a
// portable checkpoint: the state's id and the key's group in two bytes each, the key after its
// length, and for a map the map key. The length keeps ("a", "bc") apart from ("ab", "c").
type keyCoder[K comparable] struct {
	store        *Store
	id           uint16
	codec        Codec[K]
	key, scratch []byte
	group        int    // of the latest key
	encoded      uint64 // counts the keys, so a caller can tell that its record is still good
}

// fork returns a coder for another goroutine.
func (c *keyCoder[K]) fork() *keyCoder[K] {
	return &keyCoder[K]{store: c.store, id: c.id, codec: c.codec}
}

// encode returns the record key, which is good until the next call.
func (c *keyCoder[K]) encode(key K) (_ []byte, err error) {
	c.encoded++
	c.scratch, err = c.codec.Append(c.scratch[:0], key)
	routed := c.scratch
	if c.codec.route != nil && err == nil {
		c.key, err = c.codec.route(c.key[:0], key)
		routed = c.key
	}
	if err != nil {
		return nil, fmt.Errorf("encode the key: %w", err)
	}
	c.group = groupOf(routed)
	c.key = archive.AppendField(appendHeader(c.key[:0], c.id, c.group), c.scratch)
	return c.key, nil
}

// encodeChecked is encode for a key that comes from the user. It refuses another slot's, which would
// read as absent and be lost at the next restore, and one that its codec cannot tell from others.
func (c *keyCoder[K]) encodeChecked(key K) ([]byte, error) {
	record, err := c.encode(key)
	switch {
	case err != nil:
	case !c.store.groups.has(c.group):
		err = c.store.errWrongSlot(c.group)
	case !c.codec.exact:
		_, err = decodeSame(&c.codec, c.scratch, key)
	}
	return record, err
}

func (s *Store) errWrongSlot(group int) error {
	return fmt.Errorf("%w: this is slot %d of %d and the key is for slot %d; route events with SlotOf",
		ErrWrongSlot, s.config.Slot, s.config.Slots, slotOfGroup(group, s.config.Slots))
}

// checkAbsent checks a key that a heap state lacks. One that it has was checked when it was written.
func (c *keyCoder[K]) checkAbsent(key K) (err error) {
	if c.store.config.Slots > 1 || !c.codec.exact {
		_, err = c.encodeChecked(key)
	}
	return err
}

// checkNew checks a key that is new to a heap state, and returns the copy to keep.
func (c *keyCoder[K]) checkNew(key K) (K, error) {
	if _, err := c.encodeChecked(key); err != nil {
		return key, err
	}
	return decodeSame(&c.codec, c.scratch, key)
}

// ownKey checks a map key that is new, and returns the copy to keep.
func ownKey[M comparable](codec *Codec[M], scratch *[]byte, mapKey M) (_ M, err error) {
	if *scratch, err = codec.Append((*scratch)[:0], mapKey); err != nil {
		return mapKey, err
	}
	return decodeSame(codec, *scratch, mapKey)
}

// decodeSame returns key as decoded from its encoding. The copy lets go of any larger string that
// key was cut from, and proves that a restore will find the key again.
func decodeSame[K comparable](codec *Codec[K], encoded []byte, key K) (K, error) {
	decoded, err := codec.Decode(encoded)
	if err == nil && decoded != key {
		err = errors.New("it decodes as another key")
	}
	if err != nil {
		return key, fmt.Errorf("codec %s cannot hold the key: %w", codec.Name, err)
	}
	return decoded, nil
}

// decode returns a record's key, and what follows it.
func (c *keyCoder[K]) decode(record []byte) (key K, rest []byte, err error) {
	encoded, rest, err := archive.CutField(record[headerSize:])
	if err == nil {
		key, err = c.codec.Decode(encoded)
	}
	return key, rest, err
}

// prefix starts the key of each of the state's records.
func (c *keyCoder[K]) prefix() []byte { return binary.BigEndian.AppendUint16(nil, c.id) }
