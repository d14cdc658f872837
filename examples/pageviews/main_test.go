package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

const sampleReport = `VIEWS  VISITORS  PAGE
13     4         (all pages)
5      3         /
4      3         /docs/
2      2         /docs/install
2      2         /pricing
`

func sample(t *testing.T) string {
	t.Helper()
	log, err := os.ReadFile("sample.log")
	if err != nil {
		t.Fatal(err)
	}
	return string(log)
}

func report(t *testing.T, o options, log string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.log")
	if err := os.WriteFile(path, []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	o.top, o.checkpointEvery = 20, 1000
	var out strings.Builder
	if err := run(t.Context(), o, path, &out); err != nil {
		return err.Error()
	}
	return out.String()
}

func TestSampleAsPeopleSaveIt(t *testing.T) {
	log := sample(t)
	for name, saved := range map[string]string{
		"plain":         log,
		"Windows":       "\ufeff" + strings.ReplaceAll(log, "\n", " \r\n\r\n"),
		"UTF-16":        "\xff\xfe" + strings.Join(strings.Split(log, ""), "\x00") + "\x00",
		"unended":       strings.TrimSpace(log),
		"virtual hosts": "example.org:443 " + strings.ReplaceAll(strings.TrimSpace(log), "\n", "\nexample.org:443 "),
	} {
		if got := report(t, options{}, saved); got != sampleReport {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestGrowingLogIsCountedOnceAcrossBackends(t *testing.T) {
	log := sample(t)
	heap := options{checkpoints: t.TempDir()}
	pebble := options{checkpoints: heap.checkpoints, pebble: true, daemon: testenv.StartDaemon(t, "--dir", t.TempDir()).Addr}

	report(t, heap, log[:strings.Index(log, "/pricing")]) // ends in the middle of line 5
	for _, resumed := range []string{"4", "18"} {
		if got, want := report(t, pebble, log), sampleReport+"\nResumed from a checkpoint after line "+resumed+".\n"; got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	}
	_, rotated, _ := strings.Cut(log, "\n")
	if got := report(t, pebble, rotated); !strings.Contains(got, "25     4         (all pages)") {
		t.Errorf("a rotated log must add to the counts:\n%s", got)
	}
}

func TestWithoutCheckpointsEachRunOnPebbleCountsAfresh(t *testing.T) {
	plain := options{pebble: true, daemon: testenv.StartDaemon(t, "--dir", t.TempDir()).Addr}
	checkpointed := plain
	checkpointed.checkpoints = t.TempDir()
	for run, o := range []options{plain, plain, checkpointed, plain} {
		if got := report(t, o, sample(t)); got != sampleReport {
			t.Errorf("run %d:\n%s", run, got)
		}
	}
}

func TestOtherLinesAreReported(t *testing.T) {
	for log, want := range map[string]string{
		sample(t) + "restarting\n":                        "Format: 1, the first at line 19",
		strings.Repeat("x", 3*maxLine) + "\n" + sample(t): sampleReport + "\nLines skipped for not being in the Common or Combined Log Format: 1, the first at line 1.",
		strings.ReplaceAll(sample(t), "\n", "\r"):         `lines end without \n`,
		"\n" + `{"path": "/"}`:                            "line 2 is not in the Common or Combined Log Format",
		"":                                                "VIEWS  VISITORS  PAGE\n",
	} {
		if got := report(t, options{}, log); !strings.Contains(got, want) {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}

func TestAWrongFileDoesNotCostThePlaceInTheLog(t *testing.T) {
	o := options{checkpoints: t.TempDir(), final: true}
	for _, log := range []string{sample(t), "", "not a log\n"} {
		report(t, o, log)
	}
	if got := report(t, o, sample(t)); !strings.HasPrefix(got, sampleReport) {
		t.Error(got)
	}
}
