package statebackend

import (
	"reflect"
	"slices"
	"time"
)

// copier copies and measures the values of a heap state. Values never change while a table has them,
// so a snapshot can share them.
type copier[T any] struct {
	clone func(T) (T, error) // nil if assignment is enough
	size  func(T) int        // nil if a T points to nothing
}

func newCopier[T any](codec Codec[T]) copier[T] {
	var c copier[T]
	t := reflect.TypeFor[T]()
	switch {
	case codec.Clone != nil:
		c.clone = func(v T) (T, error) { return codec.Clone(v), nil }
	case isImmutable(t):
	case isTransparent(t, nil):
		c.clone = func(v T) (T, error) {
			detach(reflect.ValueOf(&v).Elem())
			return v, nil
		}
	default:
		c.clone = func(v T) (T, error) {
			data, err := codec.Append(nil, v)
			if err != nil {
				return v, err
			}
			return codec.Decode(data)
		}
	}
	switch {
	case codec.Size != nil:
		c.size = codec.Size
	case isFlat(t):
	case isTransparent(t, nil):
		scratch := new(T) // keeps v from escaping
		c.size = func(v T) int {
			var zero T
			*scratch = v
			n := measure(reflect.ValueOf(scratch).Elem())
			*scratch = zero
			return n
		}
	default:
		c.size = func(v T) int {
			data, _ := codec.Append(nil, v) // clone reports the error
			return 2 * len(data)
		}
	}
	return c
}

func (c copier[T]) copy(v T) (T, error) {
	if c.clone == nil {
		return v, nil
	}
	return c.clone(v)
}

// appendCopies appends copies of values to dst.
func (c copier[T]) appendCopies(dst, values []T) (_ []T, err error) {
	dst = append(dst, values...)
	for i := len(dst) - len(values); c.clone != nil && i < len(dst) && err == nil; i++ {
		dst[i], err = c.clone(dst[i])
	}
	return dst, err
}

func (c copier[T]) bytes(v T) int64 {
	if c.size == nil {
		return 0
	}
	return int64(c.size(v))
}

// madeOf reports whether t is a leaf, or arrays and structs of leaves.
func madeOf(t reflect.Type, leaf func(reflect.Type) bool) bool {
	switch {
	case leaf(t):
		return true
	case t.Kind() == reflect.Array:
		return madeOf(t.Elem(), leaf)
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			if !madeOf(field.Type, leaf) {
				return false
			}
		}
		return true
	}
	return false
}

func isScalar(t reflect.Type) bool {
	return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Complex128 || t == reflect.TypeFor[time.Time]()
}

func isFlat(t reflect.Type) bool { return madeOf(t, isScalar) }

func isImmutable(t reflect.Type) bool {
	return madeOf(t, func(t reflect.Type) bool { return isScalar(t) || t.Kind() == reflect.String })
}

// isKey leaves out floats (NaN, -0) and whatever compares by address.
func isKey(t reflect.Type) bool {
	return madeOf(t, func(t reflect.Type) bool {
		return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Uintptr || t.Kind() == reflect.String
	})
}

// isTransparent reports whether reflection can reach all of a t, with no risk of a cycle.
func isTransparent(t reflect.Type, outer []reflect.Type) bool {
	if isImmutable(t) {
		return true
	}
	if slices.Contains(outer, t) {
		return false
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Array, reflect.Slice, reflect.Pointer:
		return isTransparent(t.Elem(), outer)
	case reflect.Map:
		return isImmutable(t.Key()) && isTransparent(t.Elem(), outer)
	case reflect.Struct:
		for field := range t.Fields() {
			if !isImmutable(field.Type) && (!field.IsExported() || !isTransparent(field.Type, outer)) {
				return false
			}
		}
		return true
	}
	return false
}

// isMeasurable reports whether measure can reach all of a t, which takes no exported fields.
func isMeasurable(t reflect.Type, outer []reflect.Type) bool {
	if isImmutable(t) || slices.Contains(outer, t) {
		return isImmutable(t)
	}
	switch outer = append(outer, t); t.Kind() {
	case reflect.Array, reflect.Slice, reflect.Pointer:
		return isMeasurable(t.Elem(), outer)
	case reflect.Map:
		return isMeasurable(t.Key(), outer) && isMeasurable(t.Elem(), outer)
	case reflect.Struct:
		for field := range t.Fields() {
			if !isMeasurable(field.Type, outer) {
				return false
			}
		}
		return true
	}
	return t.Kind() == reflect.Func
}

// detach replaces all that v points to with copies. Its type is transparent.
func detach(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			target := reflect.New(v.Type().Elem())
			target.Elem().Set(v.Elem())
			detach(target.Elem())
			v.Set(target)
		}
	case reflect.Slice:
		if v.IsNil() {
			return
		}
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		fallthrough
	case reflect.Array:
		if !isImmutable(v.Type().Elem()) {
			for i := range v.Len() {
				detach(v.Index(i))
			}
		}
	case reflect.Map:
		if !v.IsNil() {
			copied, value := reflect.MakeMapWithSize(v.Type(), v.Len()), reflect.New(v.Type().Elem()).Elem()
			for entry := v.MapRange(); entry.Next(); {
				value.SetIterValue(entry)
				detach(value)
				copied.SetMapIndex(entry.Key(), value)
			}
			v.Set(copied)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				detach(field)
			}
		}
	}
}

// measure estimates the bytes that v points to. Its type is transparent, or at least measurable.
func measure(v reflect.Value) (n int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer:
		if !v.IsNil() {
			return int(v.Type().Elem().Size()) + measure(v.Elem())
		}
	case reflect.Slice:
		n = v.Len() * int(v.Type().Elem().Size())
		fallthrough
	case reflect.Array:
		if !isFlat(v.Type().Elem()) {
			for i := range v.Len() {
				n += measure(v.Index(i))
			}
		}
	case reflect.Map:
		const header, group = 48, 8 // of a Go map, which is about half full
		n = header + max(2*v.Len(), group)*int(v.Type().Key().Size()+v.Type().Elem().Size())
		for entry := v.MapRange(); entry.Next(); {
			n += measure(entry.Key()) + measure(entry.Value())
		}
	case reflect.Struct:
		for i := 0; i < v.NumField() && !isScalar(v.Type()); i++ {
			n += measure(v.Field(i))
		}
	}
	return n
}
