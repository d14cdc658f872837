package httpapi

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/client"
)

// The client may import no daemon package, so it has types of its own for what crosses the wire.
func TestClientTypesMatchTheDaemons(t *testing.T) {
	for _, c := range []struct {
		daemon, client any
		daemonOnly     string
	}{
		{allocator.Request{}, client.Request{}, "Holder MountedAt Caller"},
		{allocator.Lease{}, client.Lease{}, "MountedAt"},
		{allocator.DirIO{}, client.DirIO{}, ""},
		{allocator.Disk{}, client.Disk{},
			"Cordoned ActiveLeases Leftovers Trash Fill InodeFill Utilization Capacity CapacitySource Members Blame Drain MovedBytes Timeouts"},
	} {
		want := wireFields(reflect.TypeOf(c.daemon), strings.Fields(c.daemonOnly))
		for i := range want {
			want[i] = strings.Replace(want[i], "IO:io ptr ", "IO:io ", 1) // the client reads an absent rate as zero
		}
		if got := wireFields(reflect.TypeOf(c.client), nil); !slices.Equal(got, want) {
			t.Errorf("%T has\n%q\nbut %T has\n%q", c.client, got, c.daemon, want)
		}
	}
}

// wireFields spells out each value in a type by its Go names, JSON keys and kinds, in sorted order.
func wireFields(t reflect.Type, except []string) (fields []string) {
	under := func(prefix string, inner reflect.Type) {
		for _, rest := range wireFields(inner, nil) {
			fields = append(fields, prefix+" "+rest)
		}
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer || kind == reflect.Slice:
		under(kind.String(), t.Elem())
	case kind == reflect.Struct && t.PkgPath() != "time":
		for field := range t.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); !slices.Contains(except, field.Name) {
				under(field.Name+":"+key, field.Type)
			}
		}
	default:
		return []string{kind.String()}
	}
	slices.Sort(fields)
	return fields
}
