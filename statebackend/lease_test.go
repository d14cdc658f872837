package statebackend_test

import (
	"context"
	"log/slog"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/spreadfs"
	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

func startDaemon(t *testing.T, dirs ...string) *client.Client {
	args := []string{"--lease-ttl", "2s"}
	for _, dir := range dirs {
		args = append(args, "--dir", dir)
	}
	c := must(client.New(client.Config{Addr: testenv.StartDaemon(t, args...).Addr}))
	t.Cleanup(c.Close)
	return c
}

func lease(t *testing.T, c *client.Client, config *sb.Config, placement client.Placement) *client.Handle {
	h := must(c.Acquire(t.Context(), client.Request{Job: "job", Operator: "op", Placement: placement}))
	t.Cleanup(func() { _ = h.Keep(context.Background()) })
	config.Dir, config.Lease = "", h
	return h
}

func TestALostLeaseStopsWritesAndItsNextHolderReusesTheFiles(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		c := startDaemon(t, t.TempDir())
		first := lease(t, c, &config, client.Single)
		s := open(t, config)
		want := fillRandom(s, 3000)
		counts := must(sb.NewValue(s, "counts", sb.Int64(), sb.Int64()))
		check(counts.Set(0, 0))
		v, l, m := words(s, "words"), numbers(s), pairs(s)
		part := save(s, 1)
		check(sb.VerifyCheckpoint(t.Context(), config.Checkpoints, "job", "op", 1))
		testenv.Eventually(t, "an IO report", func() bool {
			dir := must(c.Leases(t.Context()))[0].Dirs[0]
			return dir.StoredBytes > 1000 && dir.IO.BytesPerSecond > 0
		})

		next, acquired := config, make(chan struct{})
		go func() {
			defer close(acquired)
			lease(t, c, &next, client.Single)
		}()
		<-first.Lost()
		for _, err := range []error{
			v.Set("k", "v"), v.Clear("0"), counts.Update(0, increment), l.Append("k", 1), m.Set("k", "m", 1), errOf(s.Checkpoint(t.Context(), 2, nil)),
		} {
			refused(t, err, sb.ErrLeaseLost)
		}
		check(s.Close())
		refused(t, first.Release(t.Context()), sb.ErrLeaseLost)

		<-acquired
		s = open(t, next)
		equal(t, s.Restored().ReusedBytes > part.Bytes*9/10, true)
		equal(t, one(words(s, "words").Get("0")), []string{want})
	})
}

func TestAHeapStoreDoesNotBringBackALeasesDirectory(t *testing.T) {
	t.Parallel()
	config := sb.Config{Checkpoints: checkpoint.NewDir(t.TempDir())}
	dir := lease(t, startDaemon(t, t.TempDir()), &config, client.Single).Path()
	s := open(t, config)
	check(words(s, "words").Set("k", "v"))
	save(s, 1)
	check(os.RemoveAll(dir))
	save(s, 2)
	refused(t, errOf(os.Stat(dir)), os.ErrNotExist)
}

func TestARestoreDoesNotBringBackALeasesDirectory(t *testing.T) {
	t.Parallel()
	for _, slots := range []int{1, 2} { // a rescale goes through the scratch folder
		config := pebbleConfig(t)
		config.Job, config.Operator = "job", "op"
		s := open(t, config)
		fillRandom(s, 1000)
		save(s, 1)
		check(s.Close())

		dir := lease(t, startDaemon(t, t.TempDir()), &config, client.Single).Path()
		lose := sync.OnceFunc(func() { check(os.Rename(dir, filepath.Join(t.TempDir(), "gone"))) })
		config.Slots = slots
		config.Checkpoints = hookedStore{config.Checkpoints, func(_ context.Context, op, name string) error {
			if op == "get" && !isBookkeeping(name) && !strings.HasSuffix(name, ".json") { // one of Pebble's files
				lose()
			}
			return nil
		}}
		refused(t, errOf(sb.Open(t.Context(), config)), nil, dir)
		refused(t, errOf(os.Stat(dir)), os.ErrNotExist)
	}
}

func TestCloseSaysThatALostLeaseCostUnsavedWrites(t *testing.T) {
	t.Parallel()
	c, config := startDaemon(t, t.TempDir()), pebbleConfig(t)
	config.Checkpoints = nil
	first := lease(t, c, &config, client.Single)
	s := open(t, config)
	check(words(s, "words").Set("k", "v"))
	next, acquired := config, make(chan struct{})
	go func() {
		defer close(acquired)
		lease(t, c, &next, client.Single)
	}()
	<-first.Lost()
	err := s.Close()
	refused(t, first.Release(t.Context()), sb.ErrLeaseLost)
	<-acquired
	refused(t, err, sb.ErrLeaseLost, "not saved")
}

