package statebackend

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"reflect"
)

type binaryValue interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// Binary is the codec for a type with MarshalBinary and UnmarshalBinary methods, or for a pointer to
// one, which may be nil. It trusts them: a write is not checked by reading it back.
//
// The Name includes T's; after renaming T, set Name to what it was.
func Binary[T any]() Codec[T] {
	t := reflect.TypeFor[T]()
	c := Codec[T]{Name: fmt.Sprintf("binary(%v)", t), trusted: true}
	if isMeasurable(t, nil) && !isFlat(t) { // far quicker than encoding it
		c.Size = func(v T) int { return measure(reflect.ValueOf(v)) }
	}
	switch face := reflect.TypeFor[binaryValue](); {
	case reflect.PointerTo(t).Implements(face):
		c.Append = func(dst []byte, v T) ([]byte, error) { return appendBinary(dst, &v) }
		c.Decode = func(src []byte) (v T, err error) {
			err = decodeBinary(src, &v)
			return v, err
		}
	case t.Kind() == reflect.Pointer && t.Implements(face): // a first byte says whether it is nil
		c.Append = func(dst []byte, v T) ([]byte, error) {
			if reflect.ValueOf(v).IsNil() {
				return append(dst, 0), nil
			}
			return appendBinary(append(dst, 1), v)
		}
		c.Decode = func(src []byte) (v T, _ error) {
			if len(src) == 0 {
				return v, errors.New("a stored value is empty")
			} else if src[0] == 0 {
				return v, nil
			}
			v, _ = reflect.TypeAssert[T](reflect.New(t.Elem()))
			return v, decodeBinary(src[1:], v)
		}
	default:
		unfit := fmt.Errorf("the Binary codec cannot hold %v: it needs a concrete type with MarshalBinary and UnmarshalBinary methods", t)
		c.problem = unfit
		c.Append = func(dst []byte, _ T) ([]byte, error) { return dst, unfit }
		c.Decode = func([]byte) (v T, _ error) { return v, unfit }
	}
	return c
}

// appendBinary leaves AppendBinary alone: it may come from an embedded field, and write only that.
func appendBinary(dst []byte, pointer any) ([]byte, error) {
	data, err := pointer.(binaryValue).MarshalBinary()
	return append(dst, data...), err
}

// decodeBinary passes a copy, since many an UnmarshalBinary keeps its argument.
func decodeBinary(src []byte, pointer any) error {
	return pointer.(binaryValue).UnmarshalBinary(bytes.Clone(src))
}
