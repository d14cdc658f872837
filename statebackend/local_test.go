package statebackend

import (
	"io"
	"testing"
	"testing/synctest"
	"time"
)

// hungFile is on a disk that answers only once the channel is closed.
type hungFile chan struct{}

func (f hungFile) Write(p []byte) (int, error) {
	<-f
	return len(p), nil
}

func (f hungFile) Close() error {
	<-f
	return nil
}

func TestAHungDiskCostsTheHeapsCheckpointsOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		copies, disk, began := newLocalCopies(t.TempDir(), "run"), make(hungFile), time.Now()
		for id := range uint64(3) {
			local := &localCopy{copies: copies, id: id, file: disk}
			if _, err := io.WriteString(local, "records"); err != nil {
				t.Error(err)
			}
			local.finish()
		}
		if waited := time.Since(began); waited != localTimeout {
			t.Errorf("waited %v", waited)
		}

		close(disk)
		synctest.Wait()
		copies.create(3).finish()
		if names := copies.list(); len(names) != 1 {
			t.Errorf("after the disk is back, it holds %q", names)
		}
	})
}
