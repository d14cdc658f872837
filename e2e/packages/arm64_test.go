//go:build slow

package packages

import (
	"encoding/json"
	"maps"
	"os/exec"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// The demo starts copies of itself, so the kernel must know the emulator. In a user namespace, that table is private.
const emulate = `
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
printf '%s' ':arm64:M::\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00::'"$0:F" >/proc/sys/fs/binfmt_misc/register
tar -xzf allocd_*_linux_arm64.tar.gz --strip-components=1
./allocd version | grep -q linux/arm64
echo to be or not to be >text
./allocd demo --json text`

func TestArm64RunsItsDemo(t *testing.T) {
	emulator, dist := testenv.Program(t, "qemu-aarch64-static"), t.TempDir()
	build := exec.CommandContext(t.Context(), testenv.Program(t, "make"), "dist", "ARCHES=arm64", "VERSION="+version, "DIST="+dist,
		"FLINK_HOME="+testenv.Flink(t, testenv.NewestFlink))
	build.Dir = testenv.ModuleRoot()
	_, err := output(build)
	must(t, err)

	demo := exec.CommandContext(t.Context(), "unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", emulate, emulator)
	demo.Dir = dist
	out, err := output(demo)
	must(t, err)
	var result struct{ Counts map[string]int }
	must(t, json.Unmarshal([]byte(out), &result))
	if want := map[string]int{"to": 2, "be": 2, "or": 1, "not": 1}; !maps.Equal(result.Counts, want) {
		t.Errorf("the demo counted %v, want %v", result.Counts, want)
	}
}