func TestALeaseIsRestorableOnlyWithLastingCheckpoints(t *testing.T) {
	t.Parallel()
	c, config := startDaemon(t, t.TempDir()), sb.Config{StartOver: true}
	lease(t, c, &config, client.Single)
	coordinator := func(memory *checkpoint.Memory) checkpoint.Store {
		server := httptest.NewServer(checkpoint.NewCoordinator(memory))
		t.Cleanup(server.Close)
		return must(checkpoint.NewRemote(checkpoint.RemoteConfig{Addr: server.URL}))
	}
	restorable := func(config sb.Config) bool {
		check(open(t, config).Close())
		return must(c.Leases(t.Context()))[0].Restorable
	}
	for i, store := range []checkpoint.Store{
		checkpoint.NewMemory(checkpoint.Limits{}),
		coordinator(must(checkpoint.LoadMemory(t.Context(), checkpoint.Limits{}, checkpoint.NewDir(t.TempDir())))),
		coordinator(checkpoint.NewMemory(checkpoint.Limits{})),
		checkpoint.NewDir(t.TempDir()),
	} {
		config.Checkpoints = store
		equal(t, restorable(config), i%2 == 1)
	}
	equal(t, restorable(sb.Config{Lease: config.Lease, Engine: pebbleEngine()}), false)
	equal(t, restorable(config), false) // since Pebble's only copy now lies there too
}

// spreadStore fills a store with tables on each of three disks, and takes checkpoint 1.
func spreadStore(t *testing.T, placement client.Placement) (*rig.Rig, sb.Config, *sb.Store, map[string]string) {
	t.Parallel()
	disks, config := rigtest.New(t, 3, rig.Spec{Size: 128 << 20}), pebbleConfig(t)
	h := lease(t, startDaemon(t, disks.Paths()...), &config, placement)
	equal(t, len(h.Lease().Dirs), 3)
	var spread *spreadfs.FS
	config.Engine = pebblestate.New(pebblestate.Options{
		Logger:     slog.New(slog.DiscardHandler),
		Tune:       func(o *pebble.Options) { o.TargetFileSizes[0], o.FlushSplitBytes = 16<<10, 16<<10 },
		TuneSpread: func(o *spreadfs.Options) { o.Even = true },
		Watch:      func(fs *spreadfs.FS) func() { spread = fs; return nil },
	})
	s := open(t, config)
	fillRandom(s, 5000)
	save(s, 1)
	for _, dir := range spread.Stats().Dirs {
		equal(t, dir.Tables > 0, true)
	}
	return disks, config, s, collect(t, words(s, "words").All())
}

func realTables(dir string) (paths []string) {
	entries, _ := filepath.Glob(filepath.Join(dir, "*", "*.sst"))
	for _, path := range entries {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			paths = append(paths, path)
		}
	}
	return paths
}

func TestASpreadStoreRestartsInPlaceAndRestoresWhatItLost(t *testing.T) {
	_, config, s, want := spreadStore(t, client.Spread)
	fillRandom(s, 5000)
	check(s.Close())
	s = open(t, config)
	if r := s.Restored(); r.FetchedBytes > r.ReusedBytes/10 {
		t.Fatalf("fetched %d bytes and reused %d", r.FetchedBytes, r.ReusedBytes)
	}
	equal(t, maps.Equal(collect(t, words(s, "words").All()), want), true)
	check(s.Close())

	for _, dir := range config.Lease.Lease().Dirs[1:] {
		for _, path := range realTables(dir.Path) {
			check(os.Remove(path))
		}
	}
	equal(t, maps.Equal(collect(t, words(open(t, config), "words").All()), want), true)
}

func TestDamageToAnyFileOfALeaseStopsNoRestore(t *testing.T) {
	_, config, s, want := spreadStore(t, client.Spread)
	check(s.Close())
	for _, dir := range config.Lease.Lease().Dirs {
		for _, file := range filesIn(dir.Path) {
			path := filepath.Join(dir.Path, file)
			if _, err := os.Lstat(path); err != nil || strings.HasSuffix(file, ".sst") { // tables have a test of their own
				continue
			}
			check(os.WriteFile(path, []byte("damage"), 0o600))
			s = open(t, config)
			equal(t, maps.Equal(collect(t, words(s, "words").All()), want), true)
			check(s.Close())
		}
	}
}

func TestAMirroredOnlyCopyOutlivesItsHomeDisk(t *testing.T) {
	t.Parallel()
	disks, config := rigtest.New(t, 2, rig.Spec{Size: 128 << 20}), sb.Config{Engine: pebbleEngine()}
	lease(t, startDaemon(t, disks.Paths()...), &config, client.Mirror)
	s := open(t, config)
	fill(s, 100, "before")
	for _, disk := range disks.Disks {
		if strings.HasPrefix(config.Lease.Path(), disk.Path+"/") {
			rigtest.Must(t, disk.Fail())
		}
	}
	want := fill(s, 200, "after")
	check(s.Close())
	equal(t, collect(t, words(open(t, config), "words").All()), want)
}

func TestAMirroredStoreTakesCheckpointsWithoutItsHomeDisk(t *testing.T) {
	disks, config, s, want := spreadStore(t, client.Mirror)
	for _, disk := range disks.Disks {
		if strings.HasPrefix(config.Lease.Path(), disk.Path+"/") {
			rigtest.Must(t, disk.Fail())
		}
	}
	maps.Copy(want, fill(s, 5000, "after"))
	save(s, 2)
	equal(t, maps.Equal(collect(t, words(s, "words").All()), want), true)
	config.Lease, config.Job, config.Operator = nil, "job", "op"
	equal(t, maps.Equal(restoredWords(t, config), want), true)
}
