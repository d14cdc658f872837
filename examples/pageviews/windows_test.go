package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// TestMain lets the test binary stand in for the program, so that it can be killed.
func TestMain(m *testing.M) {
	dir, daemon := os.Getenv("PAGEVIEWS_DIR"), os.Getenv("PAGEVIEWS_DAEMON")
	if dir == "" {
		os.Exit(m.Run())
	}
	o := options{
		checkpoints: dir + "/checkpoints", windows: dir + "/windows", pebble: daemon != "", daemon: daemon,
		final: true, top: 20, lateness: time.Minute, checkpointEvery: 100,
	}
	if err := run(context.Background(), o, dir+"/log", os.Stdout); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func viewAt(at time.Time, visitor int, page string) string {
	return fmt.Sprintf("192.0.2.%d - - [%s] \"GET %s HTTP/1.1\" 200 1\n", visitor, at.Format("02/Jan/2006:15:04:05 -0700"), page)
}

// disorderlyLog returns a log, and the rows that it makes with a lateness of a minute, sorted.
func disorderlyLog(lines int) (_ string, rows []string, late int) {
	type cell struct{ start, page string }
	var log strings.Builder
	var newest time.Time
	random, visits := rand.New(rand.NewPCG(1, 2)), map[cell][]int{}
	for i := range lines {
		at := time.Unix(1_700_000_000+int64(2*i-random.IntN([]int{30, 30, 30, 600}[i%4])), 0).UTC()
		visitor, page := random.IntN(100), fmt.Sprint("/", random.IntN(4))
		log.WriteString(viewAt(at.In(time.FixedZone("", 900*random.IntN(9))), visitor, page))
		newest = slices.MaxFunc([]time.Time{newest, at}, time.Time.Compare)
		start := time.Unix(at.Unix()/300*300, 0).UTC()
		if newest.Sub(start) >= 6*time.Minute {
			late++
			continue
		}
		for _, page := range []string{page, "(all pages)"} {
			c := cell{start.Format(time.RFC3339), page}
			visits[c] = append(visits[c], visitor)
		}
	}
	for c, visitors := range visits {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%s\n", c.start, len(visitors), len(slices.Compact(slices.Sorted(slices.Values(visitors)))), c.page))
	}
	rows = append(rows, "START\tVIEWS\tVISITORS\tPAGE\n")
	slices.Sort(rows)
	return log.String(), rows, late
}

func contentOf(path string) string {
	content, _ := os.ReadFile(path) // one that is missing is empty
	return string(content)
}

func TestEachWindowIsWrittenOnceAcrossKills(t *testing.T) {
	log, want, late := disorderlyLog(6000)
	table, _, _ := strings.Cut(report(t, options{}, log), "\n\n")
	for engine, daemon := range map[string]string{"heap": "", "pebble": testenv.StartDaemon(t, "--dir", t.TempDir()).Addr} {
		t.Run(engine, func(t *testing.T) {
			dir := t.TempDir()
			testenv.Must(t, os.WriteFile(dir+"/log", []byte(log), 0o600))
			seen, kills := "", 0
			for finished := false; !finished; {
				var out strings.Builder
				job := exec.CommandContext(t.Context(), os.Args[0])
				job.Env, job.Stdout, job.Stderr = append(os.Environ(), "PAGEVIEWS_DIR="+dir, "PAGEVIEWS_DAEMON="+daemon), &out, &out
				testenv.Must(t, job.Start())
				ended := make(chan error, 1)
				go func() { ended <- job.Wait() }()
				// Each run gets some way, and is then killed at no particular step.
				for len(ended) == 0 && len(contentOf(dir+"/windows")) < len(seen)+500 {
					time.Sleep(time.Millisecond)
				}
				time.Sleep(rand.N(10 * time.Millisecond))
				_ = job.Process.Kill() // it may have ended
				if finished = <-ended == nil; job.ProcessState.ExitCode() > 0 {
					t.Fatal(out.String())
				} else if !finished {
					kills++
				} else if !strings.HasPrefix(out.String(), table) || !strings.Contains(out.String(), fmt.Sprintf("totals: %d.", late)) {
					t.Errorf("got:\n%s\nwant %d late, and:\n%s", &out, late, table)
				}
				before := seen
				if seen = contentOf(dir + "/windows"); !strings.HasPrefix(seen, before) {
					t.Fatalf("the output was\n%s\nand is now\n%s", before, seen)
				}
			}
			if got := slices.Sorted(strings.Lines(seen)); !slices.Equal(got, want) || kills == 0 {
				t.Errorf("after %d kills, got:\n%s\nwant:\n%s", kills, got, want)
			}
		})
	}
}

func TestOutputThatWasCutOffIsCompletedAndAnyOtherIsRefused(t *testing.T) {
	o := options{checkpoints: t.TempDir(), windows: filepath.Join(t.TempDir(), "windows")}
	log := sample(t)
	report(t, o, log)
	whole := contentOf(o.windows)
	testenv.Must(t, os.Truncate(o.windows, 40))
	if report(t, o, log); contentOf(o.windows) != whole || strings.Contains(whole, "10:50") {
		t.Errorf("got:\n%s\nwant, with the last window still open:\n%s", contentOf(o.windows), whole)
	}
	for _, content := range []string{whole[:40], whole + "more"} {
		testenv.Must(t, os.WriteFile(o.windows, []byte(content), 0o600))
		if got := report(t, o, log); !strings.Contains(got, "put its output back") || contentOf(o.windows) != content {
			t.Error(got)
		}
	}
	if got := report(t, options{checkpoints: o.checkpoints}, log); !strings.Contains(got, "name their file") {
		t.Error(got)
	}
}

func TestALineFromTheFutureMakesNoOtherLate(t *testing.T) {
	log := viewAt(time.Now().AddDate(10, 0, 0), 1, "/") + sample(t)
	if got := report(t, options{windows: filepath.Join(t.TempDir(), "windows")}, log); !strings.HasPrefix(got, "VIEWS") || strings.Contains(got, "lateness") {
		t.Error(got)
	}
}

func TestTheFilterGrowsWithItsVisitors(t *testing.T) {
	const visitors = 100_000
	var w window
	for i := range 2 * visitors {
		if w.isNew(fmt.Sprint(i % visitors)) {
			w.Visitors++
		}
	}
	if w.Visitors > visitors || w.Visitors < visitors-2 || len(w.Filter) > 16*visitors {
		t.Errorf("%d visitors in %d bytes", w.Visitors, len(w.Filter))
	}
}
