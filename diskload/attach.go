package diskload

import "time"

// Counters is what a device has done since it appeared. It counts a request when that completes.
type Counters struct {
	Reads, ReadBytes, Writes, WriteBytes uint64
	// ReadTime and WriteTime sum the requests' times. BusyTime is the time with any in flight.
	ReadTime, WriteTime, BusyTime time.Duration
	InFlight                      int
}

// Attach makes a path resolve to a device that the kernel keeps no figures for, such as a modelled
// one. Sample calls read, which must not block.
func (m *Monitor) Attach(path, name string, read func() Counters) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.devices[path], m.trackers[name] = Device{Name: name, Members: []string{name}}, &tracker{attached: read}
}

func (c Counters) reading() reading {
	ms := func(d time.Duration) uint64 { return uint64(d.Milliseconds()) }
	return reading{
		reads: c.Reads, readSectors: c.ReadBytes / sectorSize, readTime: ms(c.ReadTime),
		writes: c.Writes, writeSectors: c.WriteBytes / sectorSize, writeTime: ms(c.WriteTime),
		inFlight: uint64(c.InFlight), busyTime: ms(c.BusyTime),
	}
}
