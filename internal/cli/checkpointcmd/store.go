package checkpointcmd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/checkpoint/anystore"
)

const storeHelp = `STORE is one of:
  a directory          /mnt/checkpoints
  a coordinator        host:7421, http(s)://host:port or unix:///path; the token comes from
                       $ALLOCD_CHECKPOINT_TOKEN or $ALLOCD_CHECKPOINT_TOKEN_FILE
  a bucket             s3://bucket/prefix, with --s3-endpoint; the keys come from
                       $AWS_ACCESS_KEY_ID, $AWS_SECRET_ACCESS_KEY and $AWS_SESSION_TOKEN`

// openStore refuses a missing directory, which would otherwise pass for an empty store.
func openStore(location string, options anystore.Options) (checkpoint.Store, error) {
	store, err := anystore.Open(location, options)
	dir, isDir := store.(*checkpoint.Dir)
	if !isDir {
		return store, err
	}
	name, isSavepoint := strings.CutSuffix(filepath.Base(dir.String()), ".savepoint")
	switch info, err := os.Stat(dir.String()); {
	case isSavepoint:
		return nil, fmt.Errorf("%q is one savepoint; give the folder above it, and --savepoint %q", location, name)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("store %q: there is no such directory", location)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, fmt.Errorf("store %q is not a directory; give the one that the job checkpoints to", location)
	}
	return dir, nil
}
