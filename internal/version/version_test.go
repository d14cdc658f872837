package version

import (
	"bytes"
	"encoding/json"
	"runtime"
	"runtime/debug"
	"testing"
)

func TestDescribesEachKindOfBuild(t *testing.T) {
	platform := runtime.Version() + ", " + runtime.GOOS + "/" + runtime.GOARCH
	clone := []debug.BuildSetting{
		{Key: "vcs.revision", Value: "0123456789abcdef0123"},
		{Key: "vcs.time", Value: "2026-01-02T03:04:05Z"},
		{Key: "vcs.modified", Value: "true"},
	}
	for _, c := range []struct {
		release, module string
		settings        []debug.BuildSetting
		want            string
	}{
		{"", "", nil, "allocd devel (" + platform + ")"},
		{"", "(devel)", nil, "allocd devel (" + platform + ")"},
		{"", "v1.2.0", nil, "allocd v1.2.0 (" + platform + ")"},
		{"v2.0.0", "v1.2.0", clone, "allocd v2.0.0 (" + platform + ", commit 0123456789ab of 2026-01-02T03:04:05Z, modified)"},
	} {
		info := &debug.BuildInfo{Main: debug.Module{Version: c.module}, Settings: c.settings}
		if got := describe(c.release, info).String(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestJSONIsOneDocument(t *testing.T) {
	var out bytes.Buffer
	cmd := Command()
	cmd.SetOut(&out)
	cmd.SetArgs([]string{"--json"})
	if err := cmd.Execute(); err != nil {
		t.Fatal(err)
	}
	var got map[string]any
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || got["version"] != String() || got["go"] != runtime.Version() {
		t.Fatalf("got %s (%v)", &out, err)
	}
}
