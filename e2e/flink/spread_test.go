package flink_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/client"
)

var spread = smallMemory.with(config{option + "placement": "spread", "parallelism.default": "2"})

// bytesIn sums the plain files in a folder whose names match.
func bytesIn(t testing.TB, dir, pattern string) (sum int64) {
	for _, file := range glob(t, dir, pattern) {
		if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() {
			sum += info.Size()
		}
	}
	return sum
}

// isSpread says whether every subtask has much of its ballast on each disk.
func (n node) isSpread(t testing.TB, pattern string) bool {
	leases := n.leases(t)
	return len(leases) > 0 && !slices.ContainsFunc(leases, func(lease client.Lease) bool {
		return len(lease.Dirs) != len(n.disks) || slices.ContainsFunc(lease.Dirs, func(dir client.Dir) bool {
			return bytesIn(t, dir.Path, pattern) < 200<<10
		})
	})
}

// awaitSpread also waits until RocksDB's own folders have only links.
func (n node) awaitSpread(t testing.TB) {
	t.Helper()
	await(t, "every subtask's tables are on every disk", func() bool {
		return n.isSpread(t, "*.sst") && !slices.ContainsFunc(n.leases(t), func(lease client.Lease) bool {
			return bytesIn(t, lease.Path, "job_*/db/*.sst") > 0
		})
	})
}

// spreadState hands one state from job to job, through every way in which tables come and go.
func (s suite) spreadState(t *testing.T) {
	needDevices(t)
	logs := s.watchLogs()
	from := func(savepoint string, options config) *job {
		return s.run(t, "CountingJob", spread.with(options).with(config{"execution.state-recovery.path": savepoint}), ballast).awaitRunning()
	}
	stock := config{"state.backend.type": "rocksdb"}
	j := s.run(t, "CountingJob", spread.with(stock), ballast).awaitRunning()

	j = from(j.stop("NATIVE"), nil)
	s.node.awaitSpread(t)
	j.checkpoint()
	j.checkpoint() // the first after a savepoint is never incremental
	j.failOnce()
	s.node.awaitSpread(t)

	j = from(j.stop("NATIVE"), config{"parallelism.default": "3", "execution.checkpointing.incremental": "false"})
	j.checkpoint()
	j.failOnce()

	j = from(j.stop("NATIVE"), config{"parallelism.default": "1", "state.backend.rocksdb.use-ingest-db-restore-mode": "true"})
	s.node.awaitSpread(t)
	await(t, "the tables that compactions have replaced are deleted", func() bool {
		lease, files := s.node.leases(t)[0], 0
		for _, dir := range lease.Dirs {
			files += len(glob(t, dir.Path, "*.sst"))
		}
		return files == len(glob(t, lease.Path, "job_*/db/*.sst"))
	})

	j = from(j.stop("CANONICAL"), nil)
	s.node.awaitSpread(t)
	from(j.stop("NATIVE"), stock).finishExactly(true)
	s.node.awaitEmpty(t, nil)
	s.node.awaitNoFiles(t, "*.sst")
	if warning := regexp.MustCompile(`WARN (RocksStore|Spreader).*`).FindString(logs()); warning != "" {
		t.Error(warning)
	}
}

func (s suite) tableSize(t *testing.T) {
	for want, options := range map[string]config{
		"524288":   nil,
		"67108864": {"state.backend.rocksdb.compaction.level.target-file-size-base": "64mb"},
		"3145728":  {"state.backend.rocksdb.options-factory": "allocd.jobs.UserOptions", "user.open-files": "321"},
	} {
		j := s.count(t, spread.with(options).with(config{"parallelism.default": "1"})).awaitRunning()
		j.checkpoint()
		text, err := os.ReadFile(slices.Max(glob(t, s.node.leases(t)[0].Path, "job_*/db/OPTIONS-*[0-9]")))
		must(t, err)
		sizes := slices.Compact(regexp.MustCompile(`target_file_size_base=\d+`).FindAllString(string(text), -1))
		if !slices.Equal(sizes, []string{"target_file_size_base=" + want}) {
			t.Errorf("with %v, RocksDB has %v, want %s", options, sizes, want)
		}
		if heard := strings.Contains(s.taskManagers[0].log()+s.taskManagers[1].log(), "UserOptions saw a table of job_"+j.id); heard != (want == "3145728") {
			t.Errorf("with %v, the user's listener was called: %t", options, heard)
		}
		j.cancel()
	}
	s.node.awaitNoFiles(t, "*.sst")
}

// hotTable restores what stock Flink has put in one table. Its memtable never fills, and RocksDB starts no
// compaction, so only moves write.
func (s suite) hotTable(t *testing.T) {
	s, _ = s.onOwnNode(t)
	const factory = "state.backend.rocksdb.options-factory"
	options := config{"parallelism.default": "1", "restart-strategy.type": "none"}
	checkpoints := t.TempDir()
	j := s.run(t, "CountingJob", smallMemory.with(options).with(config{
		factory: "allocd.jobs.DirectReads", "execution.checkpointing.dir": "file://" + checkpoints,
	}), ballast).awaitRunning()
	await(t, "the state is compacted into one table", func() bool {
		j.checkpoint() // which has only finished tables, unlike RocksDB's folder
		return slices.ContainsFunc(glob(t, checkpoints, j.id, "shared/*"), func(table string) bool { return bytesIn(t, table, "") > 6<<20 })
	})
	savepoint, start := j.stop("NATIVE"), time.Now()
	j = s.run(t, "CountingJob", spread.with(options).with(config{
		"execution.state-recovery.path": savepoint, option + "move-rate": "1mb", "state.backend.rocksdb.writebuffer.size": "128mb",
		factory: "allocd.jobs.NoCompactions",
	}), ballast).awaitRunning()
	await(t, "no table is large", func() bool {
		return !slices.ContainsFunc(s.node.leases(t)[0].Dirs, func(dir client.Dir) bool { return bytesIn(t, dir.Path, "*.sst") > 4<<20 })
	})
	s.emptyADisk(t)
	// A table is left alone for 20 s, and this one then uses up the rate of six more.
	if took := time.Since(start); took < 26*time.Second {
		t.Errorf("the table was cut up and a disk emptied within %v", took)
	}
	j.finishExactly(true)
}

func (s suite) slowDisk(t *testing.T) {
	disks, settings := disksFor(t, 3), filepath.Join(t.TempDir(), "allocd.yaml")
	declare := func(iops ...int) { must(t, os.WriteFile(settings, []byte(withCapacities(disks, iops)), 0o600)) }
	declare(1000, 1000, 1000)
	n := startNode(t, nil, "--config", settings)
	n.disks = disks
	j := s.run(t, "CountingJob", spread.with(config{option + "address": n.Addr, "restart-strategy.type": "none"}), ballast).awaitRunning()
	n.awaitSpread(t)

	declare(1000, 1000, 100)
	n.Stop(syscall.SIGTERM)
	n.Start()
	await(t, "the slow disk is emptied", func() bool { return len(glob(t, disks[2], "leases/*/state/*.sst")) == 0 })
	j.finishExactly(false)
}

func withCapacities(disks []string, iops []int) string {
	text := "dirs:\n"
	for i, disk := range disks {
		text += fmt.Sprintf("- {path: %s, iops: %d}\n", disk, iops[i])
	}
	return text
}
