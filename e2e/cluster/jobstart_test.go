package cluster

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/policy"
	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/internal/testutil/zktest"
	"github.com/allocd/allocd/zkcounter"
)

func TestEveryNodeEndsEvenWhenAJobStartsEverywhereAtOnce(t *testing.T) {
	t.Parallel()
	const size = 40
	ensemble := zktest.Start(t, zktest.Options{})
	c := newCluster(t, size, policy.RoundRobin, zkcounter.Config{Connect: ensemble.Connect(), Timeout: time.Minute})
	c.startJob(t, "first")
	wantEqual(t, "uneven nodes", c.unevenNodes(), 0)
	wantEqual(t, "tickets from embedded counters", c.total(fallbacks), 0)
	_, stat, err := ensemble.Client().Get("/allocd/counter")
	must(t, err)
	wantEqual(t, "writes to the counter", stat.Version, size*slotsPerNode)
	for _, n := range c.nodes {
		n.announce()
	}
	c.awaitListed(t, slotsPerNode)

	// Nodes that take turns each see every second ticket. The bare remainder then uses half of the disks.
	for name, uneven := range map[string]int{policy.RoundRobin: 0, policy.StrictRoundRobin: 2} {
		pair := newCluster(t, 2, name, zkcounter.Config{Connect: ensemble.Connect(), Path: "/" + name, Timeout: time.Minute})
		for slot := range 2 * slotsPerNode {
			must(t, pair.nodes[slot%2].grant(t.Context(), "turns", slot))
		}
		wantEqual(t, "uneven nodes under "+name, pair.unevenNodes(), uneven)
	}

	ensemble.Stop()
	c.startJob(t, "second")
	wantEqual(t, "uneven nodes without ZooKeeper", c.unevenNodes(), 0)
	wantEqual(t, "grants", c.total(grants), 2*size*slotsPerNode)
}

// BenchmarkJobStart starts one job an iteration on 1,000 nodes, and reports medians over the jobs.
// The long timeout shows what ZooKeeper takes to serve everyone, and the default what users get.
func BenchmarkJobStart(b *testing.B) {
	for _, timeout := range []time.Duration{time.Minute, 500 * time.Millisecond} {
		b.Run(fmt.Sprint("timeout=", timeout), func(b *testing.B) {
			ensemble := zktest.Start(b, zktest.Options{Benchmark: true})
			server := ensemble.Servers[0]
			c := newCluster(b, 1000, policy.RoundRobin, zkcounter.Config{Connect: ensemble.Connect(), Timeout: timeout})
			figures := map[string][]float64{}
			record := func(unit string, value float64) { figures[unit] = append(figures[unit], value) }

			// Sessions ping in step with their starts, so count over a whole number of ping periods.
			const idle = 10 * time.Second * 2 / 3
			before := loadOf(b, server)
			time.Sleep(idle)
			record("idle-requests/s", (loadOf(b, server).requests-before.requests)/idle.Seconds())

			for job := 0; b.Loop(); job++ {
				before, fellBack, opened := loadOf(b, server), c.total(fallbacks), c.total(sessions)
				c.startJob(b, fmt.Sprint("job-", job))
				wantEqual(b, "uneven nodes", c.unevenNodes(), 0)
				c.awaitConnected(b)
				after := loadOf(b, server)
				record("zk-requests", after.requests-before.requests)
				record("zk-cpu-s", after.cpuSeconds-before.cpuSeconds)
				record("zk-rss-MiB", after.residentMiB)
				record("fallbacks", float64(c.total(fallbacks)-fellBack))
				record("new-sessions", float64(c.total(sessions)-opened))
				for name, millis := range map[string][]float64{"ticket": c.tickets.drain(), "grant": c.grants.drain()} {
					record(name+"-p50-ms", millis[len(millis)/2])
					record(name+"-p99-ms", millis[len(millis)*99/100])
				}
				c.releaseAll(b)
			}
			var ranges string
			for _, unit := range slices.Sorted(maps.Keys(figures)) {
				values := slices.Sorted(slices.Values(figures[unit]))
				b.ReportMetric(values[len(values)/2], unit)
				ranges += fmt.Sprintf("%s %.1f to %.1f; ", unit, values[0], values[len(values)-1])
			}
			b.Log(ranges)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// releaseAll waits for the directories to go, so that the next job does not pay for that.
func (c *cluster) releaseAll(t testing.TB) {
	for _, n := range c.nodes {
		for _, lease := range n.allocator.Leases(allocator.Filter{}) {
			must(t, n.allocator.Release(allocator.Target{ID: lease.ID}, false))
		}
	}
	testenv.Eventually(t, "the disks are empty", func() bool {
		return c.total(func(n *node) (left uint64) {
			for _, disk := range n.allocator.Disks() {
				left += uint64(disk.Leases + disk.Leftovers + disk.Trash)
			}
			return left
		}) == 0
	})
}

type load struct{ requests, cpuSeconds, residentMiB float64 }

func loadOf(t testing.TB, server *zktest.Server) load {
	process, err := procfs.NewProc(server.PID())
	must(t, err)
	stat, err := process.Stat()
	must(t, err)
	requests, ok := server.Metrics()["zk_packets_received"]
	if !ok {
		t.Fatal("ZooKeeper did not give its figures")
	}
	return load{requests, stat.CPUTime(), float64(stat.ResidentMemory()) / (1 << 20)}
}
