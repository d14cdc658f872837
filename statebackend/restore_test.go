package statebackend_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

func TestACorruptCheckpointFallsBackToTheOneBefore(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		s, store := open(t, config), config.Checkpoints
		want := fill(s, 50, "one")
		save(s, 1)
		before := objects(store)
		fill(s, 60, "two")
		save(s, 2)
		check(s.Close())
		for _, name := range slices.DeleteFunc(objects(store), func(name string) bool { return slices.Contains(before, name) }) {
			sound := readObject(store, name)
			damages := [][]byte{append(bytes.Clone(sound), 'x')}
			if len(sound) > 0 {
				flipped := bytes.Clone(sound)
				flipped[len(sound)/2] ^= 1
				damages = append(damages, flipped, sound[:len(sound)-1], []byte{})
			}
			for _, damaged := range append(damages, nil) {
				if writeObject(store, name, damaged); damaged == nil {
					check(store.Delete(t.Context(), name))
				}
				refused(t, sb.VerifyCheckpoint(t.Context(), store, "default", "default", 2), sb.ErrCorrupt, name)
				id, _, err := sb.LatestCheckpoint(t.Context(), store, "default", "default")
				equal(t, must(id, err), 1)

				s = open(t, elsewhere(t, config))
				equal(t, []uint64{s.Restored().ID, s.Restored().NextID}, []uint64{1, 3})
				refused(t, errors.Join(s.Restored().Skipped...), sb.ErrCorrupt, "checkpoint 2", name)
				equal(t, collect(t, words(s, "words").All()), want)
				check(s.Close())

				exact := elsewhere(t, config)
				exact.RestoreID = 2
				refused(t, errOf(sb.Open(t.Context(), exact)), sb.ErrCorrupt)
			}
			writeObject(store, name, sound)
		}
	})
}

func TestOpenNeverStartsEmptyOrOlderByMistake(t *testing.T) {
	config := heapConfig()
	s, store := open(t, config), config.Checkpoints
	save(s, 1)
	save(s, 2)
	first, second := object(store, "chk-1/slot-"), object(store, "chk-2/slot-")

	outage, unreachable := errors.New("no route"), config
	unreachable.Checkpoints = hookedStore{store, func(_ context.Context, _, name string) error {
		if strings.Contains(name, "chk-2") {
			return outage
		}
		return nil
	}}
	refused(t, errOf(sb.Open(t.Context(), unreachable)), outage)

	unknown := config
	unknown.RestoreID = 9
	refused(t, errOf(sb.Open(t.Context(), unknown)), sb.ErrNoCheckpoint, "checkpoint 9")

	writeObject(store, second, bytes.Replace(readObject(store, second), []byte(`"version":3`), []byte(`"version":4`), 1))
	refused(t, errOf(sb.Open(t.Context(), config)), nil, "format version 4", "upgrade")
	if problem := must(sb.InspectCheckpoint(t.Context(), store, "default", "default", 2)).Problem; !strings.Contains(problem, "version 4") {
		t.Fatalf("the problem is %q", problem)
	}

	writeObject(store, first, nil)
	writeObject(store, second, nil)
	refused(t, errOf(sb.Open(t.Context(), config)), sb.ErrCorrupt, "no checkpoint can be restored")
}

func TestOnlyAPortableCheckpointMovesFromPebbleToTheHeap(t *testing.T) {
	config := pebbleConfig(t)
	s, heap := open(t, config), sb.Config{Checkpoints: config.Checkpoints}
	want := fill(s, 10, "v")
	save(s, 1)
	refused(t, errOf(sb.Open(t.Context(), heap)), nil, "PortableCheckpoint")
	must(must(s.PortableCheckpoint(t.Context(), 2, nil)).Wait(t.Context()))
	equal(t, restoredWords(t, heap), want)
}

