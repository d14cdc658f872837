package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func load(t *testing.T, file string, environ []string, args ...string) (Config, []string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "allocd.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(Default()).AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	c, unknown, err := Load(flags, append(environ, "ALLOCD_CONFIG="+path))
	c.File = ""
	return c, unknown, err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	c, unknown, err := load(t, "grace: 1s\nlease_ttl: 1s\nrelocate-after: 1s\ndirs: [/file]\nzk: [a, b/prod]\n",
		[]string{"ALLOCD_GRACE=2s", "ALLOCD_LEASE_TTL= 2s ", "ALLOCD_DIR=/env", "ALLOCD_LISTEN=:1, :2", "ALLOCD_ADDR=x", "ALLOCD_GARCE=1s", "ALLOCD_POLICY="},
		"--grace", "3s", "--dir", "/a, /b,", "--dir", "/c")
	want := Default()
	want.Grace, want.LeaseTTL, want.RelocateAfter = 3*time.Second, 2*time.Second, time.Second
	want.Disks, want.Listen, want.ZooKeeper.Connect = []Disk{{Path: "/a"}, {Path: "/b"}, {Path: "/c"}}, []string{":1", ":2"}, "a,b/prod"
	if err != nil || !reflect.DeepEqual(c, want) || !reflect.DeepEqual(unknown, []string{"ALLOCD_GARCE"}) {
		t.Errorf("got %+v, unknown %v, %v", c, unknown, err)
	}
}

func TestDirectoryIsWhatWasMeantOrIsRefused(t *testing.T) {
	odd := filepath.Join(t.TempDir(), "a,", "$b; *")
	if err := os.MkdirAll(odd, 0o700); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"/mnt/a,/mnt/b": "[/mnt/a /mnt/b]", "a, b": "[a b]", "/mnt/my disk/ä:1": "[/mnt/my disk/ä:1]", odd: "[" + odd + "]",

		"/mnt/a,b": "create it first", ",": "no path", "file:///mnt/a": "a URL", "s3://bucket/a": "a URL", `D:\state`: "another system",
		"/mnt/a:/mnt/b": "several", "/mnt/a;/mnt/b": "several", "/mnt/a|/mnt/b": "several", "/mnt/a /mnt/b": "several",
		"/mnt/disk*/x": "a pattern", "/mnt/d{1,2}": "create it first", "$DISK/x": "a variable", "~bob/x": "a home", "--policy": "a flag",
		`"/mnt/a"`: "stray quotes", "/dev/sdzz9": "a device",
	} {
		for way, given := range map[string]struct {
			file          string
			environ, args []string
		}{
			"flag": {args: []string{"--dir", text}}, "variable": {environ: []string{"ALLOCD_DIR=" + text}},
			"file": {file: fmt.Sprintf("dirs: %q", text)}, "file's path": {file: fmt.Sprintf("dirs: [{path: %q}]", text)},
		} {
			c, _, err := load(t, given.file, given.environ, given.args...)
			if got := fmt.Sprint((*diskList)(&c.Disks).GetSlice()); (err == nil && got != want) || (err != nil && !strings.Contains(err.Error(), want)) {
				t.Errorf("%q as a %s: got %s, %v; want %s", text, way, got, err, want)
			}
		}
	}
	if _, _, err := load(t, "data-dir: s3://bucket", nil); err == nil || !strings.Contains(err.Error(), "data-dir") {
		t.Errorf("got %v", err)
	}
}

func TestLeasedDirectoryOfARunIsNoDisk(t *testing.T) {
	if c, _, err := load(t, "", []string{"ALLOCD_DIR=/leased", "ALLOCD_LEASE=x"}); err != nil || c.Disks != nil {
		t.Errorf("got %+v, %v", c.Disks, err)
	}
}

