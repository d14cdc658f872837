package main

import (
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

// Jobs.java has the same jobs and constants. An event is its number, from which both sides work out
// the same key, time and visitor.
const (
	disorder     = 1000 // the most milliseconds by which an event is out of order; also the events between watermarks
	eventsPerKey = 5    // in a window, on average
	visitors     = 2000 // of each page
	filterBytes  = 4096
	filterHashes = 4
)

// A job opens its states, and adds what it works out to a checksum.
type job struct {
	name string
	keys int64 // by default
	open func(store *sb.Store, keys int64, checksum *int64) (handler, error)
}

// handler takes each event, and then the end of the input if it needs that.
type handler struct {
	event func(event, key int64) error
	end   func() error
}

func jobs() []job {
	return []job{{"update", 1_000_000, openUpdate}, {"windows", 100_000, openWindows}, {"visitors", 10_000, openVisitors}}
}

func mix(event int64) int64 {
	i := uint64(event) * 0x9E3779B97F4A7C15
	i = (i ^ i>>32) * 0xD6E8FEB86659FD93
	return int64((i ^ i>>32) >> 1)
}

// openUpdate adds 1 to the key's number.
func openUpdate(store *sb.Store, _ int64, checksum *int64) (handler, error) {
	counts, err := sb.NewValue(store, "count", sb.Int64(), sb.Int64())
	increment := func(n int64) int64 {
		*checksum += n + 1
		return n + 1
	}
	return handler{event: func(_, key int64) error { return counts.Update(key, increment) }}, err
}

// openWindows counts each key's events in tumbling windows, which a timer reads and drops.
func openWindows(store *sb.Store, keys int64, checksum *int64) (handler, error) {
	counts, err := sb.NewValue(store, "counts", sb.Pairs(sb.Int64(), sb.Int64()), sb.Int64())
	if err != nil {
		return handler{}, err
	}
	ends, err := sb.NewTimers(store, "ends", sb.Int64())
	fire := func(watermark int64) error {
		for timer, err := range ends.Fire(time.UnixMilli(watermark)) {
			if err != nil {
				return err
			}
			window := sb.PairOf(timer.Key, timer.At.UnixMilli())
			count, _, err := counts.Get(window)
			if err != nil {
				return err
			}
			*checksum += mix(mix(window.First+window.Second) + count)
			if err := counts.Clear(window); err != nil {
				return err
			}
		}
		return nil
	}
	length, first := keys*eventsPerKey, false
	increment := func(n int64) int64 {
		first = n == 0
		return n + 1
	}
	return handler{
		event: func(event, key int64) error {
			end := ((event+mix(^event)%disorder)/length + 1) * length
			err := counts.Update(sb.PairOf(key, end), increment)
			if err == nil && first {
				err = ends.Set(key, time.UnixMilli(end))
			}
			if err == nil && event%disorder == 0 {
				err = fire(event)
			}
			return err
		},
		end: func() error { return fire(1 << 60) },
	}, err
}

// openVisitors finds the events whose visitor is new to the key's Bloom filter.
func openVisitors(store *sb.Store, _ int64, checksum *int64) (handler, error) {
	filters, err := sb.NewValue(store, "filters", sb.Int64(), sb.Bytes())
	var current int64
	add := func(filter *[]byte) error {
		if *filter == nil {
			*filter = make([]byte, filterBytes)
		}
		isNew, hash := false, mix(mix(^current)%visitors+1)
		for range filterHashes {
			at, bit := &(*filter)[hash>>3&(filterBytes-1)], byte(1)<<(hash&7)
			isNew = isNew || *at&bit == 0
			*at |= bit
			hash >>= 15
		}
		if isNew {
			*checksum += mix(current)
		}
		return nil
	}
	return handler{event: func(event, key int64) error {
		current = event
		return filters.Modify(key, add)
	}}, err
}
