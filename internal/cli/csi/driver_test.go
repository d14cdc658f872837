package csi

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Isolate(m.Run)) }

// kubelet calls the driver in the ways that a real one does only after a crash. e2e/kubernetes has the real one.
type kubelet struct {
	t      *testing.T
	daemon *testenv.Daemon
	config Config
	node   spec.NodeClient
	stop   func()
}

func newKubelet(t *testing.T) *kubelet {
	disk := rigtest.New(t, 1, rig.Spec{}).Disks[0].Path
	k := &kubelet{t: t, daemon: testenv.StartDaemon(t, "--dir", disk)}
	daemon, err := rest.New(rest.Config{Addr: k.daemon.Addr})
	testenv.Must(t, err)
	k.config = Config{Daemon: daemon, KubeletDir: t.TempDir(), CgroupDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	for _, dir := range []string{"pods", "plugins_registry"} {
		testenv.Must(t, os.Mkdir(filepath.Join(k.config.KubeletDir, dir), 0o700))
	}
	k.startDriver()
	return k
}

func (k *kubelet) startDriver() {
	ctx, cancel := context.WithCancel(k.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := Serve(ctx, k.config); err != nil {
			k.t.Error(err)
		}
	}()
	conn, err := grpc.NewClient("unix://"+k.config.KubeletDir+"/plugins_registry/allocd.sock",
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	testenv.Must(k.t, err)
	k.node, k.stop = spec.NewNodeClient(conn), func() {
		conn.Close()
		cancel()
		<-done
	}
	k.t.Cleanup(k.stop)
}

func (k *kubelet) volume(podUID string) *spec.NodePublishVolumeRequest {
	target := k.config.KubeletDir + "/pods/" + podUID + "/volumes/kubernetes.io~csi/state/mount"
	testenv.Must(k.t, os.MkdirAll(filepath.Dir(target), 0o700))
	k.t.Cleanup(func() { _ = syscall.Unmount(target, 0) }) // as a rule it is not mounted
	return &spec.NodePublishVolumeRequest{
		VolumeId: podUID, TargetPath: target,
		VolumeCapability: &spec.VolumeCapability{AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{}}},
		VolumeContext:    map[string]string{fromKubelet + "ephemeral": "true", fromKubelet + "pod.name": "db-0", fromKubelet + "pod.namespace": "shop"},
	}
}

func (k *kubelet) publish(r *spec.NodePublishVolumeRequest) error {
	_, err := k.node.NodePublishVolume(k.t.Context(), r)
	return err
}

func (k *kubelet) unpublish(r *spec.NodePublishVolumeRequest) error {
	_, err := k.node.NodeUnpublishVolume(k.t.Context(), &spec.NodeUnpublishVolumeRequest{VolumeId: r.VolumeId, TargetPath: r.TargetPath})
	return err
}

func (k *kubelet) leases() int {
	var list struct{ Leases []allocator.Lease }
	testenv.Must(k.t, k.config.Daemon.Do(k.t.Context(), http.MethodGet, "/v1/leases", nil, &list))
	return len(list.Leases)
}

func TestCallsMayBeRepeated(t *testing.T) {
	k := newKubelet(t)
	// Two pods have one name while a StatefulSet replaces the first.
	old, next := k.volume("a"), k.volume("a1")
	testenv.Must(t, errors.Join(k.publish(old), k.publish(old), k.publish(next), os.WriteFile(next.TargetPath+"/file", nil, 0o600)))
	if _, err := os.Stat(old.TargetPath + "/file"); !errors.Is(err, fs.ErrNotExist) || k.leases() != 2 {
		t.Fatalf("the pods share a volume: %v", err)
	}

	t.Log("without the daemon, a published volume is still published, and a release waits")
	k.daemon.Stop(syscall.SIGKILL)
	testenv.Must(t, k.publish(next))
	if err := k.unpublish(old); status.Code(err) != codes.Unavailable {
		t.Errorf("got %v", err)
	}

	t.Log("after a reboot, the pod that stays finds its data")
	k.stop()
	testenv.Must(t, syscall.Unmount(next.TargetPath, 0))
	k.daemon.Start()
	k.startDriver()
	testenv.Must(t, errors.Join(k.unpublish(old), k.unpublish(old), k.publish(next)))
	if _, err := os.Stat(next.TargetPath + "/file"); err != nil || k.leases() != 1 {
		t.Errorf("%d leases are left, and the file: %v", k.leases(), err)
	}
	if _, err := os.Stat(old.TargetPath); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the unpublished target: %v", err)
	}
}

func TestOnlyADroppedVolumeIsReleased(t *testing.T) {
	k := newKubelet(t)
	dropped, waiting := k.volume("a"), k.volume("b")
	testenv.Must(t, errors.Join(k.publish(dropped), k.publish(waiting)))
	k.stop()
	elsewhere := allocator.Request{Job: "j", Operator: "o", MountedAt: "/elsewhere" + dropped.TargetPath}
	testenv.Must(t, errors.Join(
		k.config.Daemon.Do(t.Context(), http.MethodPost, "/v1/leases", elsewhere, nil),
		syscall.Unmount(dropped.TargetPath, 0), syscall.Unmount(waiting.TargetPath, 0),
		os.RemoveAll(k.config.KubeletDir+"/pods/a"), os.RemoveAll(filepath.Dir(waiting.TargetPath)))) // as after a call that failed
	volumes := &volumes{daemon: k.config.Daemon, pods: k.config.KubeletDir + "/pods", log: k.config.Log}
	testenv.Must(t, (&keeper{volumes: volumes, cgroups: k.config.CgroupDir}).round(t.Context()))
	if left, err := volumes.leases(t.Context(), volumes.pods); err != nil || len(left) != 1 || left[0].MountedAt != waiting.TargetPath || k.leases() != 2 {
		t.Errorf("of %d leases, the volumes' are %+v, %v", k.leases(), left, err)
	}
}

func TestBadVolumeIsRefused(t *testing.T) {
	k := newKubelet(t)
	type request = spec.NodePublishVolumeRequest
	with := func(key, value string) func(*request) {
		return func(r *request) { r.VolumeContext[key] = value }
	}
	for want, spoil := range map[string]func(*request){
		"only inline":        with(fromKubelet+"ephemeral", "false"),
		`attribute "size"`:   with("size", "1Gi"),
		`"1,5Gi"; give`:      with("expectedSize", "1,5Gi"),
		`"-1"; give`:         with("expectedSize", "-1"),
		"the limit is 16":    with("labels", strings.Repeat("a,", 17)),
		"would stay empty":   func(r *request) { r.Readonly = true },
		"no fsType":          func(r *request) { r.VolumeCapability.GetMount().FsType = "xfs" },
		"be no block device": func(r *request) { r.VolumeCapability = nil },
		"--kubelet-dir":      func(r *request) { r.TargetPath += "/.." },
	} {
		r := k.volume("a")
		spoil(r)
		if err := k.publish(r); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if k.leases() != 0 {
		t.Error("a refused volume has a lease")
	}
}
