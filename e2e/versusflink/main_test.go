package main

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// compare fails unless both sides have the same results.
func TestBothSidesDoTheSameWork(t *testing.T) {
	testenv.Program(t, "javac")
	homes, _ := filepath.Glob(filepath.Join(testenv.ToolsDir(), "flink/lib/python3.*/site-packages/pyflink"))
	if len(homes) == 0 {
		testenv.Missing(t, "Flink")
	}
	t.Setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1") // starts sooner; speed is not tested here
	var out strings.Builder
	err := compare(t.Context(), &out, homes[0], "rocksdb", workload{keys: 500, events: 10_000, rounds: 1, pause: 100 * time.Millisecond})
	if err != nil || strings.Count(out.String(), "×") != 3 {
		t.Errorf("%v\n%s", err, out.String())
	}
}
