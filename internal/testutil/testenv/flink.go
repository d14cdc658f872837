package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// The releases of Flink that scripts/setup installs. The plug-in that ships is built against the newest.
const (
	OldestFlink = "1.19.0"
	NewestFlink = "2.2.0"
)

// FlinkHome is where scripts/setup installs a release of Flink.
func FlinkHome(version string) string {
	return filepath.Join(ToolsDir(), "flink-"+version, "pyflink")
}

// Flink returns the FlinkHome of a release, and skips the test without it.
func Flink(t testing.TB, version string) string {
	t.Helper()
	if _, err := os.Stat(FlinkHome(version)); err != nil {
		Missing(t, "Flink "+version)
	}
	return FlinkHome(version)
}
