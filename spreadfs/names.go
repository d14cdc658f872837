package spreadfs

import "strings"

const (
	lockName   = "LOCK"
	stampName  = "SPREAD"
	tempSuffix = ".spreadtmp"

	manifestPrefix = "MANIFEST-"
)

// kind says how a file in the home is kept. The package deletes no file of kind foreign.
type kind int

const (
	foreign   kind = iota // not the store's: it stays where it is put
	immutable             // a table or blob file: it has copies on any of the directories
	mutable               // manifest, WAL, options or marker: it is in every home
	temporary             // an unfinished copy, link or stamp
)

func kindOf(name string) kind {
	number, extension, _ := strings.Cut(name, ".")
	switch {
	case strings.HasSuffix(name, tempSuffix):
		return temporary
	case isNumber(number) && (extension == "sst" || extension == "blob"):
		return immutable
	case isNumber(number) && extension == "log", number == "marker" && extension != "", strings.HasSuffix(name, ".dbtmp"):
		return mutable
	}
	for _, prefix := range []string{manifestPrefix, "OPTIONS-", "REMOTE-OBJ-CATALOG-"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok && isNumber(rest) {
			return mutable
		}
	}
	return foreign
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// isStoreFile says whether name is part of a Pebble store.
func isStoreFile(name string) bool {
	k := kindOf(name)
	return k == immutable || k == mutable
}
