// Package csi is a CSI driver for inline ephemeral volumes. It turns each volume into a lease of the
// node's daemon, and binds a folder of that lease into the pod.
//
// It is a process of its own because mounting takes privileges that the daemon should not have. It stores
// nothing: a lease's mounted_at is the volume's target path, and the kernel knows whether that is mounted.
package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/internal/version"
)

// name is what a pod gives as its volume's driver.
const name = "allocd"

// Config says where the driver finds its two sides.
type Config struct {
	Daemon *rest.Client
	// KubeletDir is the kubelet's --root-dir, under the same path as on the host.
	KubeletDir string
	// CgroupDir is where the host's control groups are mounted.
	CgroupDir string
	Node      string
	Log       *slog.Logger
}

// Serve answers the kubelet until ctx ends. Published volumes stay as they are.
func Serve(ctx context.Context, c Config) error {
	pods, registry := filepath.Join(c.KubeletDir, "pods"), filepath.Join(c.KubeletDir, "plugins_registry")
	for _, dir := range []string{pods, registry} {
		if _, err := os.Stat(dir); err != nil {
			return fmt.Errorf("%w; --kubelet-dir must be the kubelet's root directory", err)
		}
	}
	// The kubelet watches this folder, so one socket both announces the driver and serves it.
	socket := filepath.Join(registry, name+".sock")
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := os.Chmod(socket, 0o600); err != nil {
		return err
	}

	volumes := &volumes{daemon: c.Daemon, pods: pods, log: c.Log}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, &registrar{log: c.Log})
	spec.RegisterIdentityServer(server, &identity{})
	spec.RegisterNodeServer(server, &node{name: c.Node, volumes: volumes})

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { (&keeper{volumes: volumes, cgroups: c.CgroupDir}).run(ctx) })
	context.AfterFunc(ctx, server.Stop) // the kubelet repeats a call that was cut off
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	log *slog.Logger
}

func (*registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: name, SupportedVersions: []string{"1.0.0"}}, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		r.log.Info("registered with the kubelet", "driver", name)
	} else {
		r.log.Error("the kubelet refuses the driver", "error", status.GetError())
	}
	return &registration.RegistrationStatusResponse{}, nil
}

type identity struct {
	spec.UnimplementedIdentityServer
}

func (*identity) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: name, VendorVersion: version.String()}, nil
}

func (*identity) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	return &spec.GetPluginCapabilitiesResponse{}, nil
}

func (*identity) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{}, nil
}
