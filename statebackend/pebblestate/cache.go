package pebblestate

import (
	"cmp"
	"hash/maphash"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

const (
	// maxShard bounds the pause of an eviction, which empties one shard.
	maxShard = 128 << 10
	// Larger records go straight to Pebble.
	maxCachedRecord = 2 << 10
	// mostOverhead is what Pebble reckons that a memtable could spend on a record besides its bytes.
	mostOverhead = 220
)

// cache is a write-back cache of records: a key that is written a thousand times between two
// evictions costs Pebble one write. It holds no pointers for the garbage collector to follow.
type cache struct {
	db     *db
	seed   maphash.Seed
	shards []shard
	dirty  []entry // scratch

	// limit is each shard's part of the pool while so many stores share it.
	stores int64
	limit  int
}

func newCache(d *db) *cache {
	return &cache{db: d, seed: maphash.MakeSeed(), shards: make([]shard, d.memory.writeBackBytes()/maxShard+1)}
}

func (c *cache) locate(key []byte) (*shard, uint32) {
	hash := maphash.Bytes(c.seed, key)
	return &c.shards[(hash>>32)*uint64(len(c.shards))>>32], uint32(hash)
}

func (c *cache) Get(key []byte) ([]byte, bool, error) {
	if err := c.db.health.err(); err != nil {
		return nil, false, err
	}
	s, hash := c.locate(key)
	if e := s.find(hash, key); e != nil && !e.is(unknown) {
		return e.value(), !e.is(absent), nil
	}
	value, ok, err := c.db.Get(key)
	if ok && len(key)+len(value) <= maxCachedRecord {
		_, err = c.put(s, hash, key, value, 0)
	}
	return value, ok && err == nil, err
}

func (c *cache) Set(key, value []byte) error {
	s, hash := c.locate(key)
	if cached, err := c.put(s, hash, key, value, dirty); cached || err != nil {
		return err
	}
	return c.bypass(s, hash, key, c.db.Set(key, value))
}

func (c *cache) Delete(key []byte) error {
	s, hash := c.locate(key)
	if cached, err := c.put(s, hash, key, nil, dirty|absent); cached || err != nil {
		return err
	}
	return c.bypass(s, hash, key, c.db.Delete(key))
}

// bypass forgets a key that was written straight to Pebble, unless that failed.
func (c *cache) bypass(s *shard, hash uint32, key []byte, err error) error {
	if e := s.find(hash, key); e != nil && err == nil {
		e.setFlags(unknown)
	}
	return err
}

// forget drops the entries within a span, written or not.
func (c *cache) forget(span engine.Span) {
	for i := range c.shards {
		for e := range c.shards[i].entries() {
			if span.Has(e.key()) {
				e.setFlags(unknown)
			}
		}
	}
}

func (c *cache) Scan(prefix, from []byte, yield func(key, value []byte) bool) error {
	if err := c.writeBack(); err != nil {
		return err
	}
	return c.db.Scan(prefix, from, yield)
}

// put reports whether the record is now in the cache.
func (c *cache) put(s *shard, hash uint32, key, value []byte, flags byte) (bool, error) {
	if err := c.db.health.err(); err != nil || len(key)+len(value) > maxCachedRecord {
		return false, err
	}
	if stores := c.db.memory.stores.Load(); stores != c.stores {
		if err := c.resize(stores); err != nil {
			return false, err
		}
	}
	before := s.bytes()
	fits := s.put(c, hash, key, value, flags)
	if !fits {
		if err := c.write(s); err != nil {
			return false, err
		}
		c.db.ahead.rescue(s)
		s.reset()
		fits = s.put(c, hash, key, value, flags)
	}
	if grown := s.bytes() - before; grown != 0 {
		c.db.memory.used.Add(int64(grown))
	}
	return fits, nil
}

// resize gives up what is over this store's equal part of the pool.
func (c *cache) resize(stores int64) error {
	c.stores, c.limit = stores, int(c.db.memory.writeBackBytes()/max(stores, 1))/len(c.shards)
	for i := range c.shards {
		if s := &c.shards[i]; s.bytes() > c.limit {
			if err := c.write(s); err != nil {
				return err
			}
			c.db.ahead.rescue(s)
			c.drop(s)
		}
	}
	return nil
}

func (c *cache) drop(s *shard) {
	c.db.memory.used.Add(-int64(s.bytes()))
	*s = shard{}
}

func (c *cache) bytes() (n int) {
	for i := range c.shards {
		n += c.shards[i].bytes()
	}
	return n
}

func (c *cache) free() {
	for i := range c.shards {
		c.drop(&c.shards[i])
	}
}

// writeBack gives Pebble every write that only the cache has.
func (c *cache) writeBack() error {
	var all []*shard
	for i := range c.shards {
		if s := &c.shards[i]; s.dirty {
			all = append(all, s)
		}
	}
	return cmp.Or(c.write(all...), c.db.health.err())
}

// write commits the shards' dirty entries in key order, in which a memtable takes them many times faster.
func (c *cache) write(shards ...*shard) error {
	batch, size := c.dirty[:0], 0
	for e := range dirtyInOrder(shards) {
		batch, size = append(batch, e), size+len(e.key())+len(e.value())
		// Pebble flushes at once a batch that might fill half a memtable.
		if size+mostOverhead*len(batch) >= min(int(c.db.memory.memTable/4), maxShard) {
			if err := c.commit(batch, size); err != nil {
				return err
			}
			batch, size = batch[:0], 0
		}
	}
	if c.dirty = batch; len(batch) > 0 {
		if err := c.commit(batch, size); err != nil {
			return err
		}
	}
	for _, s := range shards {
		s.dirty = false
	}
	return nil
}

func (c *cache) commit(entries []entry, size int) error {
	if err := c.db.makeRoom(len(entries), size); err != nil {
		return err
	}
	batch := c.db.pebble.NewBatch()
	defer batch.Close()
	for _, e := range entries {
		// These fail only on an indexed batch.
		if e.is(absent) {
			_ = batch.Delete(e.key(), nil)
		} else {
			_ = batch.Set(e.key(), e.value(), nil)
			c.db.gaps.fill(e.key())
		}
		c.db.ahead.learn(e.key(), e.value(), !e.is(absent))
		e.setFlags(e.flags() &^ dirty)
	}
	return c.db.commit(batch)
}
