package statebackend

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"
)

// Codec turns keys or values into bytes and back. Its functions must be safe for concurrent use.
// A codec for keys must give equal keys, and only those, the same bytes, in every release.
type Codec[T any] struct {
	// Name is stored with the state, and opening the state with another name is an error.
	Name string
	// Append appends v's encoding to dst.
	Append func(dst []byte, v T) ([]byte, error)
	// Decode undoes Append. The result must not share memory with src.
	Decode func(src []byte) (T, error)

	// Clone returns a copy that shares nothing changeable with v. It is optional: the heap engine
	// otherwise copies by reflection, or by Append and Decode where that cannot see everything.
	Clone func(v T) T
	// Size estimates the bytes that v points to, for a Budget. It is optional in the same way.
	Size func(v T) int
	// Equal reports whether a decoded value will do for the one that was written; if not, the write is
	// refused. By default they are compared deeply, by a type's own Equal or Cmp method where it has
	// one, and an empty slice or map is like nil.
	Equal func(written, decoded T) bool

	// These say why the codec cannot work at all, or for values. They are told when a state opens.
	problem, valueProblem error
	// exact says that everything decodes as itself, so a write need not check that.
	exact bool
	// surelyHolds, if not nil, spares most values that check.
	surelyHolds func(reflect.Value) bool
	isJSON      bool
	// trusted spares all values that check, though not keys.
	trusted bool

	// fitsKeys vouches for a type whose == agrees with its bytes, if only once it is canonical.
	fitsKeys  bool
	canonical canonical[T]
	// route, if not nil, appends the bytes that choose a key's group in place of its encoding.
	route func(dst []byte, v T) ([]byte, error)

	// compare is nil unless the codec is ordered: its bytes sort as its values do, once the top bit of a
	// signed one is flipped.
	compare func(a, b T) int
	signed  bool
	width   int // of every encoding, if a Pair may rely on that
}

// canonical returns the one form of a key that is kept. It is nil if every key has only one.
type canonical[T any] func(T) T

func (c canonical[T]) of(key T) T {
	if c == nil {
		return key
	}
	return c(key)
}

// String is the codec for strings. Any bytes will do, UTF-8 or not.
func String() Codec[string] {
	return Codec[string]{
		Name:   "string",
		Append: func(dst []byte, v string) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(src []byte) (string, error) { return string(src), nil },
		Size:   func(v string) int { return len(v) },
		exact:  true, compare: strings.Compare,
	}
}

// Bytes is the codec for byte slices. An empty one reads back as nil. For keys, use String.
func Bytes() Codec[[]byte] {
	clone := func(v []byte) []byte { return append([]byte(nil), v...) }
	return Codec[[]byte]{
		Name:   "bytes",
		Append: func(dst, v []byte) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(src []byte) ([]byte, error) { return clone(src), nil },
		Clone:  clone,
		Size:   func(v []byte) int { return len(v) },
		exact:  true,
	}
}

// Int is the codec for int. It is stored as Int64 is.
func Int() Codec[int] { return integer[int]("int64") }

// Int64 is the codec for int64.
func Int64() Codec[int64] { return integer[int64]("int64") }

// Uint64 is the codec for uint64.
func Uint64() Codec[uint64] { return integer[uint64]("uint64") }

func integer[T int | int64 | uint64](name string) Codec[T] {
	return Codec[T]{
		Name:   name,
		Append: func(dst []byte, v T) ([]byte, error) { return binary.BigEndian.AppendUint64(dst, uint64(v)), nil },
		Decode: func(src []byte) (T, error) {
			n, err := decodeWord(src)
			return T(n), err
		},
		exact: true, compare: cmp.Compare[T], signed: ^T(0) < 0, width: 8,
	}
}

// Time is the codec for instants, to the nanosecond. They read back in UTC, and two keys of one instant
// are the same key.
func Time() Codec[time.Time] {
	return Codec[time.Time]{
		Name:   "time",
		Append: func(dst []byte, v time.Time) ([]byte, error) { return appendTime(dst, v), nil },
		Decode: decodeTime,
		Clone:  time.Time.UTC,
		exact:  true, fitsKeys: true, canonical: time.Time.UTC, compare: compareTimes, width: timeSize,
	}
}

// A time is its Unix seconds with the top bit flipped, so that the bytes sort, and its nanoseconds.
const timeSize = 8 + 4

func appendTime(dst []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(dst, uint64(t.Unix())^1<<63), uint32(t.Nanosecond()))
}