func TestShippedExampleHoweverItIsSaved(t *testing.T) {
	example, err := os.ReadFile("../../packaging/allocd.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if c, _, err := load(t, string(example), nil); err != nil || c.DataDir != "/var/lib/allocd" {
		t.Fatalf("got %+v, %v", c, err)
	}
	// Its commented-out settings are those whose # has no space after it, or more than one.
	full := string(example)
	for _, prefix := range []string{"  ", "token", "operator", "task", "zk"} {
		full = strings.ReplaceAll(full, "\n#"+prefix, "\n"+prefix)
	}
	want, _, err := load(t, full, nil)
	if ssd := (Disk{"/mnt/disk2/allocd", false, []string{"ssd"}, 3000, 125 << 20}); err != nil || len(want.Disks) != 2 || !reflect.DeepEqual(want.Disks[1], ssd) {
		t.Fatalf("got %+v, %v", want, err)
	}
	utf16 := "\xff\xfe" + strings.Join(strings.Split(full, ""), "\x00") + "\x00"
	for _, saved := range []string{"\ufeff" + full, strings.ReplaceAll(full, "\n", "  \r\n"), utf16, "---\n" + full + "---\n", strings.TrimSpace(full)} {
		if got, _, err := load(t, saved, nil); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%.30q: got %+v, %v", saved, got, err)
		}
	}
}

func TestMistakesNameThemselves(t *testing.T) {
	for file, want := range map[string]string{
		"policy: random\ngarce: 1h":                `line 2: "garce": unknown key`,
		"grace: 60":                                `"grace": "60" is not a duration with a unit`,
		"grace: -1s":                               "grace is -1s",
		"grace: [1s, 2s]":                          "one value",
		"lease-ttl: 1s\nlease_ttl: 2s":             "given twice",
		"policy: fastest":                          `"fastest" is no policy`,
		"full-above: 95":                           "full-above is 95",
		"full-above: NaN":                          "full-above is NaN",
		"full-above: 0,9":                          `"0,9" is not a fraction`,
		"usable-below: 0.99":                       "usable-below is 0.99",
		"dirs:\n- path: /a\n  label: ssd":          `line 3: "label": unknown key`,
		"dirs:\n- labels: [ssd]":                   "line 2 has no path",
		"dirs:\n-\n- /a":                           "has no path",
		"dirs:\n- {path: /a, bandwidth: 125}":      "with a unit",
		"dirs:\n- {path: /a, bandwidth: '1,5 GB'}": "with a unit",
		"dirs:\n- {path: /a, iops: lots}":          `"lots" is not a positive whole number`,
		"zk:\n  connect: a":                        "plain values",
		"```yaml\ngrace: 1s\n```":                  "Markdown fence",
		"grace:\u00a01s":                           "no-break spaces",
		"dirs:\n\u00a0\u00a0- /a":                  "no-break spaces",
		"dirs:\n-\u00a0/a":                         "no-break spaces",
		"just words":                               `"key: value"`,
		"dirs:\n\t- /a":                            "line 2",
		"grace: 1s\n---\ngrace: 2s":                "one YAML document",
		strings.Repeat("# filler\n", 200_000):      "larger than the limit",
	} {
		if _, _, err := load(t, file, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", file, err, want)
		}
	}
	if _, _, err := load(t, "", []string{"ALLOCD_MAX_LEASES=many"}); err == nil || !strings.Contains(err.Error(), `ALLOCD_MAX_LEASES: "many"`) {
		t.Errorf("got %v", err)
	}
}

func FuzzFile(f *testing.F) {
	for _, seed := range []string{"dirs: [{path: /a, labels: &l [x], iops: 1}, {path: /b, labels: *l}]", "dirs: &d [*d]", "? [a]\n: b", "---\n---"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		c, settings := Default(), pflag.NewFlagSet("", pflag.ContinueOnError)
		c.AddFlags(settings)
		if c.applyYAML(file, settings) != nil {
			return
		}
		for _, disk := range c.Disks {
			if disk.Path == "" || disk.IOPS < 0 || disk.BytesPerSecond < 0 {
				t.Errorf("accepted %+v", disk)
			}
		}
	})
}
