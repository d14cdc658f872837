package core

// Blame is who causes a device's load, by the measure that limits it: IOPS, or bandwidth.
type Blame struct {
	// ByBandwidth is set if the shares are of bytes and not of requests.
	ByBandwidth bool `json:"by_bandwidth"`
	// Unexplained is the share that no lease has reported.
	Unexplained float64 `json:"unexplained"`
	// Copying is set while the daemon's own copy of a lease is part of that.
	Copying bool `json:"copying,omitempty"`
	// Busiest is the slot with the largest share. It is nil unless that is larger than Unexplained.
	Busiest      *Owner  `json:"busiest,omitempty"`
	BusiestShare float64 `json:"busiest_share,omitempty"`
}

// byBandwidth reports whether a device runs out of bandwidth before IOPS, under its present load.
func (m *Mount) byBandwidth() bool {
	load := m.reading.Load
	if load == nil {
		return false
	}
	rate := load.rate()
	switch capacity, _ := m.capacity(); {
	case load.Limit != "":
		return load.Limit == "bandwidth"
	case capacity.IOPS > 0 && capacity.BytesPerSecond > 0:
		return rate.BytesPerSecond/capacity.BytesPerSecond > rate.IOPS/capacity.IOPS
	}
	return rate.BytesPerSecond > largeRequest*rate.IOPS
}

func (r Rate) by(bandwidth bool) float64 {
	if bandwidth {
		return r.BytesPerSecond
	}
	return r.IOPS
}

// blames works out the blame for each device that has a load to speak of. Directories may share one.
func (n *Node) blames() map[string]*Blame {
	type account struct {
		Blame
		measured, reported, largest float64
	}
	accounts := map[string]*account{}
	for _, m := range n.Disks.mounts {
		if load := m.reading.Load; load != nil && !load.quiet() && m.disk.reachable() {
			copying := m.disk.copying || (accounts[m.device] != nil && accounts[m.device].Copying)
			accounts[m.device] = &account{Blame: Blame{ByBandwidth: m.byBandwidth(), Copying: copying}, measured: load.rate().by(m.byBandwidth())}
		}
	}
	for _, l := range n.leases.current {
		for _, id := range l.Disks {
			if m, rate := n.Disks.byID[id].mount, l.ioOn(id); m != nil && rate != nil && accounts[m.device] != nil {
				a := accounts[m.device]
				own := rate.by(a.ByBandwidth)
				if a.reported += own; own > a.largest {
					a.largest, a.Busiest = own, new(l.named())
				}
			}
		}
	}
	blames := map[string]*Blame{}
	for device, a := range accounts {
		// Holders count calls, which the kernel merges, so their sum can exceed what the device did.
		whole := max(a.measured, a.reported, 1)
		if a.Unexplained, a.BusiestShare = 1-a.reported/whole, a.largest/whole; a.BusiestShare <= a.Unexplained {
			a.Busiest, a.BusiestShare = nil, 0
		}
		blames[device] = &a.Blame
	}
	return blames
}
