package jsonline

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// layout is a type of the Fixed codec. Its decoder must be given size bytes.
type layout struct {
	size   int
	decode decoder
}

// parseLayout reads a type as the Fixed codec's name spells it, and returns the text after it, or "" if
// there is no such type.
func parseLayout(text string) (_ layout, rest string) {
	switch {
	case strings.HasPrefix(text, "["):
		return parseArray(text[1:])
	case strings.HasPrefix(text, "{"):
		return parseStruct(text[1:])
	}
	end := max(strings.IndexAny(text, ";})"), 0)
	if l := scalar(text[:end]); l.size > 0 {
		return l, text[end:]
	}
	return layout{}, ""
}

func parseArray(text string) (_ layout, rest string) {
	length, rest, _ := strings.Cut(text, "]")
	n, err := strconv.ParseUint(length, 10, 31)
	element, rest := parseLayout(rest)
	if err != nil || element.size == 0 || element.size > math.MaxInt32 {
		return layout{}, ""
	}
	return arrayOf(int(n), element), rest
}

func arrayOf(n int, element layout) layout {
	return layout{n * element.size, func(dst, src []byte) []byte {
		dst = append(dst, '[')
		for i := range n {
			dst = append(element.decode(dst, src[i*element.size:][:element.size]), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), ']')
	}}
}

func parseStruct(text string) (l layout, rest string) {
	var names [][]byte
	var fields []layout
	for rest = text; !strings.HasPrefix(rest, "}"); {
		name, after, _ := strings.Cut(strings.TrimPrefix(rest, "; "), " ")
		var field layout
		if field, rest = parseLayout(after); rest == "" || field.size > math.MaxInt32 {
			return layout{}, ""
		}
		names, fields, l.size = append(names, appendString(nil, []byte(name))), append(fields, field), l.size+field.size
	}
	l.decode = func(dst, src []byte) []byte {
		dst = append(dst, '{')
		for i, field := range fields {
			dst = append(field.decode(append(append(dst, names[i]...), ':'), src[:field.size]), ',')
			src = src[field.size:]
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), '}')
	}
	return l, rest[1:]
}

// scalar returns a layout of size 0 for a name that it does not know.
func scalar(name string) layout {
	switch name {
	case "bool":
		return layout{1, func(dst, src []byte) []byte { return strconv.AppendBool(dst, src[0] != 0) }}
	case "uint8", "uint16", "uint32", "uint64":
		return layout{sizeIn(name), func(dst, src []byte) []byte { return strconv.AppendUint(dst, word(src), 10) }}
	case "int8", "int16", "int32", "int64":
		return layout{sizeIn(name), func(dst, src []byte) []byte {
			unused := 64 - 8*len(src)
			return strconv.AppendInt(dst, int64(word(src))<<unused>>unused, 10)
		}}
	case "float32", "float64":
		return layout{sizeIn(name), appendFloat}
	case "complex64", "complex128":
		return arrayOf(2, layout{sizeIn(name) / 2, appendFloat})
	}
	return layout{}
}

func sizeIn(name string) int {
	bits, _ := strconv.Atoi(strings.TrimLeftFunc(name, unicode.IsLetter))
	return bits / 8
}

func word(src []byte) uint64 {
	var padded [8]byte
	copy(padded[8-len(src):], src)
	return binary.BigEndian.Uint64(padded[:])
}

func appendFloat(dst, src []byte) []byte {
	f := math.Float64frombits(word(src))
	if len(src) == 4 {
		f = float64(math.Float32frombits(uint32(word(src))))
	}
	if math.IsNaN(f) || math.IsInf(f, 0) { // JSON has no such numbers
		return fmt.Appendf(dst, `"%v"`, f)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, 8*len(src))
}
