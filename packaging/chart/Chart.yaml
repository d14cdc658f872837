apiVersion: v2
name: allocd
description: Leases state directories on each node's disks to stream jobs, directly or as inline volumes
home: https://github.com/allocd/allocd
version: 0.0.0 # "make dist" puts the release's here
kubeVersion: ">=1.26.0-0"
