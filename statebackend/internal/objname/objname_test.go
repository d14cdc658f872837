package objname

import (
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzValidNamesAreSafeAsPathsAndURLs(f *testing.F) {
	for _, seed := range []string{"job/op/chk-1/part", "a/../b", "...", "/a", "a%2Fb", "chk-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if Check(name) != nil {
			return
		}
		if !filepath.IsLocal(name) || path.Clean(name) != name || (&url.URL{Path: name}).EscapedPath() != name {
			t.Errorf("%q passed", name)
		}
		if folder := Checkpoint(name); folder != "" && !strings.HasPrefix(name, folder+"/") {
			t.Errorf("%q lies in %q", name, folder)
		}
		for end := range len(name) + 1 {
			if !Possible(name[:end]) {
				t.Errorf("a listing of %q would miss %q", name[:end], name)
			}
		}
	})
}
