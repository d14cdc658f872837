package csi

import (
	"context"
	"errors"
	"fmt"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/rest"
)

// fromKubelet starts the attributes that the kubelet adds. It overwrites any that a pod has given.
const fromKubelet = "csi.storage.k8s.io/"

// node translates between CSI and volumes. Its errors become the pod's events, so they are written for the pod's author.
type node struct {
	spec.UnimplementedNodeServer
	name    string
	volumes *volumes
}

func (n *node) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: n.name}, nil
}

func (*node) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	return &spec.NodeGetCapabilitiesResponse{}, nil
}

func (n *node) NodePublishVolume(ctx context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	request, err := n.request(r)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &spec.NodePublishVolumeResponse{}, asStatus(n.volumes.publish(ctx, request))
}

func (n *node) NodeUnpublishVolume(ctx context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	if _, _, err := n.volumes.parse(r.GetTargetPath()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &spec.NodeUnpublishVolumeResponse{}, asStatus(n.volumes.unpublish(ctx, r.GetTargetPath()))
}

// request names the lease after the pod and the volume, so that the daemon knows the load of a StatefulSet's
// pod when it comes back. The scope keeps that pod apart from its forerunner.
func (n *node) request(r *spec.NodePublishVolumeRequest) (request allocator.Request, err error) {
	attributes, mount := r.GetVolumeContext(), r.GetVolumeCapability().GetMount()
	pod := attributes[fromKubelet+"pod.name"]
	switch {
	case pod == "" || attributes[fromKubelet+"ephemeral"] != "true":
		return request, errors.New("allocd serves only inline volumes, and its CSIDriver object must have podInfoOnMount")
	case mount == nil || mount.GetFsType() != "":
		return request, errors.New("a volume is a folder on one of the node's disks, so it can have no fsType and be no block device")
	case r.GetReadonly():
		return request, errors.New("a read-only volume would stay empty; set readOnly on a container's volumeMount instead")
	}
	request.Job, request.MountedAt = attributes[fromKubelet+"pod.namespace"]+"/"+pod, r.GetTargetPath()
	if request.Scope, request.Operator, err = n.volumes.parse(request.MountedAt); err != nil {
		return request, err
	}
	for key, value := range attributes {
		switch {
		case strings.HasPrefix(key, fromKubelet):
		case key == "labels":
			request.Labels = strings.Fields(strings.ReplaceAll(value, ",", " "))
		case key == "expectedSize":
			// A comma may or may not be a decimal point.
			if request.ExpectedBytes, err = humanize.ParseBytes(strings.TrimSpace(value)); err != nil || strings.Contains(value, ",") {
				return request, fmt.Errorf("expectedSize is %.40q; give a size such as 10Gi", value)
			}
		default:
			return request, fmt.Errorf("unknown volume attribute %.40q; there are labels and expectedSize", key)
		}
	}
	return request, request.Validate()
}

// asStatus defaults to Unavailable, by which the kubelet knows that a failed call may have left something to unpublish.
func asStatus(err error) error {
	if err == nil {
		return nil
	}
	code := codes.Unavailable
	if errors.Is(err, errBusy) {
		code = codes.Aborted
	} else if problem, ok := errors.AsType[*rest.Problem](err); ok {
		switch allocator.Code(problem.Code) {
		case allocator.CodeNoUsableDisk, allocator.CodeTooManyLeases:
			code = codes.ResourceExhausted
		case allocator.CodeForbidden, "unauthorized":
			code = codes.PermissionDenied
		}
	}
	return status.Error(code, err.Error())
}
