package flink_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

// suite is one cluster that all scenarios share, because its start costs more than any of them.
type suite struct {
	*cluster
	node     node
	ownDir   string // state.backend.rocksdb.localdir
	localDir string // where local recovery keeps its copies
}

func TestFlink(t *testing.T) {
	for _, version := range versions() {
		in := install(t, version)
		t.Run(in.version, func(t *testing.T) { runSuite(t, in) })
	}
}

func runSuite(t *testing.T, in installation) {
	// Leases outlast the test, so one that ends has been released.
	s := suite{node: startNode(t, disksFor(t, 4), "--lease-ttl", "1h"), ownDir: t.TempDir(), localDir: t.TempDir()}
	s.cluster = startCluster(t, in, config{
		"state.backend.type":                plugin,
		"state.backend.rocksdb.localdir":    s.ownDir,
		"taskmanager.state.local.root-dirs": s.localDir,
	})

	t.Run("eight subtasks land evenly in ten runs of ten", s.evenPlacement)
	t.Run("status shows Flink's names", s.names)
	t.Run("state is exact through failures, rescales and both backends", s.exactState)
	t.Run("RocksDB gets the same options as in stock Flink", s.sameOptions)
	t.Run("the changelog backend wraps it", s.changelog)
	t.Run("a job that fails for good releases its leases", s.finalFailure)
	t.Run("a daemon restart disturbs nothing", s.daemonRestart)
	t.Run("a retry leaves a failed disk", s.failedDisk)
	t.Run("without the daemon a job runs in Flink's directories", s.fallback)
	t.Run("a SQL job rescales under paths of any length", s.longPaths)
	t.Run("a restore avoids a disk that lacks the room", s.fullDisk)
	t.Run("heavy operators are even once their sizes are known", s.heavyOperators)
	t.Run("another cluster's job of the same id keeps its lease", s.sameJobID)
	t.Run("a subtask reports its IO and size", s.reports)
	t.Run("a subtask whose lease is released lets go", s.releasedLease)
	t.Run("spread state is exact through every kind of snapshot", s.spreadState)
	t.Run("spread keeps a table size that the user sets", s.tableSize)
	t.Run("moves", s.moves)
	if in.hasAsyncState() {
		t.Run("async state on RocksDB leaves nothing behind", s.asyncRocksDB)
		t.Run("ForSt state is exact, in and out of stock Flink", s.forStState)
		t.Run("ForSt runs SQL with async and sync operators", s.forStSQL)
		t.Run("a mirror reads the other copy", s.mirrorFailover)
	} else {
		t.Run("ForSt is refused", s.noForSt)
	}

	// These take the cluster apart, so they come last.
	t.Run("a killed TaskManager's directories are reclaimed", s.killedTaskManager)
	t.Run("a stopped TaskManager releases its leases", s.stoppedTaskManager)
	t.Run("local recovery", func(t *testing.T) {
		if err := rig.Check(); err != nil {
			testenv.Missing(t, "separate mounts: "+err.Error())
		}
		s.replaceTaskManagers(1, config{localRecovery: "true"})
		for _, placement := range []string{"single", "spread"} {
			t.Run("only links under "+placement, func(t *testing.T) { s.localRecovery(t, placement) })
		}
		t.Run("falls back on the remote checkpoint", s.lostLocalTables)
	})
}

func (s suite) count(t *testing.T, options config) *job {
	t.Helper()
	return s.run(t, "CountingJob", options, "0")
}

func (s suite) run(t *testing.T, class string, options config, args ...string) *job {
	t.Helper()
	return s.submit(t, class, config{
		option + "address": s.node.Addr, option + "required": "true", option + "timeout": "1min",
		"parallelism.default": "4", "pipeline.max-parallelism": "128",
		"execution.checkpointing.interval": "1h", "execution.checkpointing.min-pause": "0", // tests trigger them
		"execution.checkpointing.dir": "file://" + t.TempDir(), "execution.checkpointing.incremental": "true",
		"restart-strategy.type": "fixed-delay", "restart-strategy.fixed-delay.attempts": "1",
		"restart-strategy.fixed-delay.delay": "0",
	}.with(options), args...)
}

func (s suite) wantStores(t *testing.T, j *job, want ...int) {
	t.Helper()
	if got := storesPerDisk(s.node.disks, j.id); !slices.Equal(got, want) {
		t.Errorf("the disks hold %v stores, want %v", got, want)
	}
}

func (s suite) evenPlacement(t *testing.T) {
	for run := range 10 {
		j := s.count(t, config{"parallelism.default": "8"}).awaitRunning()
		s.wantStores(t, j, 2, 2, 2, 2)
		for _, p := range s.taskManagers {
			if got := strings.Count(p.log(), "allocd placed"); got != 4*(run+1) {
				t.Errorf("after run %d a TaskManager has taken %d leases, want four a run", run, got)
			}
		}
		leases := s.node.leases(t)
		if run%2 == 0 {
			j.cancel()
		} else {
			j.finishExactly(false)
		}
		s.node.awaitEmpty(t, leases)
	}
}

