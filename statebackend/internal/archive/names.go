package archive

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/allocd/allocd/statebackend/internal/objname"
)

const (
	sharedFolder   = "shared"
	fileFormat     = "%d.slot-%d-of-%d."
	manifestFormat = "slot-%d-of-%d.json"
)

func isPlain(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' || r == '_'
}

// folderOf gives any text a folder of its own. Plain text is its own name. Other text gets a
// readable stem and a hash after a dot, which plain text never has.
func folderOf(text string) string {
	stem := strings.Map(func(r rune) rune {
		if isPlain(r) {
			return r
		}
		return '_'
	}, text)
	if strings.HasPrefix(stem, "chk-") { // would pass for a checkpoint's folder
		stem = "_" + stem
	}
	stem = stem[:min(len(stem), 64)]
	if stem == text && text != "" {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%s.%x", stem, sum[:12])
}

func checkpointFolder(id uint64) string { return "chk-" + strconv.FormatUint(id, 10) }

func manifestName(id uint64, slot, slots int) string {
	return checkpointFolder(id) + "/" + fmt.Sprintf(manifestFormat, slot, slots)
}

// ObjectName names a file's object. With run, which is new at each start of a store, no name is
// ever used for two contents: Pebble reuses its file names after a restore.
func ObjectName(m *Manifest, run, file string, shared bool) string {
	folder := checkpointFolder(m.ID)
	if shared {
		folder = sharedFolder
	}
	return fmt.Sprintf("%s/"+fileFormat+"%s.%s", folder, m.ID, m.Slot, m.Slots, run, file)
}

// name is what an object's name says.
type name struct {
	id               uint64 // of the checkpoint that stored it
	slot, slots      int
	manifest, shared bool
}

// parseName reports false for an object that this package did not name, which is then left alone.
func parseName(object string) (n name, ok bool) {
	folder, file, _ := strings.Cut(object, "/")
	if _, err := fmt.Sscanf(object, "chk-%d/"+manifestFormat, &n.id, &n.slot, &n.slots); err == nil {
		n.manifest, ok = true, object == manifestName(n.id, n.slot, n.slots)
	} else if _, err := fmt.Sscanf(file, fileFormat, &n.id, &n.slot, &n.slots); err == nil {
		n.shared = folder == sharedFolder
		ok = objname.ValidSegment(file) && (n.shared || folder == checkpointFolder(n.id))
	}
	return n, ok && n.id > 0 && n.slot >= 0 && n.slot < n.slots && n.slots <= MaxSlots
}
