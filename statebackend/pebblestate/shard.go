package pebblestate

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// entry is a record in a shard's arena, and whatever follows it there:
//
//	flags (1 byte) | key length (2) | value length (2) | value room (2) | key | value
type entry []byte

const entryHeader = 7

const (
	dirty   = 1 << iota // Pebble does not have this write yet
	absent              // the key was deleted
	unknown             // only Pebble has the key's value
)

func (e entry) flags() byte         { return e[0] }
func (e entry) setFlags(flags byte) { e[0] = flags }
func (e entry) is(flag byte) bool   { return e[0]&flag != 0 }
func (e entry) field(at int) int    { return int(binary.LittleEndian.Uint16(e[at:])) }
func (e entry) key() []byte         { return e[entryHeader:][:e.field(1)] }
func (e entry) value() []byte       { return e[entryHeader+e.field(1):][:e.field(3)] }
func (e entry) room() int           { return e.field(5) }
func (e entry) size() int           { return entryHeader + e.field(1) + e.room() }

func (e entry) setValue(value []byte, flags byte) {
	e.setFlags(flags)
	binary.LittleEndian.PutUint16(e[3:], uint16(len(value)))
	copy(e.value(), value)
}

// shard is an arena of entries that only grows, with a linearly probed index. An index cell is 0, or
// the leading bits of a key's hash and one more than its entry's offset.
type shard struct {
	arena []byte
	index []uint32
	keys  int
	dirty bool
}

const offsetMask = 2*maxShard - 1

func (s *shard) bytes() int { return cap(s.arena) + 4*len(s.index) }

// cell returns the key's index cell, or the free one where it belongs.
func (s *shard) cell(hash uint32, key []byte) *uint32 {
	mask := uint32(len(s.index) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		cell := s.index[i]
		if cell == 0 || (cell^hash)&^offsetMask == 0 && bytes.Equal(s.at(cell).key(), key) {
			return &s.index[i]
		}
	}
}

func (s *shard) at(cell uint32) entry { return s.arena[cell&offsetMask-1:] }

func (s *shard) find(hash uint32, key []byte) entry {
	if s.keys > 0 {
		if cell := *s.cell(hash, key); cell != 0 {
			return s.at(cell)
		}
	}
	return nil
}

// has reports whether the shard can answer for a key.
func (s *shard) has(hash uint32, key []byte) bool {
	e := s.find(hash, key)
	return e != nil && !e.is(unknown)
}

// put reports false, and changes no entry, if the record does not fit within the cache's limit.
func (s *shard) put(c *cache, hash uint32, key, value []byte, flags byte) bool {
	e := s.find(hash, key)
	if e == nil || e.room() < len(value) {
		size := entryHeader + len(key) + len(value)
		if !s.makeRoom(c, size) {
			return false
		}
		cell := s.cell(hash, key)
		if *cell == 0 {
			s.keys++
		} else {
			s.at(*cell).setFlags(unknown) // superseded
		}
		*cell = hash&^offsetMask | uint32(len(s.arena)+1)
		s.arena = s.arena[:len(s.arena)+size]
		e = s.at(*cell)
		binary.LittleEndian.PutUint16(e[1:], uint16(len(key)))
		binary.LittleEndian.PutUint16(e[5:], uint16(len(value)))
		copy(e.key(), key)
	}
	e.setValue(value, flags)
	s.dirty = s.dirty || flags&dirty != 0
	return true
}

// makeRoom grows the shard for one more entry. The arena may take three quarters of the limit.
func (s *shard) makeRoom(c *cache, size int) bool {
	if need := len(s.arena) + size; need > cap(s.arena) {
		grown := min(2*need, c.limit*3/4)
		if grown < need {
			return false
		}
		s.arena = append(make([]byte, 0, grown), s.arena...)
	}
	if s.keys >= len(s.index)*3/4 {
		cells := max(2*len(s.index), 8)
		if 4*cells > c.limit/4 {
			return false
		}
		old := s.index
		s.index = make([]uint32, cells)
		for _, cell := range old {
			if cell != 0 {
				key := s.at(cell).key()
				_, hash := c.locate(key)
				*s.cell(hash, key) = cell
			}
		}
	}
	return true
}

func (s *shard) reset() {
	clear(s.index)
	s.arena, s.keys = s.arena[:0], 0
}

func (s *shard) entries() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for e := entry(s.arena); len(e) > 0 && yield(e); {
			e = e[e.size():]
		}
	}
}
