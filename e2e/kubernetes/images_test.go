package kubernetes_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// image is the name that the shipped manifests have.
const image = "example.com/allocd:v1"

// buildPrograms returns a folder with allocd, the Flink plug-in and the test jobs.
func buildPrograms(t *testing.T) string {
	dir := t.TempDir()
	testenv.Program(t, "javac")
	for _, command := range [][]string{
		// Static like the Dockerfile's build, but from the packages that the go command has compiled already.
		{"go", "build", "-buildvcs=false", "-ldflags=-w -linkmode=external -extldflags=-static", "-o", dir, "./cmd/allocd"},
		{"make", "flink", "FLINK_BUILD=" + dir, "FLINK_HOME=" + testenv.Flink(t, testenv.NewestFlink)},
		{"make", "flink-test-jobs", "FLINK_BUILD=" + dir, "FLINK_HOME=" + testenv.Flink(t, testenv.OldestFlink)},
	} {
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, command[0]), command[1:]...)
		cmd.Dir = testenv.ModuleRoot()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	return dir
}

// loadImages stands in for a registry. allocd's image is laid out as the Dockerfile does it. Flink's borrows
// the machine's /usr and the tools' folder, which its pods must mount.
func (c cluster) loadImages(programs string) {
	c.run(fmt.Sprintf(`programs=%q flink=%q load="bash $PWD/e2e/kubernetes/testdata/image.sh"
		mkdir /run/images; cd /run/images
		install -D "$programs/allocd" allocd/usr/local/bin/allocd
		install -D -m 644 "$programs/allocd-flink.jar" allocd/usr/local/share/allocd/allocd-flink.jar
		$load %s $PWD/allocd '{"User": "65532:65532", "Entrypoint": ["allocd"], "Env": ["PATH=/usr/local/bin"]}'
		ctr -n k8s.io images tag %[3]s example.com/allocd:v2

		install -D "$TOOLS/engine/usr/bin/busybox" busybox/bin/busybox
		for program in $(busybox --list | grep -vx busybox); do ln -s busybox busybox/bin/$program; done
		$load test.invalid/pause:1 $PWD/busybox '{"Entrypoint": ["/bin/sleep", "86400"]}'
		$load docker.io/library/busybox:1.37 $PWD/busybox '{"Env": ["PATH=/bin"]}'
		cp -a allocd/usr busybox
		$load test.invalid/task:1 $PWD/busybox '{"Env": ["PATH=/bin:/usr/local/bin"]}'

		mkdir -p flink/{etc,opt/flink/{lib,usrlib}}
		mkdir -m 1777 flink/tmp flink/opt/flink/{conf,log}
		ln -s usr/{bin,lib,lib64} flink
		cp -r "$flink/bin" flink/opt/flink
		cp "$programs/test-jobs.jar" flink/opt/flink/usrlib
		for jar in "$flink"/lib/{flink-dist,log4j}*.jar; do ln -s "/tools${jar#"$TOOLS"}" flink/opt/flink/lib; done
		chmod -R a+rX flink
		$load test.invalid/flink:1 $PWD/flink '{"Env": ["PATH=/usr/bin"]}'`, programs, testenv.FlinkHome(testenv.OldestFlink), image))
}
