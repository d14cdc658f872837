package docker_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// importStandIns makes local images to take the place of the official ones, so that the test pulls
// nothing. Each is BusyBox and little else. It returns the variables that name them.
func importStandIns(t *testing.T, e *engine) []string {
	t.Helper()
	// Static like the Dockerfile's build, but from the packages that the go command has compiled already.
	programs := build(t, "-ldflags=-s -w -linkmode=external -extldflags=-static", "./cmd/allocd", "./examples/skewedload")
	prometheus, err := filepath.EvalSymlinks(testenv.Program(t, "prometheus"))
	must(t, err)

	return []string{
		"GO_IMAGE=" + importImage(t, e, "go", map[string]string{
			"usr/bin/go":                        "testdata/go.sh",
			"built":                             programs,
			"etc/ssl/certs/ca-certificates.crt": os.DevNull,
		}),
		"ZOOKEEPER_IMAGE=" + importImage(t, e, "zookeeper", map[string]string{"start": "testdata/zookeeper.sh"}, `CMD ["/start"]`),
		"PROMETHEUS_IMAGE=" + importImage(t, e, "prometheus", map[string]string{"opt/prometheus": prometheus},
			`CMD ["/opt/prometheus", "--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]`),
	}
}

// importImage adds files, given by their place in the image, to BusyBox.
func importImage(t *testing.T, e *engine, name string, files map[string]string, instructions ...string) string {
	t.Helper()
	root := t.TempDir()
	files["opt/busybox/busybox"] = filepath.Join(e.root, "usr/bin/busybox")
	for place, source := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, place)), 0o755))
		output(t, exec.Command("cp", "-RL", "--copy-contents", source, filepath.Join(root, place)))
	}
	// The links under /usr serve until testdata/standins.yaml mounts the machine's own there.
	for _, folder := range []string{"usr/bin", "tmp"} {
		must(t, os.MkdirAll(filepath.Join(root, folder), 0o755))
	}
	for link, target := range map[string]string{
		"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib64", "opt/busybox/wget": "busybox",
		"usr/bin/sh": "/opt/busybox/busybox", "usr/bin/mkdir": "/opt/busybox/busybox", "usr/bin/cp": "/opt/busybox/busybox",
		"usr/bin/rm": "/opt/busybox/busybox",
	} {
		must(t, os.Symlink(target, filepath.Join(root, link)))
	}
	archive := filepath.Join(t.TempDir(), "image.tar")
	output(t, exec.Command("tar", "-C", root, "-cf", archive, "."))
	image := "stand-in/" + name
	instructions = append(instructions, "ENV PATH=/opt/busybox:/usr/bin")
	e.docker("import", "--change", strings.Join(instructions, "\n"), archive, image)
	return image
}
