package flink_test

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
)

const (
	uniform, zipf = "0", "1"
	keysFor8MiB   = "8192"

	cappedIOPS = 250
	// A volume of 3,000 IOPS and 1 ms, slowed eight times so that two cores can saturate four of them.
	cloudIOPS, cloudLatency = 375, 8 * time.Millisecond
)

// uncached makes nearly every event read a disk, although a subtask stores only megabytes.
var uncached = config{
	"state.backend.rocksdb.options-factory": "allocd.jobs.DirectReads",
	"state.backend.rocksdb.memory.managed":  "false", "state.backend.rocksdb.use-bloom-filter": "true",
	"state.backend.rocksdb.block.cache-size": "256kb", "state.backend.rocksdb.writebuffer.size": "1mb",
	"state.backend.forst.memory.managed": "false", "state.backend.forst.use-bloom-filter": "true",
	"state.backend.forst.block.cache-size": "256kb", "state.backend.forst.writebuffer.size": "1mb",
	// Flink's buffers of async records, shrunk as the cloud volume is slowed. Else they take longer than a run to fill.
	"execution.async-state.total-buffer-size": "750", "execution.async-state.active-buffer-size": "125",
}

var syncEntrants = []entrant{stockRocksDB("DiskBoundJob"), placed("DiskBoundJob", "single"), placed("DiskBoundJob", "spread")}

func stockRocksDB(class string) entrant {
	return entrant{"stock", class, config{"state.backend.type": "rocksdb"}}
}

func placed(class, placement string) entrant {
	return entrant{placement, class, config{option + "placement": placement}}
}

func async(placement string) entrant {
	return entrant{"async-" + placement, "AsyncDiskBoundJob", config{option + "placement": placement, option + "engine": "forst"}}
}

func cappedTrack(b *testing.B, more config) (*track, *rig.Rig) {
	r := rigtest.New(b, 4, rig.Spec{Size: 2 << 30})
	var disks []limited
	for _, disk := range r.Disks {
		disks = append(disks, disk)
	}
	return startTrack(b, r.Paths(), disks, cappedIOPS, more), r
}

func cloudTrack(b *testing.B) *track {
	var paths []string
	var disks []limited
	for range 4 {
		v := mountVolume(b, cloudLatency)
		paths, disks = append(paths, v.path), append(disks, v)
	}
	return startTrack(b, paths, disks, cloudIOPS, uncached)
}

// cappedRate is track.rate, and also prints how much of their limit the disks' reads used.
func cappedRate(b *testing.B, tr *track, r *rig.Rig, j *job, warm, span time.Duration) float64 {
	reads := func() (sum float64) {
		for _, disk := range r.Disks {
			sum += field(b, filepath.Join("/sys/block", filepath.Base(disk.Device()), "stat"), 0)
		}
		return sum
	}
	var start time.Time
	done := tr.run(j, func() {
		time.Sleep(warm)
		start = time.Now()
		before := reads()
		time.Sleep(span)
		fmt.Printf("the disks read at %.0f%% of their limit\n", 100*(reads()-before)/span.Seconds()/float64(cappedIOPS*len(r.Disks)))
	})
	return done.rate(start, span)
}

// BenchmarkCapped runs on disks that the kernel limits in IOPS.
func BenchmarkCapped(b *testing.B) {
	tr, r := cappedTrack(b, uncached)
	for _, load := range []struct {
		name, exponent, keys string
		entrants             []entrant
	}{
		{"zipf", zipf, keysFor8MiB, syncEntrants},
		{"uniform", uniform, keysFor8MiB, syncEntrants},
		{"devices", zipf, "250000", []entrant{stockRocksDB("DevicesJob"), placed("DevicesJob", "spread")}},
	} {
		b.Run(load.name, func(b *testing.B) {
			race(b, "events/s", load.entrants, func(e entrant) float64 {
				return cappedRate(b, tr, r, tr.load(b, e, load.exponent, load.keys), warmUp, window)
			})
		})
	}
	b.Run("sql", func(b *testing.B) { raceSQL(b, tr) })
}

