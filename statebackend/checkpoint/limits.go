package checkpoint

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// Limits caps a [Memory], in bytes. Zero means the default, and a negative figure means no cap.
type Limits struct {
	// PerCheckpoint caps the objects under one "chk-<id>" folder, from all slots together. The
	// default is 256 MiB.
	PerCheckpoint int64
	// Total caps everything held, uploads in progress included. It needs room for the checkpoints
	// that are kept and for one more. An object counts as at least 256 bytes. The default is 1 GiB.
	Total int64
}

// LimitError says that an upload was refused, and nothing of it stored, because of [Limits].
type LimitError struct {
	Name       string // the refused object
	Checkpoint string // the folder that met its cap; "" if it was the total
	Limit      int64  // the cap, in bytes
}

func (e *LimitError) Error() string {
	limit := humanize.IBytes(uint64(e.Limit))
	if e.Checkpoint != "" {
		return fmt.Sprintf("checkpoint %s is larger than the %s that one checkpoint may take in memory; "+
			"raise Limits.PerCheckpoint (--max-checkpoint for \"allocd checkpoint serve\"), or checkpoint to a directory or S3",
			e.Checkpoint, limit)
	}
	return fmt.Sprintf("no room for %s in the %s that all checkpoints may take in memory; keep fewer, "+
		"raise Limits.Total (--max-total for \"allocd checkpoint serve\"), or checkpoint to a directory or S3",
		e.Name, limit)
}
