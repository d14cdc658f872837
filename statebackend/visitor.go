package statebackend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

// visitor streams the records of stored parts. It is a read-only store that loads nothing.
type visitor struct {
	restorer
	slot *ledger.Slot
}

func visit(config Config, use func(*visitor) error) (err error) {
	if config.Checkpoints == nil {
		return errors.New("there is nothing to read; set Config.Checkpoints")
	}
	config.ReadOnly, config.StartOver = true, false
	if config, err = config.resolve(); err != nil {
		return fmt.Errorf("statebackend.Config: %w", err)
	}
	v := &visitor{restorer: restorer{Store: newStore(config)}}
	if v.slot, err = newSlot(config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, v.Close()) }()
	return use(v)
}

// records yields a part's records, none of them before all have passed their checksums. The part
// waits on a local disk meanwhile, so a slow consumer keeps no download open.
func (v *visitor) records(ctx context.Context, folder archive.Folder, part *archive.Manifest, yield func(key, value []byte) error) error {
	if part.Form != archive.Portable {
		if v.folder = folder; v.workspace == nil {
			if err := v.attach(ctx); err != nil {
				return err
			}
		}
		if !v.isNative(part) {
			return fmt.Errorf("it is in the %s engine's own form; set Engine and Dir to read that", part.Form)
		}
		return v.readNative(ctx, part, yield)
	}
	file, err := os.CreateTemp("", "allocd-part-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil { // now, so that a kill leaves nothing
		return err
	}
	var size int64
	err = folder.Get(ctx, part.Files[0], func(content io.Reader) (err error) {
		size, err = io.Copy(file, content)
		return err
	})
	if err != nil {
		return err
	}
	return archive.ReadRecords(io.NewSectionReader(file, 0, size), yield)
}
