package spreadfs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestDamagedCopyInTheHomeDoesNotCostTheGoodOne(t *testing.T) {
	l := filled(t, 3, 2)
	for name, disks := range holders(l.paths) {
		if disks[0] == 0 {
			must(t, os.Truncate(filepath.Join(l.paths[0], name), 10))
		}
	}
	expectTables(t, openStore(t, l.options(2)), 6, 100)
}

func TestStrayThatCouldNotBeSweptNeverPassesForALaterTable(t *testing.T) {
	l := filled(t, 3, 1)
	must(t, os.WriteFile(filepath.Join(l.paths[1], tableName(9)), contents(1, 500), 0o644))
	l.inject(func(op string, disk int, _ string) error {
		if disk == 1 && (op == "create" || op == "remove") {
			return syscall.EROFS
		}
		return nil
	})
	o := l.options(1)
	o.Dirs[0].Weight = 0
	s := openStore(t, o)
	put(t, s, tableName(9), contents(2, 100))
	must(t, s.Close())
	l.heal()
	for range 2 {
		s = openStore(t, o)
		expectFile(t, s, tableName(9), contents(2, 100))
		expectTables(t, s, 6, 100)
		must(t, s.Close())
		expectTidy(t, s, l.paths)
	}
}

func TestMirrorCanLoseItsFirstHomeAtEveryStepOfOpening(t *testing.T) {
	l := filled(t, 3, 2)
	steps := make(chan picture, 1000)
	l.inject(func(op string, _ int, _ string) error {
		if op == "sync" || op == "remove" {
			steps <- l.cut(0b111)
		}
		return nil
	})
	must(t, openStore(t, l.options(2)).Close())
	for len(steps) > 0 {
		s := openStore(t, (<-steps).boot(t).options(2, 1, 2))
		expectFile(t, s, manifest, []byte("manifest"))
		expectTables(t, s, 6, 100)
		must(t, s.Close())
	}
}

func TestDrainingDiskIsASecondHomeIfThereIsNoOther(t *testing.T) {
	l := newLab(t, 2)
	o := l.options(2)
	o.Dirs[1].Drain = true
	if s := openStore(t, o); !whole(s) {
		t.Errorf("got %+v", s.Stats())
	}
}

func TestDiskThatTheAdviceFailedIsSweptWhenItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := filled(t, 3, 2)
		s := openStore(t, l.options(2))
		dirs := l.dirs()
		dirs[0].Failed = true
		must(t, s.Advise(dirs))
		time.Sleep(10 * time.Second)
		l.drain(s)
		time.Sleep(10 * time.Second)
		if s.Stats().Dirs[0].Failed {
			t.Error("the disk was not taken back")
		}
		must(t, s.Close())
		expectTidy(t, s, l.paths)
	})
}

func TestSlowReadsDoNotPileUpOnADiskThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := filled(t, 2, 2)
		s := openStore(t, l.options(2))
		hung, thaw := make(chan struct{}, 100), make(chan struct{})
		defer synctest.Wait() // what was stuck must end before the directories are removed
		defer close(thaw)
		l.inject(func(op string, disk int, _ string) error {
			if op == "read" && disk == 0 {
				hung <- struct{}{}
				<-thaw
			} else if op == "read" {
				time.Sleep(time.Second)
			}
			return nil
		})
		expectTables(t, s, 6, 100)
		if len(hung) > 1 {
			t.Errorf("%d reads wait for the disk", len(hung))
		}
	})
}

func TestCloseGivesUpOnAHomeThatHangsInAMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := filled(t, 3, 1)
		s := openStore(t, l.options(1))
		thaw := make(chan struct{})
		defer synctest.Wait() // what was stuck must end before the directories are removed
		defer close(thaw)
		l.inject(func(op string, disk int, _ string) error {
			if disk == 0 && slices.Contains([]string{"rename", "sync"}, op) {
				<-thaw
			}
			return nil
		})
		l.drain(s, 0, 1)
		time.Sleep(time.Second / 2)
		if err := s.Close(); !errors.Is(err, errStalled) {
			t.Errorf("got %v", err)
		}
	})
}
