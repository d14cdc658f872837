package statebackend

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// guard refuses the values that would not read back as they were written. It is nil for a codec that
// holds every value.
type guard[V any] func(V) error

func newGuard[V any](codec Codec[V]) guard[V] {
	if codec.exact || codec.trusted {
		return nil
	}
	var encoded []byte
	written, read := new(V), new(V) // so that reflection does not move each value to the heap
	return func(v V) (err error) {
		var zero V
		defer func() { *written, *read = zero, zero }()
		if *written = v; codec.surelyHolds != nil && codec.surelyHolds(reflect.ValueOf(written).Elem()) {
			return nil
		}
		if encoded, err = codec.Append(encoded[:0], v); err == nil {
			*read, err = codec.Decode(encoded)
		}
		if err == nil && !codec.equal(written, read) {
			err = errors.New("it would read back as another")
		}
		if err != nil {
			return fmt.Errorf("codec %s cannot hold the value: %w", codec.Name, err)
		}
		return nil
	}
}

func (g guard[V]) check(values ...V) error {
	for i := 0; g != nil && i < len(values); i++ {
		if err := g(values[i]); err != nil {
			return err
		}
	}
	return nil
}

func (c Codec[T]) equal(a, b *T) bool {
	if c.Equal != nil {
		return c.Equal(*a, *b)
	}
	return reflect.DeepEqual(a, b) || equivalent(reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem(), map[[2]unsafe.Pointer]bool{})
}

// equivalent is reflect.DeepEqual, but for what no program should tell apart: an empty slice or map
// is like nil, a NaN is like any other, and a type's own Equal or Cmp method has the last word.
func equivalent(a, b reflect.Value, visited map[[2]unsafe.Pointer]bool) bool {
	if a.Type() != b.Type() {
		return false
	}
	a, b = addressable(a), addressable(b)
	if same, ok := compareByMethod(a.Addr(), b.Addr()); ok {
		return same
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Map:
		pair := [2]unsafe.Pointer{a.UnsafePointer(), b.UnsafePointer()}
		if visited[pair] { // it is being compared further up
			return true
		}
		visited[pair] = true
		defer delete(visited, pair)
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return equivalent(a.Elem(), b.Elem(), visited)
	case reflect.Struct:
		for i := range a.NumField() {
			if !equivalent(exposed(a.Field(i)), exposed(b.Field(i)), visited) {
				return false
			}
		}
		return true
	case reflect.Slice, reflect.Array:
		same := a.Len() == b.Len()
		for i := 0; same && i < a.Len(); i++ {
			same = equivalent(a.Index(i), b.Index(i), visited)
		}
		return same
	case reflect.Map:
		same := a.Len() == b.Len()
		for entry := a.MapRange(); same && entry.Next(); {
			other := b.MapIndex(entry.Key())
			for theirs := b.MapRange(); !other.IsValid() && theirs.Next(); { // == fails for a key such as a time
				if equivalent(entry.Key(), theirs.Key(), visited) {
					other = theirs.Value()
				}
			}
			same = other.IsValid() && equivalent(entry.Value(), other, visited)
		}
		return same
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	}
	return a.Equal(b) || !a.Equal(a) && !b.Equal(b)
}

// compareByMethod takes pointers, and reports whether what they point to has a method to compare by.
func compareByMethod(a, b reflect.Value) (same, ok bool) {
	for _, method := range []reflect.Value{a.MethodByName("Equal"), a.MethodByName("Cmp")} {
		for _, other := range []reflect.Value{b, b.Elem()} {
			if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().In(0) != other.Type() || method.Type().NumOut() != 1 {
				continue
			}
			switch result := method.Call([]reflect.Value{other})[0]; result.Kind() {
			case reflect.Bool:
				return result.Bool(), true
			case reflect.Int:
				return result.Int() == 0, true
			}
		}
	}
	return false, false
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// exposed lets an unexported field's methods be called.
func exposed(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}
