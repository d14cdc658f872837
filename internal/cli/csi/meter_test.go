package csi

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// e2e/kubernetes has the kernel's own files, of cgroup v1.
func TestMeterFollowsAPodUnderCgroupV2(t *testing.T) {
	m := meter{cgroups: t.TempDir(), podUID: "12-ab"}
	if _, known := m.read([]string{"8:0"}, 1); known {
		t.Error("a pod that has no group yet has figures")
	}
	group := filepath.Join(m.cgroups, "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice")
	testenv.Must(t, os.MkdirAll(group, 0o700))
	for _, step := range []struct {
		stat  string
		parts int
		want  counts
	}{
		{"8:16 rbytes=9 wbytes=9 rios=9 wios=9\n", 1, counts{}},
		{"8:16 rbytes=99 wbytes=99 rios=99 wios=99\n8:0 rbytes=300 wbytes=400 rios=10 wios=20 dbytes=7 dios=7\n", 1, counts{10, 20, 300, 400}},
		{"8:0 rbytes=200 wbytes=400 rios=4 wios=20\n", 1, counts{10, 20, 300, 400}},
		{"8:0 rbytes=400 wbytes=400 rios=8 wios=20\n", 2, counts{12, 20, 400, 400}},
	} {
		testenv.Must(t, os.WriteFile(filepath.Join(group, "io.stat"), []byte(step.stat), 0o600))
		if got, known := m.read([]string{"8:0"}, step.parts); !known || got != step.want {
			t.Errorf("after %q: got %v, %t, want %v", step.stat, got, known, step.want)
		}
	}
}