func decodeTime(src []byte) (time.Time, error) {
	if len(src) != timeSize {
		return time.Time{}, fmt.Errorf("a time has %d bytes, not %d", len(src), timeSize)
	}
	return timeOf(binary.BigEndian.Uint64(src), binary.BigEndian.Uint32(src[8:])), nil
}

func timeOf(seconds uint64, nanos uint32) time.Time {
	return time.Unix(int64(seconds^1<<63), int64(nanos)).UTC()
}

// compareTimes agrees with the bytes even for time.Unix(math.MaxInt64, 0), which overflows in Compare.
func compareTimes(a, b time.Time) int {
	if order := cmp.Compare(a.Unix(), b.Unix()); order != 0 {
		return order
	}
	return cmp.Compare(a.Nanosecond(), b.Nanosecond())
}

// Float64 is the codec for float64 values.
func Float64() Codec[float64] {
	return Codec[float64]{
		Name: "float64",
		Append: func(dst []byte, v float64) ([]byte, error) {
			return binary.BigEndian.AppendUint64(dst, math.Float64bits(v)), nil
		},
		Decode: func(src []byte) (float64, error) {
			n, err := decodeWord(src)
			return math.Float64frombits(n), err
		},
		exact: true,
	}
}

func decodeWord(src []byte) (uint64, error) {
	if len(src) != 8 {
		return 0, fmt.Errorf("a number has %d bytes, not 8", len(src))
	}
	return binary.BigEndian.Uint64(src), nil
}

// Bool is the codec for bool.
func Bool() Codec[bool] {
	c := Fixed[bool]()
	c.Name = "bool"
	return c
}

// Fixed is the codec for what encoding/binary handles: sized numbers, and arrays and structs of them
// with exported fields. Its Name spells out the fields, so a state refuses a T whose fields have
// changed. After only renaming a field, set Name to what it was.
func Fixed[T any]() Codec[T] {
	t := reflect.TypeFor[T]()
	var unfit error
	layout, ok := binaryLayout(t)
	if !ok {
		unfit = fmt.Errorf("the Fixed codec cannot hold %v: use sized numbers (int64, not int) in exported fields, or the JSON codec", t)
	}
	c := Codec[T]{
		Name: "fixed(" + layout + ")",
		Append: func(dst []byte, v T) ([]byte, error) {
			if unfit != nil {
				return dst, unfit
			}
			return binary.Append(dst, binary.BigEndian, v)
		},
		Decode: func(src []byte) (v T, err error) {
			if unfit != nil {
				return v, unfit
			}
			n, err := binary.Decode(src, binary.BigEndian, &v)
			if err == nil && n != len(src) {
				err = fmt.Errorf("a %v has %d bytes, not %d", t, len(src), n)
			}
			return v, err
		},
		problem: unfit,
		exact:   true,
	}
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		c.signed, c.compare = true, func(a, b T) int { return cmp.Compare(reflect.ValueOf(a).Int(), reflect.ValueOf(b).Int()) }
	case zero.CanUint():
		c.compare = func(a, b T) int { return cmp.Compare(reflect.ValueOf(a).Uint(), reflect.ValueOf(b).Uint()) }
	}
	return c
}

// binaryLayout describes the bytes of a t, and reports whether encoding/binary can both write and
// read one.
func binaryLayout(t reflect.Type) (string, bool) {
	switch t.Kind() {
	case reflect.Array:
		element, ok := binaryLayout(t.Elem())
		return fmt.Sprintf("[%d]%s", t.Len(), element), ok
	case reflect.Struct:
		var fields []string
		for field := range t.Fields() {
			layout, ok := binaryLayout(field.Type)
			if !ok || !field.IsExported() {
				return "", false
			}
			fields = append(fields, field.Name+" "+layout)
		}
		return "{" + strings.Join(fields, "; ") + "}", true
	case reflect.Int, reflect.Uint, reflect.Uintptr:
		return "", false
	}
	return t.Kind().String(), isScalar(t)
}

func (c Codec[T]) check() error {
	if c.Name == "" || c.Append == nil || c.Decode == nil {
		return fmt.Errorf("the codec for %v needs a Name, Append and Decode", reflect.TypeFor[T]())
	}
	return c.problem
}

func checkKeyCodec[K comparable](c Codec[K]) error {
	if t := reflect.TypeFor[K](); !c.fitsKeys && !isKey(t) {
		return fmt.Errorf("%v cannot be a key: its == disagrees with its bytes; use strings, integers, arrays or structs of them, or the Time or Pairs codec", t)
	}
	return c.check()
}
