package kubernetes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

func render(t *testing.T, values string) (string, error) {
	helm := exec.CommandContext(t.Context(), tool(t, "kubernetes/bin/helm"), "template", "allocd", "packaging/chart", "--values", "-")
	helm.Dir, helm.Stdin, helm.Env = testenv.ModuleRoot(), strings.NewReader(values), []string{"HOME=" + t.TempDir()}
	out, err := helm.CombinedOutput()
	return string(out), err
}

func TestPlainManifestsAreTheCharts(t *testing.T) {
	tool(t, "kubernetes/bin/helm")
	path := filepath.Join(t.TempDir(), "allocd.yaml")
	if out, err := exec.CommandContext(t.Context(), testenv.Program(t, "make"), "-C", testenv.ModuleRoot(), "manifests", "MANIFESTS="+path).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	rendered, err := os.ReadFile(path)
	testenv.Must(t, err)
	if string(rendered) != example(t, "allocd.yaml") {
		t.Error(`packaging/kubernetes/allocd.yaml is out of date; run "make manifests"`)
	}
}

func TestChartNamesMistakes(t *testing.T) {
	for values, want := range map[string]string{
		`{}`:                                            "image must name",
		`{image: i, toleration: []}`:                    "toleration",
		`{image: i, disks: []}`:                         "disks",
		`{image: i, disks: [/mnt/disks2/a]}`:            "none of diskRoots",
		`{image: i, disks: [{pattern: "/data/*"}]}`:     "none of diskRoots",
		`{image: i, disks: ["/mnt/disks/*"]}`:           "{pattern:",
		`{image: i, tokens: {read: {secret: ""}}}`:      "tokens.read.secret",
		`{image: i, settings: {token_file: /etc/mine}}`: "which the chart sets",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, %.600s; want an error with %q", values, err, out, want)
		}
	}
}

// These are the values that TestNode does not run.
func TestChartRendersTheOtherChoices(t *testing.T) {
	out, err := render(t, `{image: i, csi: {enabled: false}, settings: {max-leases: 2000000},
		zookeeper: {connect: "zk:2281", tls: {secret: zk, clientCertificate: true}}}`)
	for text, want := range map[string]bool{
		"privileged": false, "CSIDriver": false, "kubelet": false, "max-leases: 2000000\n": true,
		"zk-ca-file: /etc/allocd/credentials/zk-ca-file": true, `{key: "tls.key", path: zk-key-file}`: true,
	} {
		if err != nil || strings.Contains(out, text) != want {
			t.Errorf("want %q to be there: %t; got %v\n%s", text, want, err, out)
		}
	}
}
