package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/allocd/allocd/internal/deadline"
)

// The daemon makes a directory that does not exist. So a path that was meant as something else would
// become a healthy disk on the wrong file system, and must be caught here. One that exists is always
// taken as it is written.

// splitDisks reads a comma as Flink's localdir does, and checks each path.
func splitDisks(given []Disk) (disks []Disk, err error) {
	for _, disk := range given {
		if disk.Pattern {
			disks = append(disks, disk)
			continue
		}
		paths := []string{disk.Path}
		if strings.Contains(disk.Path, ",") && !exists(expandHome(disk.Path)) {
			paths = splitList(disk.Path)
		}
		if len(paths) == 0 {
			return nil, fmt.Errorf("dir: %q has no path", disk.Path)
		}
		for _, path := range paths {
			if filepath.IsAbs(expandHome(path)) != filepath.IsAbs(expandHome(paths[0])) {
				return nil, fmt.Errorf("dir: %q is neither a list of like paths nor a directory; if the comma is part of its name, create it first", strings.Join(paths, ","))
			}
			if disk.Path, err = cleanPath(path); err != nil {
				return nil, fmt.Errorf("dir: %w", err)
			}
			disks = append(disks, disk)
		}
	}
	return disks, nil
}

// cleanPath expands ~/ and refuses a new path that is plainly something else.
func cleanPath(path string) (string, error) {
	path = expandHome(path)
	for _, mistake := range []struct{ pattern, cause string }{
		{`^[A-Za-z][\w+.-]*:[/\\]`, "a URL or another system's path; give a local directory"},
		{`[,:;|\s]/`, "several paths; separate them with commas, or repeat the setting"},
		{`[*?\[{]`, "a pattern or a list that no shell has expanded; name each directory, or give it as \"pattern:\" in the file"},
		{"^~|[$`]|%\\w", "a variable or a home directory that no shell has expanded"},
		{`^[-'"“‘<\s]|['"”’>\s]$|[\pC\x{a0}]`, "a flag, or text with stray quotes or spaces"},
		{`^/dev/[^/]*$`, "a device; mount it, and give a directory on it"},
	} {
		if regexp.MustCompile(mistake.pattern).MatchString(path) && !exists(path) {
			return "", fmt.Errorf("%q does not exist, and looks like %s. If that is its name, create it first", path, mistake.cause)
		}
	}
	return path, nil
}

// exists takes a path on a disk that fails or hangs to be there.
func exists(path string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, err := deadline.Call(ctx, func() (fs.FileInfo, error) { return os.Stat(path) }, nil)
	return !errors.Is(err, fs.ErrNotExist)
}

// expandHome does for a file or a variable what a shell does for a flag.
func expandHome(path string) string {
	rest, tilde := strings.CutPrefix(path, "~/")
	if home, err := os.UserHomeDir(); tilde && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}
