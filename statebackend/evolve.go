package statebackend

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// DropFields lets a state whose values are JSON open although their type has lost these fields, at
// any depth, and deletes what they held. The names are as in the JSON.
func DropFields(names ...string) Option {
	return func(o *options) { o.dropped = append(o.dropped, names...) }
}

// coding is what a state needs to know of its codecs, whatever their types, to tell whether stored
// records still fit them. A codec's name does not show a change in the fields of its type.
type coding struct {
	// problem is why the codecs cannot work.
	problem error
	// These decode and encode again. Each is nil if a change of type cannot alter the outcome.
	key, mapKey, value func([]byte) ([]byte, error)
	types              []reflect.Type
}

func codingOf[K comparable, V any](keys Codec[K], values Codec[V]) (c coding) {
	c.problem = errors.Join(checkKeyCodec(keys), values.check(), values.valueProblem)
	if !keys.exact {
		c.key, c.types = keys.recode, append(c.types, reflect.TypeFor[K]())
	}
	if values.isJSON {
		c.value, c.types = values.recode, append(c.types, reflect.TypeFor[V]())
	}
	return c
}

func withMapKeys[M comparable](c coding, mapKeys Codec[M]) coding {
	c.problem = errors.Join(c.problem, checkKeyCodec(mapKeys))
	if !mapKeys.exact {
		c.mapKey, c.types = mapKeys.recode, append(c.types, reflect.TypeFor[M]())
	}
	return c
}

func (c Codec[T]) recode(stored []byte) ([]byte, error) {
	v, err := c.Decode(stored)
	if err != nil {
		return nil, err
	}
	return c.Append(nil, v)
}

// digest changes when the types do.
func (c coding) digest() string {
	if len(c.types) == 0 {
		return ""
	}
	sum := xxhash.New()
	for _, t := range c.types {
		describeType(sum, t, nil)
	}
	return fmt.Sprintf("%016x", sum.Sum64())
}

func describeType(w io.Writer, t reflect.Type, outer []reflect.Type) {
	fmt.Fprintf(w, "(%v %v %t", t, t.Kind(), encodesItself(t))
	defer fmt.Fprint(w, ")")
	if slices.Contains(outer, t) || t.PkgPath() == "time" {
		return
	}
	switch outer = append(outer, t); t.Kind() {
	case reflect.Map:
		describeType(w, t.Key(), outer)
		describeType(w, t.Elem(), outer)
	case reflect.Array:
		fmt.Fprint(w, t.Len())
		describeType(w, t.Elem(), outer)
	case reflect.Slice, reflect.Pointer:
		describeType(w, t.Elem(), outer)
	case reflect.Struct:
		for field := range t.Fields() {
			fmt.Fprintf(w, "%s %q %t", field.Name, field.Tag, field.Anonymous)
			describeType(w, field.Type, outer)
		}
	}
}

// checkRecords reads all of a state whose types have changed, and refuses them unless every key would
// still be found and every value would keep what it holds.
func (s *Store) checkRecords(st *state, c coding, dropped []string) error {
	each, prefix := st.dormant.each, appendHeader(nil, st.ID, 0)[:2]
	if s.db != nil {
		each = func(yield func(key, value []byte) error) (err error) {
			scanErr := s.db.Scan(prefix, nil, func(key, value []byte) bool {
				err = yield(key, value)
				return err == nil
			})
			return cmp.Or(err, scanErr)
		}
	}
	err := each(func(record, value []byte) error {
		key, mapKey, err := archive.CutField(record[st.GroupAt()+2:])
		if err = cmp.Or(err, checkKey(c.key, key), checkKey(c.mapKey, mapKey)); err != nil || c.value == nil {
			return err
		}
		_, err = recodeValues(st.State, value, func(stored []byte) ([]byte, error) {
			now, err := c.value(stored)
			if err != nil {
				return nil, fmt.Errorf("%w: a stored value does not fit its type any more: %w", ErrMismatch, err)
			}
			if path, lost := jsonLoss(stored, now, dropped); lost {
				return nil, fmt.Errorf("%w: the stored value%s would be lost or changed; keep its name with a json tag, or name it in DropFields", ErrMismatch, path)
			}
			return now, nil
		})
		return err
	})
	if err != nil || s.db == nil || c.value == nil || len(dropped) == 0 {
		return err
	}
	// The heap forgets a field as it decodes. Here it would come back if the type ever had it again.
	return each(func(record, value []byte) error {
		value, err := recodeValues(st.State, value, c.value)
		if err != nil {
			return err
		}
		return s.db.Set(record, value)
	})
}

func checkKey(recode func([]byte) ([]byte, error), stored []byte) error {
	if recode == nil {
		return nil
	}
	if now, err := recode(stored); err != nil || !bytes.Equal(now, stored) {
		return fmt.Errorf("%w: the stored key %.100q is encoded otherwise now, and would not be found; "+
			"keep the key's type as it was, tag a new JSON field omitzero, or use a new name", ErrMismatch, stored)
	}
	return nil
}

// recodeValues passes each of the user's values in a record through recode.
func recodeValues(st archive.State, record []byte, recode func([]byte) ([]byte, error)) ([]byte, error) {
	plain := Codec[[]byte]{
		Decode: recode,
		Append: func(dst, v []byte) ([]byte, error) { return append(dst, v...), nil },
	}
	switch isList := st.Kind == "list"; {
	case isList && st.TTL:
		return listCodec(stampedCodec(plain)).recode(record)
	case isList:
		return listCodec(plain).recode(record)
	case st.TTL:
		return stampedCodec(plain).recode(record)
	}
	return recode(record)
}