func (s suite) names(t *testing.T) {
	j := s.count(t, config{"pipeline.name": "Päge views", "parallelism.default": "2"}).awaitRunning()
	var slots []int
	for _, lease := range s.node.leases(t) {
		slots = append(slots, lease.Slot)
		if lease.Job != j.id || !regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(lease.Operator) {
			t.Errorf("the owner is %q, %q; want Flink's job and operator ids", lease.Job, lease.Operator)
		}
	}
	if slices.Sort(slots); !slices.Equal(slots, []int{0, 1}) {
		t.Errorf("slots are %v, want the subtask indexes", slots)
	}
	if status := s.node.command(t, "status"); !strings.Contains(status, "Päge views") || !strings.Contains(status, "Count per key") {
		t.Errorf("allocd status lacks the job's or the operator's name:\n%s", status)
	}
}

// exactState hands one state from job to job. Each format goes into the plug-in and out of it.
func (s suite) exactState(t *testing.T) {
	from := func(savepoint, backend, parallelism string) *job {
		return s.count(t, config{
			"execution.state-recovery.path": savepoint, "state.backend.type": backend, "parallelism.default": parallelism,
		}).awaitRunning()
	}
	j := s.count(t, config{"state.backend.type": "rocksdb", "parallelism.default": "2"}).awaitRunning()
	s.wantStores(t, j, 0, 0, 0, 0)

	j = from(j.stop("NATIVE"), plugin, "8")
	j.checkpoint()
	j.checkpoint() // the first after a savepoint is never incremental
	first := s.node.leases(t)
	j.failOnce()
	s.wantStores(t, j, 2, 2, 2, 2)

	j = from(j.stop("CANONICAL"), "rocksdb", "3")
	j = from(j.stop("CANONICAL"), plugin, "4")
	s.wantStores(t, j, 1, 1, 1, 1)
	from(j.stop("NATIVE"), "rocksdb", "2").finishExactly(true)
	s.node.awaitEmpty(t, first)
}

func (s suite) sameOptions(t *testing.T) {
	addresses := regexp.MustCompile(`0x[0-9a-f]+|(wal|db_log)_dir=.*`)
	effective := func(backend, root string) string {
		logs := s.watchLogs()
		j := s.count(t, config{
			"state.backend.type": backend, "parallelism.default": "1",
			"state.backend.rocksdb.options-factory": "allocd.jobs.UserOptions", "user.open-files": "321",
			"state.backend.rocksdb.predefined-options": "SPINNING_DISK_OPTIMIZED_HIGH_MEM",
			"state.backend.rocksdb.block.blocksize":    "12kb",
		}).awaitRunning()
		if leases := s.node.leases(t); root == "" {
			root = leases[0].Path
		}
		text, err := os.ReadFile(slices.Max(glob(t, stores(root, j.id)[0], "db/OPTIONS-*[0-9]")))
		must(t, err)
		j.cancel()
		seen := regexp.MustCompile(`UserOptions: \w+|Obtained shared RocksDB cache of size \d+`).FindAllString(logs(), -1)
		return addresses.ReplaceAllString(string(text), "") + strings.Join(seen, "\n")
	}
	stock, leased := effective("rocksdb", s.ownDir), effective(plugin, "")
	if diff := cmp.Diff(stock, leased); diff != "" {
		t.Errorf("options differ (-stock +plug-in):\n%s", diff)
	}
	for _, want := range []string{
		"max_open_files=321", "level0_stop_writes_trigger=77", "block_size=12288", "max_background_jobs=4", "Obtained shared",
		"UserOptions: write", "UserOptions: read", "UserOptions: metrics", "UserOptions: closed",
	} {
		if !strings.Contains(leased, want) {
			t.Errorf("no sign of %q", want)
		}
	}
}

func (s suite) changelog(t *testing.T) {
	j := s.count(t, config{"state.changelog.enabled": "true"}).awaitRunning()
	s.wantStores(t, j, 1, 1, 1, 1)
	leases := s.node.leases(t)
	j.finishExactly(false)
	s.node.awaitEmpty(t, leases)
}

func (s suite) finalFailure(t *testing.T) {
	j := s.count(t, config{"restart-strategy.type": "none"}).awaitRunning()
	leases := s.node.leases(t)
	j.order("fail")
	j.awaitEnd("FAILED")
	s.node.awaitEmpty(t, leases)

	// A backend that cannot be built is never disposed of. This one finds its tables missing.
	savepoint := s.count(t, nil).awaitRunning().stop("NATIVE")
	logs := s.watchLogs()
	for _, file := range glob(t, strings.TrimPrefix(savepoint, "file:"), "*-*") {
		must(t, os.Remove(file))
	}
	s.count(t, config{"execution.state-recovery.path": savepoint, "restart-strategy.type": "none"}).awaitEnd("FAILED")
	if !strings.Contains(logs(), "allocd placed") {
		t.Error("the job failed before it took a lease")
	}
	s.node.awaitEmpty(t, nil)
}

