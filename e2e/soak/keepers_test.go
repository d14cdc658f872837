package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/allocd/allocd/internal/lockfile"
)

// addKeepers starts owners whose only copy is their directory. Each stays away for longer than any
// timer, again and again, and must always get its lease and its file back.
func (n *node) addKeepers(c *crowd) {
	for slot, placement := range []string{"single", "single", "spread"} {
		random, stored := n.random(), ""
		c.add(func(ctx context.Context) {
			for ctx.Err() == nil {
				away := 50 * time.Millisecond
				if n.keep(random, slot, placement, &stored) == nil {
					away = time.Duration(random.Int64N(int64(2 * (leaseTTL + grace))))
				}
				pause(ctx, away)
			}
		})
	}
}

// keep is one run of such an owner. Stored is the id of the lease in which it has synced its file.
func (n *node) keep(random *rand.Rand, slot int, placement string, stored *string) error {
	lease, err := n.grant(map[string]any{"job": "keeper", "operator": "o", "slot": slot, "holder": fmt.Sprint(random.Uint64()), "placement": placement})
	if err != nil {
		return err
	}
	if *stored != "" && (lease.ID != *stored || lease.Fresh) {
		n.violate("state that was not restorable is lost: lease %s has become %s, fresh %v\n%s", *stored, lease.ID, lease.Fresh, n.story(*stored))
		*stored = ""
	}
	lock, err := lockfile.Take(lease.LockPath, 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	route := fmt.Sprintf("/v1/leases/%s%%s?epoch=%d", lease.ID, lease.Epoch)
	if err := n.call(http.MethodPost, fmt.Sprintf(route, "/heartbeat"), nil, nil); err != nil {
		return err
	}
	if *stored == "" {
		file, err := os.OpenFile(filepath.Join(lease.Path, "only copy"), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
		*stored = lease.ID
	} else if files, err := os.ReadDir(lease.Path); err == nil && len(files) == 0 {
		n.violate("state that was not restorable is not at its lease's path %s\n%s", lease.Path, n.story(*stored))
	}
	if random.IntN(2) == 0 {
		return n.call(http.MethodDelete, fmt.Sprintf(route+"&keep=true", ""), nil, nil)
	}
	return nil
}