func fillRandom(s *sb.Store, keys int) string {
	v := words(s, "words")
	for i := range keys {
		check(v.Set(fmt.Sprint(i), rand.Text()+rand.Text()+rand.Text()))
	}
	return one(v.Get("0"))[0]
}

func localFiles(dir string, suffixes ...string) (paths []string) {
	check(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if slices.Contains(suffixes, filepath.Ext(path)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestARestartReusesSoundLocalFiles(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Checkpoints = hookedStore{config.Checkpoints, func(_ context.Context, op, name string) error {
			if op == "put" && !isBookkeeping(name) && !strings.Contains(name, "/1.slot") && !strings.Contains(name, "chk-1/") {
				return fs.ErrPermission // only the first checkpoint succeeds
			}
			return nil
		}}
		s := open(t, config)
		want := fillRandom(s, 3000)
		part := save(s, 1)
		for range 2 {
			for i := range uint64(10) { // each flushes, so Pebble compacts the checkpoint's tables away
				fillRandom(s, 3000)
				refused(t, errOf(must(s.Checkpoint(t.Context(), 2+i, nil)).Wait(t.Context())), fs.ErrPermission)
			}
			check(s.Close())
			s = open(t, config)
			if r := s.Restored(); r.FetchedBytes > part.Bytes/20 || r.FetchedBytes+r.ReusedBytes != part.Bytes {
				t.Fatalf("fetched %d and reused %d of %d bytes", r.FetchedBytes, r.ReusedBytes, part.Bytes)
			}
			equal(t, one(words(s, "words").Get("0")), []string{want})
		}
		check(s.Close())
		for _, path := range localFiles(config.Dir, ".sst", ".state") {
			data := must(os.ReadFile(path))
			data[len(data)/2] ^= 1
			check(os.WriteFile(path, data, 0o600))
		}
		s = open(t, config)
		equal(t, s.Restored().FetchedBytes > part.Bytes*9/10, true)
		equal(t, one(words(s, "words").Get("0")), []string{want})
	})
}

func TestOldFilesGoLocallyAndFromTheStore(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Keep = 2
		s := open(t, config)
		fillRandom(s, 1000)
		one := save(s, 1).Bytes
		for id := uint64(2); id <= 40; id++ {
			fillRandom(s, 1000)
			save(s, id)
		}
		check(s.Close())
		equal(t, keptIDs(config.Checkpoints), []uint64{39, 40})
		var needed, local int64
		for _, info := range must(sb.ListCheckpoints(t.Context(), config.Checkpoints)) {
			check(sb.VerifyCheckpoint(t.Context(), config.Checkpoints, info.Job, info.Operator, info.ID))
			needed += info.Bytes
		}
		for _, path := range localFiles(config.Dir, ".sst", ".state") {
			local += must(os.Stat(path)).Size()
		}
		if stored := config.Checkpoints.(*checkpoint.Memory).Used(); stored > needed+one || local > 2*needed {
			t.Fatalf("%d bytes are stored and %d are local, for %d that are needed", stored, local, needed)
		}
	})
}

func TestPebbleStoresOnlyWhatTheStoreLacks(t *testing.T) {
	config := pebbleConfig(t)
	config.Budget = nil
	s := open(t, config)
	fillRandom(s, 5000)
	full := save(s, 1).UploadedBytes
	check(s.Close())
	s = open(t, elsewhere(t, config))
	want := fillRandom(s, 50)
	if uploaded := save(s, 2).UploadedBytes; uploaded > full/10 {
		t.Fatalf("uploaded %d bytes after %d", uploaded, full)
	}
	for _, name := range allObjects(config.Checkpoints) { // as when a coordinator in memory restarts
		check(config.Checkpoints.Delete(t.Context(), name))
	}
	save(s, 3)
	got := restoredWords(t, config)
	equal(t, []any{len(got), got["0"]}, []any{5000, want})
}

var writeSamples = flag.Bool("write-samples", false, "add stored samples that are missing from testdata")

