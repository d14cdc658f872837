package diskload

import (
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// mountOf returns the mount that holds path, which is absolute and free of links, or nil. It
// descends the mount tree as the kernel does, so a mount that a later one hides is passed over.
func mountOf(mounts []*procfs.MountInfo, path string) *procfs.MountInfo {
	var above []*procfs.MountInfo
	for _, mount := range mounts {
		point := strings.TrimSuffix(unescape(mount.MountPoint), "/")
		if path == point || strings.HasPrefix(path, point+"/") {
			above = append(above, mount)
		}
	}
	slices.SortStableFunc(above, func(a, b *procfs.MountInfo) int { return len(a.MountPoint) - len(b.MountPoint) })

	childOf := func(parent *procfs.MountInfo) func(*procfs.MountInfo) bool {
		return func(m *procfs.MountInfo) bool { return m != parent && m.ParentID == parent.MountID }
	}
	var found *procfs.MountInfo
	for _, mount := range above {
		if !slices.ContainsFunc(above, func(parent *procfs.MountInfo) bool { return childOf(parent)(mount) }) {
			found = mount
		}
	}
	for range above {
		if found == nil {
			break
		}
		if child := slices.IndexFunc(above, childOf(found)); child >= 0 {
			found = above[child]
		}
	}
	return found
}

// unescape undoes the octal escapes, such as \040, of the kernel's mount table.
func unescape(s string) string {
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+4 <= len(s) {
			if code, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				out.WriteByte(byte(code))
				i += 3
				continue
			}
		}
		out.WriteByte(s[i])
	}
	return out.String()
}
