package flink_test

import (
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/allocd/allocd/client"
)

func (s suite) localRecovery(t *testing.T, placement string) {
	s, r := s.onOwnNode(t)
	remote := t.TempDir()
	j := s.run(t, "CountingJob", spread.with(config{
		option + "placement":          placement,
		"execution.checkpointing.dir": "file://" + remote, "execution.checkpointing.data-inline-threshold": "0",
		"restart-strategy.fixed-delay.attempts": map[string]string{"single": "3", "spread": "2"}[placement],
	}), map[string]string{"single": "1024", "spread": ballast}[placement]).awaitRunning()
	j.checkpoint()
	copies := glob(t, s.localDir, "*/aid_*/jid_"+j.id, "*/chk_*/*/*.sst")
	if len(copies) == 0 || slices.ContainsFunc(copies, func(file string) bool { return bytesIn(t, file, "") > 0 }) {
		t.Errorf("the local checkpoint has the tables %v, want some, and only links", copies)
	}
	first := s.node.leases(t)

	for _, table := range glob(t, remote, j.id, "shared/*") { // now only the local links can restore the job
		must(t, os.RemoveAll(table))
	}
	j.failOnce()
	j.failOnce() // from the same links, which lead into the first attempt's lease
	if placement == "spread" {
		s.node.awaitSpread(t)
	}
	j.checkpoint()
	for _, lease := range first {
		await(t, "the first attempt's directory goes with its checkpoint", func() bool { return !exists(lease.Path) })
	}

	// Spread has no restart left, and needs none, as RocksDB's folder is not on a leased disk.
	lease := s.node.leases(t)[0]
	s.node.call(t, http.MethodPost, "/v1/disks/"+lease.Disk+"/drain?evict=true")
	if placement == "single" {
		j.awaitRunning()
	}
	await(t, "checkpoints have let go of the disk", func() bool {
		j.checkpoint()
		return !slices.ContainsFunc(s.node.leases(t), func(l client.Lease) bool {
			return slices.ContainsFunc(l.Dirs, func(dir client.Dir) bool { return dir.Disk == lease.Disk })
		})
	})
	s.node.pull(t, r, lease)
	j.finishExactly(true)
	s.node.awaitEmpty(t, nil)
	s.node.awaitNoFiles(t, "*.sst")
}

// lostLocalTables leaves the local checkpoint's links dangling, as a lost disk or a TaskManager's restart does.
func (s suite) lostLocalTables(t *testing.T) {
	j := s.count(t, config{"parallelism.default": "1"}).awaitRunning()
	j.checkpoint()
	tables := glob(t, s.node.leases(t)[0].Path, "*.sst")
	if len(tables) == 0 {
		t.Fatal("the lease has no tables, so this test proves nothing")
	}
	for _, table := range tables {
		must(t, os.Remove(table))
	}
	j.failOnce()
	j.finishExactly(true)
	s.node.awaitEmpty(t, nil)
}
