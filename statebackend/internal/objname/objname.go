// Package objname holds the rules for object names, which every checkpoint store shares.
package objname

import (
	"fmt"
	"io/fs"
	"strings"
)

const (
	maxName    = 900 // leaves room for a prefix within S3's 1,024 bytes
	maxSegment = 255 // the longest file name on Linux
)

// Check returns an error that matches fs.ErrInvalid unless name is valid.
func Check(name string) error {
	if len(name) > maxName {
		return fmt.Errorf("object name %.40q…: %w: it is longer than %d bytes", name, fs.ErrInvalid, maxName)
	}
	for segment := range strings.SplitSeq(name, "/") {
		if !ValidSegment(segment) {
			return fmt.Errorf("object name %q: %w: each part between slashes must be 1 to %d characters of A-Z a-z 0-9 . _ - and not \".\" or \"..\"",
				name, fs.ErrInvalid, maxSegment)
		}
	}
	return nil
}

// ValidSegment reports whether segment may stand between the slashes of a name.
func ValidSegment(segment string) bool {
	if segment == "" || segment == "." || segment == ".." || len(segment) > maxSegment {
		return false
	}
	return !strings.ContainsFunc(segment, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	})
}

// Possible reports whether any valid name starts with prefix.
func Possible(prefix string) bool {
	return Check(prefix) == nil || Check(prefix+"x") == nil
}

// Checkpoint returns the path of the "chk-<id>" folder that holds name, or "" if there is none.
// The innermost one counts, since a job may itself be named "chk-1".
func Checkpoint(name string) string {
	for {
		end := strings.LastIndexByte(name, '/')
		if end < 0 {
			return ""
		}
		name = name[:end]
		if strings.HasPrefix(name[strings.LastIndexByte(name, '/')+1:], "chk-") {
			return name
		}
	}
}
