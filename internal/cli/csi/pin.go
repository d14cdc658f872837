//go:build pin

package csi

// Pebble's dependencies ask for a genproto from before gRPC's packages moved to a module of their own. A
// workspace, or a module that depends on ours, would find those twice. This import keeps a later one in go.mod.
import _ "google.golang.org/genproto/protobuf/field_mask"
