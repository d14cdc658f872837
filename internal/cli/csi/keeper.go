package csi

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/rest"
)

// roundInterval is as often as the daemon asks to hear from the holder of a single lease.
const roundInterval = 2 * time.Second

// keeper does for each volume what a holder would: it reports the IO, and releases what is no longer needed.
type keeper struct {
	volumes *volumes
	cgroups string
	meters  map[string]*meter // by lease
}

func (k *keeper) run(ctx context.Context) {
	var last error
	for {
		err := k.round(ctx)
		if err != nil && last == nil && ctx.Err() == nil {
			k.volumes.log.Warn("cannot look after the volumes for now; they stay as they are", "error", err)
		}
		last = err
		select {
		case <-ctx.Done():
			return
		case <-time.After(roundInterval):
		}
	}
}

func (k *keeper) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	daemon := k.volumes.daemon
	leases, err := k.volumes.leases(ctx, k.volumes.pods)
	if err != nil {
		return err
	}
	var node struct{ Disks []allocator.Disk }
	if err := daemon.Do(ctx, http.MethodGet, "/v1/disks", nil, &node); err != nil {
		return err
	}
	devices := map[string]string{}
	for _, disk := range node.Disks {
		devices[disk.ID] = disk.Device
	}

	var errs []error
	meters := map[string]*meter{}
	for _, lease := range leases {
		podUID, _, _ := k.volumes.parse(lease.MountedAt) // leases has checked it
		// After a reboot, the kubelet may drop a pod without unpublishing. It keeps this folder for as long as it has the pod.
		if _, err := os.Lstat(filepath.Join(k.volumes.pods, podUID)); errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, k.volumes.unpublish(ctx, lease.MountedAt))
			continue
		}
		// The kernel counts for a pod and a device, so a pod's volumes on one device get equal parts.
		sharers := slices.DeleteFunc(slices.Clone(leases), func(other allocator.Lease) bool {
			return other.Job != lease.Job || devices[other.Disk] != devices[lease.Disk]
		})
		m := k.meters[lease.ID]
		if m == nil {
			m = &meter{cgroups: k.cgroups, podUID: podUID}
		}
		meters[lease.ID] = m
		var report allocator.Report
		if total, known := m.read(deviceNumbers(devices[lease.Disk]), len(sharers)); known {
			report.Dirs = []allocator.DirIO{{
				Disk: lease.Disk, ReadOps: total[readOps], WriteOps: total[writeOps], ReadBytes: total[readBytes], WriteBytes: total[writeBytes],
			}}
		}
		// A volume may have been unpublished since the list was made.
		err := daemon.Do(ctx, http.MethodPost, "/v1/leases/"+lease.ID+"/heartbeat", report, nil)
		if problem, ok := errors.AsType[*rest.Problem](err); !ok || problem.Status != http.StatusNotFound {
			errs = append(errs, err)
		}
	}
	k.meters = meters
	return errors.Join(errs...)
}