// raceSQL times a fixed number of events, so that the outputs can be compared.
func raceSQL(b *testing.B, tr *track) {
	const events = 5000
	digests := map[string]bool{}
	race(b, "events/s", []entrant{stockRocksDB("SqlJoinJob"), placed("SqlJoinJob", "spread")}, func(e entrant) float64 {
		j := tr.load(b, e, zipf, keysFor8MiB, strconv.Itoa(events))
		start := time.Now()
		j.order("measure")
		results := j.accumulators()
		done, last := parseTimeline(results["done"]), int64(0)
		for at := range done {
			last = max(last, at)
		}
		if got := done.rate(start, time.Hour) * time.Hour.Seconds(); int(got+0.5) != events {
			b.Errorf("%s joined %.0f events of %d", e.name, got, events)
		}
		digests[results["digest"]] = true
		return events * 10 / float64(last+1-tenth(start))
	})
	if len(digests) != 1 {
		b.Errorf("the outputs differ: %v", digests)
	}
}

// BenchmarkBuffered leaves RocksDB's options alone. The state is 512 MiB, and may use 64 MiB each of
// managed memory and of the page cache.
func BenchmarkBuffered(b *testing.B) {
	tr, r := cappedTrack(b, config{"taskmanager.memory.managed.size": "32m"})
	limitPageCache(b, tr.taskManagers, 64<<20)
	race(b, "events/s", []entrant{stockRocksDB("DiskBoundJob"), placed("DiskBoundJob", "spread")}, func(e entrant) float64 {
		j := tr.load(b, e, zipf, "65536")
		tr.unlimited(func() { time.Sleep(settle) })        // so much state has longer compactions
		return cappedRate(b, tr, r, j, 2*warmUp, 3*window) // long enough for flushes and moves
	})
}

// limitPageCache keeps the limit of a memory cgroup that far above what its processes have mapped.
func limitPageCache(b *testing.B, processes []*jvm, bytes float64) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	must(b, err)
	own := regexp.MustCompile(`:memory:(.*)`).FindSubmatch(memberships)
	if own == nil {
		b.Skip("needs the cgroup v1 memory controller")
	}
	group, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", string(own[1])), "allocd-bench")
	must(b, err)
	set := func(name string, value int) error {
		return os.WriteFile(filepath.Join(group, name), []byte(strconv.Itoa(value)), 0)
	}
	must(b, set("memory.oom_control", 1)) // a burst waits for the next adjustment, and is not killed
	for _, p := range processes {
		must(b, set("cgroup.procs", p.cmd.Process.Pid))
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for mapped := regexp.MustCompile(`(?m)^(?:rss|mapped_file) (\d+)`); b.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			stat, _ := os.ReadFile(filepath.Join(group, "memory.stat"))
			limit := bytes + field(b, filepath.Join(group, "memory.kmem.usage_in_bytes"), 0)
			for _, match := range mapped.FindAllSubmatch(stat, -1) {
				limit += number(string(match[1]))
			}
			_ = set("memory.limit_in_bytes", int(limit)) // it fails while pages are dirty, and is tried again
		}
	}()
	b.Cleanup(func() {
		<-stopped
		for _, p := range processes {
			p.stop(syscall.SIGKILL)
		}
		must(b, os.Remove(group))
	})
}

// BenchmarkCloud runs on modelled volumes, whose reads take time.
func BenchmarkCloud(b *testing.B) {
	tr := cloudTrack(b)
	stockForSt := config{"state.backend.type": "forst", "state.backend.forst.primary-dir": "local-dir"}
	b.Run("zipf", func(b *testing.B) {
		race(b, "events/s", []entrant{
			stockRocksDB("DiskBoundJob"),
			placed("DiskBoundJob", "spread"),
			{"forst", "AsyncDiskBoundJob", stockForSt},
			{"forst-32-reads", "AsyncDiskBoundJob", stockForSt.with(config{"state.backend.forst.executor.read-io-parallelism": "32"})},
			async("spread"),
		}, func(e entrant) float64 { return tr.rate(tr.load(b, e, zipf, keysFor8MiB)) })
	})
	b.Run("slowdown", func(b *testing.B) {
		const reaction, after = 2 * time.Second, 6 * time.Second
		race(b, "events/s", []entrant{async("spread"), async("mirror")}, func(e entrant) float64 {
			var drop time.Time
			done := tr.run(tr.load(b, e, zipf, keysFor8MiB), func() {
				time.Sleep(warmUp + after)
				drop = time.Now()
				must(b, tr.disks[1].SetLimits(rig.Limits{IOPS: cloudIOPS / 10}))
				time.Sleep(reaction + after)
			})
			fmt.Printf("%.0f events/s before the drop, and %.0f and %.0f in the two seconds after it\n",
				done.rate(drop.Add(-after), after), done.rate(drop, time.Second), done.rate(drop.Add(time.Second), time.Second))
			return done.rate(drop.Add(reaction), after)
		})
	})
}

