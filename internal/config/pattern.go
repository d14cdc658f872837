package config

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allocd/allocd/internal/mounttable"
)

// Dirs returns the directories to lease from: the default if none is given, and for each pattern, one
// on every mount that it matches. Those of an earlier call stay, since a disk that has gone is still expected.
func (c *Config) Dirs(mounts mounttable.Table, earlier []Disk) []Disk {
	if len(c.Disks) == 0 {
		return []Disk{{Path: filepath.Join(c.DataDir, "disk")}}
	}
	dirs := slices.Clone(earlier)
	if len(dirs) == 0 {
		dirs = slices.DeleteFunc(slices.Clone(c.Disks), func(d Disk) bool { return d.Pattern })
	}
	for _, entry := range c.Disks {
		if !entry.Pattern {
			continue
		}
		points, below := splitPattern(entry.Path)
		for _, mount := range matching(mounts, mounts.Follow(points)) {
			// One file system may be mounted twice.
			taken := func(d Disk) bool {
				dir := mounts.Follow(d.Path)
				other := mounts.Holder(dir)
				return mounttable.Within(dir, mount.Point) || mounttable.Within(mount.Point, dir) ||
					(other != nil && other.Number == mount.Number && other.Root == mount.Root)
			}
			if !slices.ContainsFunc(dirs, taken) {
				entry.Path, entry.Pattern = filepath.Join(mount.Point, below), false
				dirs = append(dirs, entry)
			}
		}
	}
	return dirs
}

// matching goes by the table alone, so a disk that hangs cannot hold it up.
func matching(mounts mounttable.Table, points string) (found []*mounttable.Mount) {
	for _, mount := range mounts {
		if match, _ := filepath.Match(points, mount.Point); match && mounts.Origin(mount.Point) == mount {
			found = append(found, mount)
		}
	}
	slices.SortFunc(found, func(a, b *mounttable.Mount) int { return strings.Compare(a.Point, b.Point) })
	return found
}

// splitPattern cuts after the last name that has a wildcard.
func splitPattern(pattern string) (points, below string) {
	pattern = filepath.Clean(pattern)
	last := strings.LastIndexAny(pattern, "*?[") + 1
	name, below, _ := strings.Cut(pattern[last:], "/")
	return pattern[:last] + name, below
}

func checkPattern(pattern string) error {
	_, err := path.Match(pattern, "") // unlike filepath's, it reads the whole pattern
	switch {
	case !filepath.IsAbs(pattern) || !strings.ContainsAny(pattern, "*?["):
		return fmt.Errorf("%.100q must start with / and have a wildcard, as /mnt/disks/*/allocd does", pattern)
	case err != nil || strings.Contains(pattern, "**") || strings.Contains(pattern, "[!") || strings.ContainsAny(pattern, "{,$"):
		return errors.New("it must be one pattern, whose wildcards are *, ?, [a-z] and [^a-z]")
	}
	return nil
}
