package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/mounttable"
)

// mounted makes a table from lines of "DEVICE ROOT POINT".
func mounted(t *testing.T, lines ...string) mounttable.Table {
	t.Helper()
	text := "1 0 8:0 / / rw - ext4 root rw\n"
	for i, line := range lines {
		text += fmt.Sprintf("%d 1 %s rw - ext4 disk rw\n", i+2, line)
	}
	path := filepath.Join(t.TempDir(), "mountinfo")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	table, err := mounttable.Read(path)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestPatternStandsForEachMount(t *testing.T) {
	c, _, err := load(t, `dirs:
  - {pattern: "/disks/nvme[0-9]/allocd", labels: [nvme]}
  - pattern: /disks/*/a/b/
  - /disks/listed/own`, nil)
	if err != nil {
		t.Fatal(err)
	}
	var dirs []Disk
	for _, step := range []struct {
		mounts []string
		want   string
	}{
		{nil, "/disks/listed/own[]"},
		{
			[]string{
				`8:2 / /disks/my\040disk`, "8:1 / /disks/nvme0", "8:3 / /disks/listed", "8:1 / /disks/twice",
				"8:0 /disks/onto-itself /disks/onto-itself", "8:4 / /disks/too/deep",
			},
			"/disks/listed/own[] /disks/nvme0/allocd[nvme] /disks/my disk/a/b[]",
		},
		{[]string{"8:5 / /disks/late"}, "/disks/listed/own[] /disks/nvme0/allocd[nvme] /disks/my disk/a/b[] /disks/late/a/b[]"},
	} {
		dirs = c.Dirs(mounted(t, step.mounts...), dirs)
		var got []string
		for _, dir := range dirs {
			got = append(got, fmt.Sprintf("%s%v", dir.Path, dir.Labels))
		}
		if strings.Join(got, " ") != step.want {
			t.Errorf("with %q: got %q, want %s", step.mounts, got, step.want)
		}
	}
}

func TestPatternThatCouldNeverMatchIsRefused(t *testing.T) {
	for entry, want := range map[string]string{
		`{pattern: /mnt/disks}`: "have a wildcard", `{pattern: "disks/*"}`: "start with /", `{pattern: "/mnt/*/[a"}`: "wildcards are",
		`{pattern: "/mnt/**"}`: "wildcards are", `{pattern: "/mnt/{a,b}*"}`: "wildcards are", `{pattern: "/a/*, /b/*"}`: "one pattern",
		`{pattern: "/mnt/*", path: /mnt/a}`: "not both", `"/mnt/disks/*"`: `"pattern:"`,
	} {
		if _, _, err := load(t, "dirs: ["+entry+"]", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", entry, err, want)
		}
	}
}
