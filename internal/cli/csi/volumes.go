package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/mounttable"
	"github.com/allocd/allocd/internal/rest"
)

// callTimeout outlasts the daemon's own deadlines, so that its answer can name the cause.
const callTimeout = 30 * time.Second

var (
	errBusy = errors.New("an earlier call for this volume has not ended; its disk may hang")

	belowPods = regexp.MustCompile(`^/([0-9a-f-]+)/volumes/kubernetes\.io~csi/([a-z0-9-]+)/mount$`)
)

// volumes publishes and unpublishes. Either may be repeated, also after it was cut off at any step.
type volumes struct {
	daemon *rest.Client
	pods   string // the kubelet's folder of pods
	log    *slog.Logger
	busy   sync.Map // the targets that a call is at work on
}

// parse refuses any target but one of the kubelet's own, since a mount elsewhere would not reach the host.
func (v *volumes) parse(target string) (podUID, volume string, err error) {
	rest, below := strings.CutPrefix(target, v.pods)
	parts := belowPods.FindStringSubmatch(rest)
	if !below || parts == nil {
		return "", "", fmt.Errorf("the target %.200q is no volume under %s; the driver's --kubelet-dir must be spelled as the kubelet's root directory is", target, v.pods)
	}
	return parts[1], parts[2], nil
}

func (v *volumes) publish(ctx context.Context, request allocator.Request) error {
	target := request.MountedAt
	return v.workOn(ctx, target, func(ctx context.Context) error {
		if done, err := mounted(target); done || err != nil {
			return err
		}
		var lease allocator.Lease
		if err := v.daemon.Do(ctx, http.MethodPost, "/v1/leases", request, &lease); err != nil {
			return err
		}
		// CSI does not say who the pod's user is, so anyone may write here, as in an emptyDir. The
		// lease's directory above it lets only root through, which leaves the mount as the one way in.
		source := filepath.Join(lease.Path, "volume")
		if err := os.Mkdir(source, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%w; the driver must see the daemon's disks under the same paths", err)
		}
		if err := errors.Join(os.Chmod(source, 0o777), os.MkdirAll(target, 0o700)); err != nil {
			return err
		}
		if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s at %s: %w", source, target, err)
		}
		v.log.Info("volume published", "pod", lease.Job, "volume", lease.Operator, "lease", lease.ID, "path", source)
		return nil
	})
}

// unpublish releases a lease only once nothing is mounted at its target.
func (v *volumes) unpublish(ctx context.Context, target string) error {
	return v.workOn(ctx, target, func(ctx context.Context) error {
		still, err := mounted(target)
		if still {
			err = os.NewSyscallError("umount "+target, unix.Unmount(target, unix.UMOUNT_NOFOLLOW))
		}
		if err != nil {
			return err
		}
		if err := os.Remove(target); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		leases, err := v.leases(ctx, target)
		for _, lease := range leases {
			if err := v.daemon.Do(ctx, http.MethodDelete, "/v1/leases/"+lease.ID, nil, nil); err != nil {
				return err
			}
			v.log.Info("volume released", "pod", lease.Job, "volume", lease.Operator, "lease", lease.ID)
		}
		return err
	})
}

// leases lists the volumes' leases whose targets are in a folder. Any user can ask for a lease that looks like one.
func (v *volumes) leases(ctx context.Context, within string) ([]allocator.Lease, error) {
	var list struct{ Leases []allocator.Lease }
	if err := v.daemon.Do(ctx, http.MethodGet, "/v1/leases?search="+url.QueryEscape(within), nil, &list); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Leases, func(lease allocator.Lease) bool {
		_, _, err := v.parse(lease.MountedAt)
		return err != nil || !mounttable.Within(lease.MountedAt, within) || lease.User == nil || *lease.User != os.Geteuid()
	}), nil
}

// workOn gives up on work that hangs with a disk, and starts no more on its target until it has ended.
func (v *volumes) workOn(ctx context.Context, target string, work func(context.Context) error) error {
	if _, taken := v.busy.LoadOrStore(target, true); taken {
		return errBusy
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := deadline.Call(ctx, func() (struct{}, error) {
		defer v.busy.Delete(target)
		return struct{}{}, work(ctx)
	}, nil)
	return err
}

// mounted goes by the kernel's table, which answers even if the disk does not.
func mounted(target string) (bool, error) {
	table, err := mounttable.Read(mounttable.Own)
	point := filepath.Join(table.Follow(filepath.Dir(target)), filepath.Base(target))
	mount := table.Holder(point)
	return mount != nil && mount.Point == point, err
}