// BenchmarkCached has a state that fits in memory, and counts the TaskManagers' CPU time. On a shared host even
// that swings by a fifth from one run to the next. So both sides run at once, in two clusters that they then swap.
func BenchmarkCached(b *testing.B) {
	const events = 1_000_000 // with fewer, the compiler takes much of the time
	options := config{
		"env.java.opts.all": "-XX:+UseParallelGC" + openModules, "taskmanager.memory.segment-size": "32kb",
		"taskmanager.memory.managed.size": "1g",
	}
	first := startTrack(b, disksFor(b, 4), nil, 0, options)
	tracks := []*track{first, first.another(b, options)}
	cost := func(entrants ...entrant) (cpu [2]float64) {
		var jobs [2]*job
		for i, tr := range tracks {
			jobs[i] = tr.load(b, entrants[i], zipf, keysFor8MiB, strconv.Itoa(events))
		}
		for i, tr := range tracks {
			cpu[i] = -tr.cpuSeconds()
			jobs[i].order("measure")
		}
		for i, tr := range tracks {
			jobs[i].awaitEnd("FINISHED")
			cpu[i] += tr.cpuSeconds()
		}
		fmt.Printf("%s %.1f and %s %.1f µs of CPU for each event\n", entrants[0].name, cpu[0]*1e6/events, entrants[1].name, cpu[1]*1e6/events)
		return cpu
	}
	stock, spread := syncEntrants[0], syncEntrants[2]
	cost(stock, spread) // for the compiler
	cost(spread, stock)
	race(b, "%-of-stock", syncEntrants[1:], func(e entrant) float64 {
		there, back := cost(stock, e), cost(e, stock)
		return 100 * math.Sqrt(there[1]/there[0]*back[0]/back[1])
	})
}

func (tr *track) cpuSeconds() (sum float64) {
	const userTicks, systemTicks, perSecond = 13, 14, 100
	for _, p := range tr.taskManagers {
		sum += (field(tr.t, p.proc("stat"), userTicks) + field(tr.t, p.proc("stat"), systemTicks)) / perSecond
	}
	return sum
}

// BenchmarkLocalRecovery times an incremental checkpoint of a state that has not changed.
func BenchmarkLocalRecovery(b *testing.B) {
	r := rigtest.New(b, 5, rig.Spec{Size: 2 << 30, Limits: rig.Limits{BytesPerSecond: 50 << 20}})
	off := startTrack(b, r.Paths()[:4], nil, 0, nil)
	on := off.another(b, config{localRecovery: "true", "taskmanager.state.local.root-dirs": r.Paths()[4]})
	tracks := map[string]*track{}
	var entrants []entrant
	for _, e := range []entrant{placed("DiskBoundJob", "spread"), stockRocksDB("DiskBoundJob")} {
		tracks[e.name+"-off"], tracks[e.name+"-on"] = off, on
		entrants = append(entrants, entrant{e.name + "-off", e.class, e.options}, entrant{e.name + "-on", e.class, e.options})
	}
	race(b, "ms", entrants, func(e entrant) float64 {
		j := tracks[e.name].load(b, e, uniform, keysFor8MiB)
		defer j.cancel()
		var millis []float64
		for range 7 {
			j.checkpoint()
			var stats struct {
				Latest struct {
					Completed struct {
						Millis float64 `json:"end_to_end_duration"`
					}
				}
			}
			time.Sleep(300 * time.Millisecond) // for the last copy's removal
			j.call(http.MethodGet, "/checkpoints", nil, &stats)
			millis = append(millis, stats.Latest.Completed.Millis)
		}
		return median(millis)
	})
}