func TestStoredSamplesRestore(t *testing.T) {
	now := func() time.Time { return time.Unix(1_700_000_000, 0) }
	ttl := sb.TTL(time.Hour)
	for name, engine := range map[string]sb.Engine{"portable-v1": nil, "pebble-v1": pebbleEngine(), "portable-v2": nil, "pebble-v2": pebbleEngine()} {
		sample := filepath.Join("testdata", name)
		config := sb.Config{Engine: engine, Job: "job", Operator: "op", Checkpoints: checkpoint.NewDir(sample), Now: now}
		if _, err := os.Stat(sample); err != nil && *writeSamples {
			s := open(t, elsewhere(t, config))
			check(errors.Join(words(s, "words").Set("k", "v"), numbers(s, ttl).Append("k", 1, 2), pairs(s).Set("k", "m", 3)))
			save(s, 1)
			check(errors.Join(s.Close(), os.Remove(filepath.Join(sample, ".uploads~"))))
		}
		copied := t.TempDir() // opening it adds a ledger
		check(os.CopyFS(copied, os.DirFS(sample)))
		config.Checkpoints = checkpoint.NewDir(copied)
		s := open(t, elsewhere(t, config))
		equal(t, one(words(s, "words").Get("k")), []string{"v"})
		equal(t, must(numbers(s, ttl).Get("k")), []int{1, 2})
		equal(t, collect(t, pairs(s).Entries("k")), map[string]int{"m": 3})
		equal(t, collect(t, pairs(s).Descend("k", sb.Above("l"))), map[string]int{"m": 3})
	}
}

func TestAStoredDirectoryWithoutCheckpointsOpens(t *testing.T) {
	openKeptSample(t, filepath.Join("testdata", "pebble-kept-v1"))
	openKeptSample(t, filepath.Join("testdata", "pebble-kept-v2"))
}

func openKeptSample(t *testing.T, sample string) {
	config := sb.Config{Engine: pebbleEngine(), Dir: t.TempDir(), Now: func() time.Time { return time.Unix(1_700_000_000, 0) }}
	ttl := sb.TTL(time.Hour)
	if _, err := os.Stat(sample); err != nil && *writeSamples {
		s := open(t, config)
		check(errors.Join(words(s, "words", ttl).Set("k", "v"), numbers(s).Append("k", 1, 2)))
		time.Sleep(2 * time.Second) // the sample is what a crash leaves, with the writes in its journal
		check(os.CopyFS(sample, os.DirFS(config.Dir)))
	}
	config = elsewhere(t, config)
	check(os.CopyFS(config.Dir, os.DirFS(sample)))
	s := open(t, config)
	equal(t, must(numbers(s).Get("k")), []int{1, 2}) // first, so only the stored list of states gives its id
	equal(t, one(words(s, "words", ttl).Get("k")), []string{"v"})
}

// A job whose folder changed would start empty.
func TestTheFoldersOfJobsAreStable(t *testing.T) {
	config := heapConfig()
	config.Job, config.Operator = "a/b", "count"
	save(open(t, config), 1)
	equal(t, filepath.Dir(objects(config.Checkpoints)[0]), "a_b.c14cddc033f64b9dea80ea67/count/chk-1")
}

func TestOffsetsAfterARescale(t *testing.T) {
	config := heapConfig()
	stores := openSlots(t, config, 2)
	for slot, s := range stores {
		must(must(s.Checkpoint(t.Context(), 1, []byte{byte(slot)})).Wait(t.Context()))
	}
	equal(t, openSlots(t, config, 2)[1].Restored().Offset, []byte{1})
	refused(t, errOf(sb.Open(t.Context(), config)), nil, "offsets of their own", "TakeOffsets")
	config.TakeOffsets = true
	rescaled := open(t, config).Restored()
	equal(t, rescaled.Offset, nil)
	equal(t, rescaled.Offsets, [][]byte{{0}, {1}})
}
