package policy

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func holding(counts ...Count) (devices []Device) {
	for _, count := range counts {
		devices = append(devices, Device{Dirs: []Count{count}})
	}
	return devices
}

func loaded(loads ...Load) (devices []Device) {
	for _, load := range loads {
		devices = append(devices, Device{Dirs: []Count{{All: load.NewSlots}}, Load: load})
	}
	return devices
}

func TestChoices(t *testing.T) {
	idle := Load{Known: true}
	for _, c := range []struct {
		name, policy string
		Snapshot
		want int
	}{
		{"the ticket breaks a tie", RoundRobin, Snapshot{Devices: holding(Count{}, Count{}, Count{}), Ticket: 5}, 2},
		{"fewer leases beat the ticket", RoundRobin, Snapshot{Devices: holding(Count{All: 1}, Count{})}, 1},
		{"fewer peers beat fewer leases", RoundRobin, Snapshot{Devices: holding(Count{Peers: 1, All: 1}, Count{All: 5})}, 1},
		{"light leases beat few", RoundRobin, Snapshot{Devices: holding(Count{All: 1, Weight: 1}, Count{All: 3, Weight: 0.1})}, 1},
		{"only the ticket counts", StrictRoundRobin, Snapshot{Devices: holding(Count{}, Count{All: 9}), Ticket: 3}, 1},
		{"only the draw counts", Random, Snapshot{Devices: holding(Count{}, Count{All: 9}), Ticket: 1<<64 - 1}, 1},

		{"an idle device", LeastLoad, Snapshot{Devices: loaded(Load{Known: true, IOPS: 500}, idle)}, 1},
		{"unknown is not idle", LeastLoad, Snapshot{Devices: loaded(Load{}, idle)}, 1},
		{"noise does not decide", LeastLoad, Snapshot{Devices: loaded(Load{Known: true, IOPS: 3}, idle)}, 0},
		{"the share of capacity", LeastLoad, Snapshot{Devices: loaded(
			Load{Known: true, IOPS: 100, Capacity: 200}, Load{Known: true, IOPS: 500, Capacity: 5000})}, 1},
		{"bandwidth", LeastLoad, Snapshot{Devices: loaded(Load{Known: true, IOPS: 10, BandwidthShare: 0.9}, Load{Known: true, IOPS: 300})}, 1},
		{"a queue", LeastLoad, Snapshot{Devices: loaded(Load{Known: true, IOPS: 300, QueueDepth: 9}, Load{Known: true, IOPS: 400})}, 1},
		{"grants that do not show yet", LeastLoad, Snapshot{Devices: loaded(Load{Known: true, NewSlots: 1, UnratedSlots: 1}, Load{Known: true, IOPS: 100})}, 1},
		{"IO of holders that have left", LeastLoad, Snapshot{Devices: loaded(Load{Known: true, IOPS: 100}, Load{Known: true, IOPS: 900, DepartedIOPS: 900})}, 1},
		{"the best disk is left to a heavier slot", LeastLoad, Snapshot{
			Devices: loaded(Load{Known: true, Capacity: 1000}, Load{Known: true, Capacity: 500}), Remembered: 100, Typical: 500, Coming: []float64{900}}, 1},
	} {
		if got := Choose(c.policy, c.Snapshot); got.Device != c.want || got.Reason == "" {
			t.Errorf("%s, %s: got %+v, want device %d", c.policy, c.name, got, c.want)
		}
	}
}

func TestCountingPoliciesStayEvenWhateverTheTickets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, name := range []string{RoundRobin, LeastLoad} {
		s := Snapshot{Devices: []Device{{Dirs: make([]Count, 2)}, {Dirs: make([]Count, 2)}, {Dirs: make([]Count, 2)}}}
		for granted := 1; granted <= 600; granted++ {
			s.Ticket = random.Uint64()
			choice := Choose(name, s)
			dir := &s.Devices[choice.Device].Dirs[choice.Dir]
			if dir.All++; dir.All > (granted+5)/6 {
				t.Fatalf("%s: a directory has %d of %d leases", name, dir.All, granted)
			}
		}
	}
}

func TestUnknownPolicyIsRefusedWithTheChoices(t *testing.T) {
	if err := Check("round robin"); err == nil || !strings.Contains(err.Error(), RoundRobin) || Check(LeastLoad) != nil {
		t.Errorf("got %v", err)
	}
}
