package jsonline

import (
	"bytes"
	"strings"
)

// pairDecoder takes the names of a pair's codecs, with the comma between them.
func pairDecoder(names string) decoder {
	firstName, secondName := cutNames(names)
	first, second := partDecoder(firstName), partDecoder(secondName)
	size := map[string]int{"int64": 8, "uint64": 8, "time": timeSize}[firstName]
	return func(dst, src []byte) []byte {
		a, b, ok := src[:min(size, len(src))], src[min(size, len(src)):], len(src) >= size
		if size == 0 {
			a, b, ok = bytes.Cut(src, []byte{0, 1})
			a = bytes.ReplaceAll(a, []byte{0, 0xFF}, []byte{0})
		}
		if !ok {
			return appendBytes(dst, src)
		}
		return append(second(append(first(append(dst, '['), a), ','), b), ']')
	}
}

// cutNames splits at the comma that is outside all brackets.
func cutNames(names string) (first, second string) {
	depth := 0
	for i := range len(names) - 1 {
		switch names[i] {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		case ',':
			if depth == 0 {
				return names[:i], names[i+2:]
			}
		}
	}
	return names, ""
}

// partDecoder allows for the flipped sign with which a pair's integers sort.
func partDecoder(codec string) decoder {
	decode := decoderOf(codec)
	if codec != "int64" && !strings.HasPrefix(codec, "fixed(int") {
		return decode
	}
	return func(dst, src []byte) []byte {
		if len(src) > 0 {
			src = append([]byte{src[0] ^ 0x80}, src[1:]...)
		}
		return decode(dst, src)
	}
}