func (s suite) daemonRestart(t *testing.T) {
	n := startNode(t, []string{t.TempDir()}, "--lease-ttl", "1s", "--grace", "1s")
	logs := s.watchLogs()
	j := s.count(t, config{option + "address": n.Addr, "restart-strategy.type": "none"}).awaitRunning()
	before := n.leases(t)

	n.Stop(syscall.SIGKILL)
	j.checkpoint()
	await(t, "every subtask misses the daemon", func() bool { return strings.Count(logs(), "cannot be renewed") >= 4 })
	n.Start()
	await(t, "every subtask renews its lease", func() bool { return strings.Count(logs(), "renews the lease") >= 4 })
	if diff := cmp.Diff(paths(before), paths(n.leases(t))); diff != "" {
		t.Errorf("the leases changed:\n%s", diff)
	}
	j.finishExactly(false)
	n.awaitEmpty(t, before)
}

func (s suite) failedDisk(t *testing.T) {
	disks := rigtest.New(t, 2, rig.Spec{Size: 2 << 30})
	n := startNode(t, disks.Paths())
	j := s.count(t, config{option + "address": n.Addr, "parallelism.default": "2", "restart-strategy.fixed-delay.attempts": "10"}).awaitRunning()
	j.checkpoint()

	must(t, disks.Disks[0].Fail())
	testenv.Eventually(t, "the daemon sees the fault", func() bool { return strings.Contains(n.Log(), "disk takes no new leases") })
	j.failOnce() // the job is so small that it may not need the disk by itself
	await(t, "the good disk holds both stores", func() bool { return len(stores(n.disks[1], j.id)) == 2 && j.subtasksRun() })
	j.finishExactly(true)
}

func (s suite) fallback(t *testing.T) {
	n := startNode(t, []string{t.TempDir()})
	n.Stop(syscall.SIGTERM)
	absent := config{option + "address": n.Addr, option + "timeout": "300ms", "restart-strategy.type": "none"}

	j := s.count(t, absent.with(config{option + "required": "false", "parallelism.default": "8", "pipeline.name": "alone"})).awaitRunning()
	if got := len(stores(s.ownDir, j.id)); got != 8 {
		t.Errorf("Flink's own directory holds %d stores, want 8", got)
	}
	for _, p := range s.taskManagers {
		warnings := regexp.MustCompile(`WARN .*"alone".*`).FindAllString(p.log(), -1)
		if len(warnings) != 1 || !strings.Contains(warnings[0], n.Addr) || !strings.Contains(warnings[0], option+"required") {
			t.Errorf("a TaskManager warned %q; want one warning, with the address and the option", warnings)
		}
	}
	j.finishExactly(false)

	j = s.count(t, absent)
	j.awaitEnd("FAILED")
	await(t, "the failure names the daemon", func() bool { return strings.Contains(strings.Join(j.failures(), ""), "allocd at http://"+n.Addr) })
}

func (s suite) killedTaskManager(t *testing.T) {
	n := startNode(t, disksFor(t, 2), "--lease-ttl", "2s", "--grace", "1s")
	options := config{
		option + "placement": "spread",
		option + "address":   n.Addr, "parallelism.default": "8",
		"restart-strategy.fixed-delay.attempts": "1000", "restart-strategy.fixed-delay.delay": "500ms",
	}
	j := s.count(t, options).awaitRunning()
	j.checkpoint()
	before := n.leases(t)

	// No slots are left for a retry, so nobody asks for the dead subtasks' leases: they must expire.
	s.taskManagers[0].stop(syscall.SIGKILL)
	for _, lease := range before {
		await(t, lease.Path+" is reclaimed", func() bool { return !exists(lease.Path) })
	}
	n.awaitNoFiles(t, "*.sst")
	s.addTaskManager()
	await(t, "the job runs again", j.subtasksRun)
	j.finishExactly(true)
	n.awaitEmpty(t, nil)
}

func (s suite) stoppedTaskManager(t *testing.T) {
	s.count(t, config{"parallelism.default": "8", "restart-strategy.type": "none"}).awaitRunning()
	before := s.node.leases(t)
	for _, p := range s.taskManagers { // which also shows that no engine's thread keeps one alive
		p.stop(syscall.SIGTERM)
	}
	s.node.awaitEmpty(t, before)
}

func paths(leases []client.Lease) (paths []string) {
	for _, lease := range leases {
		paths = append(paths, lease.Path)
	}
	slices.Sort(paths)
	return paths
}
