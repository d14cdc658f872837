package stripe_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/e2e/stripe/guest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

// The guest has cgroup v2, whichever kind the host has.
func TestRigWorksUnderCgroupV2(t *testing.T) {
	spec := guest.Spec{Kit: filepath.Join(testenv.ToolsDir(), "guest")}
	if err := guest.Check(spec.Kit); err != nil {
		testenv.Missing(t, "a QEMU guest ("+err.Error()+")")
	}
	spec.Programs = map[string]string{"rig.test": filepath.Join(t.TempDir(), "rig.test")}
	for _, name := range []string{"sh", "fsfreeze", "umount", "rm"} { // BusyBox's lack options that the rig uses
		spec.Programs[name] = testenv.Program(t, name)
	}
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", spec.Programs["rig.test"], "./internal/testutil/rig")
	build.Dir = testenv.ModuleRoot()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	g, err := guest.Boot(patiently(t), spec)
	must(t, err)
	defer g.Close()
	m := machine{g}

	m.sh(t, "mount -t cgroup2 cgroup2 /sys/fs/cgroup; mkdir -p /sys/fs/cgroup/user.slice/session")
	const enter = "echo $$ >/sys/fs/cgroup/user.slice/session/cgroup.procs; "
	contains(t, m.sh(t, enter+"rig.test -test.v -test.run Limit"), "SKIP", "IOAccounting=yes")
	out := m.sh(t, enter+"echo +io >/sys/fs/cgroup/cgroup.subtree_control; TEST_STRICT=1 rig.test -test.v -test.run 'Limit|LeavesNothing'")
	if strings.Count(out, "--- PASS") < 3 {
		t.Error(out)
	}
}
