package statebackend

import (
	"bytes"
	"errors"
	"fmt"
)

// Pair is a key in two parts, such as a user's key and a window.
type Pair[A, B comparable] struct {
	First  A
	Second B
}

// PairOf returns a Pair.
func PairOf[A, B comparable](first A, second B) Pair[A, B] { return Pair[A, B]{first, second} }

// Pairs is the codec for keys in two parts. A pair belongs to the slot of its First, so any state whose
// keys are pairs of a key and a window is a state for each window. As map keys, pairs are ordered by First
// and then by Second, if both codecs are ordered.
func Pairs[A, B comparable](first Codec[A], second Codec[B]) Codec[Pair[A, B]] {
	p := &pairCodec[A, B]{first, second}
	c := Codec[Pair[A, B]]{
		Name:   fmt.Sprintf("pair(%s, %s)", first.Name, second.Name),
		Append: p.append, Decode: p.decode,
		problem:  errors.Join(checkKeyCodec(first), checkKeyCodec(second)),
		exact:    first.exact && second.exact,
		fitsKeys: true,
		route: func(dst []byte, v Pair[A, B]) ([]byte, error) {
			if p.first.route != nil {
				return p.first.route(dst, v.First)
			}
			return p.first.Append(dst, v.First)
		},
	}
	if !c.exact { // a change in a part's type would go unchecked
		c.valueProblem = fmt.Errorf("%s is for keys; as a value, use a struct with the JSON codec", c.Name)
	}
	if first.canonical != nil || second.canonical != nil {
		c.canonical = func(v Pair[A, B]) Pair[A, B] {
			return Pair[A, B]{p.first.canonical.of(v.First), p.second.canonical.of(v.Second)}
		}
		c.Clone = c.canonical
	}
	if first.compare != nil && second.compare != nil {
		c.compare = func(a, b Pair[A, B]) int {
			if order := p.first.compare(a.First, b.First); order != 0 {
				return order
			}
			return p.second.compare(a.Second, b.Second)
		}
	}
	return c
}

// pairCodec keeps the order of the parts in the order of the bytes. So a signed part has its top bit
// flipped, and a First of no fixed width has each zero byte escaped, and ends with what sorts before that.
type pairCodec[A, B comparable] struct {
	first  Codec[A]
	second Codec[B]
}

const zeroByte, escapedZero, endOfFirst = "\x00", "\x00\xff", "\x00\x01"

func (p *pairCodec[A, B]) append(dst []byte, v Pair[A, B]) (_ []byte, err error) {
	start := len(dst)
	if dst, err = p.first.appendSorted(dst, v.First); err != nil {
		return dst, err
	}
	if p.first.width == 0 {
		if bytes.IndexByte(dst[start:], 0) >= 0 {
			dst = append(dst[:start], bytes.ReplaceAll(dst[start:], []byte(zeroByte), []byte(escapedZero))...)
		}
		dst = append(dst, endOfFirst...)
	}
	return p.second.appendSorted(dst, v.Second)
}

func (p *pairCodec[A, B]) decode(src []byte) (v Pair[A, B], err error) {
	var first, second []byte
	whole := len(src) >= p.first.width
	if p.first.width == 0 {
		if first, second, whole = bytes.Cut(src, []byte(endOfFirst)); bytes.IndexByte(first, 0) >= 0 {
			first = bytes.ReplaceAll(first, []byte(escapedZero), []byte(zeroByte))
		}
	} else if whole {
		first, second = src[:p.first.width], src[p.first.width:]
	}
	if !whole {
		return v, errors.New("a pair is cut short")
	}
	if v.First, err = p.first.decodeSorted(first); err == nil {
		v.Second, err = p.second.decodeSorted(second)
	}
	return v, err
}

const signBit = 0x80

// appendSorted is Append in a form whose bytes sort as an ordered codec's values do.
func (c *Codec[T]) appendSorted(dst []byte, v T) (_ []byte, err error) {
	start := len(dst)
	if dst, err = c.Append(dst, v); err == nil && c.signed {
		dst[start] ^= signBit
	}
	return dst, err
}

func (c *Codec[T]) decodeSorted(src []byte) (T, error) {
	if c.signed && len(src) > 0 {
		src = bytes.Clone(src)
		src[0] ^= signBit
	}
	return c.Decode(src)
}
