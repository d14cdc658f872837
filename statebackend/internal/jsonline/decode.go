package jsonline

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A decoder appends an encoded key or value as JSON. What it cannot read it gives as bytes: a user's own
// codec may have any name.
type decoder func(dst, src []byte) []byte

func decoderOf(codec string) decoder {
	switch codec {
	case "string":
		return appendString
	case "bool", "int64", "uint64", "float64":
		codec = "fixed(" + codec + ")"
	}
	if strings.HasPrefix(codec, "json(") {
		return appendJSON
	}
	if text, ok := strings.CutPrefix(codec, "fixed("); ok {
		if l, rest := parseLayout(text); rest == ")" {
			return func(dst, src []byte) []byte {
				if len(src) != l.size {
					return appendBytes(dst, src)
				}
				return l.decode(dst, src)
			}
		}
	}
	return appendBytes
}

func appendBytes(dst, src []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, `{"base64":"`...), src), `"}`...)
}

func appendTime(dst []byte, t time.Time) []byte {
	return append(t.UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
}

func appendString(dst, src []byte) []byte {
	if !utf8.Valid(src) {
		return appendBytes(dst, src)
	}
	dst = append(dst, '"')
	for _, r := range string(src) {
		if r == '"' || r == '\\' {
			dst = append(dst, '\\')
		}
		dst = appendRune(dst, r)
	}
	return append(dst, '"')
}

func appendJSON(dst, src []byte) []byte {
	var compact bytes.Buffer
	if !utf8.Valid(src) || json.Compact(&compact, src) != nil {
		return appendBytes(dst, src)
	}
	for _, r := range compact.String() { // only its strings can have what needs an escape
		dst = appendRune(dst, r)
	}
	return dst
}

// appendRune escapes more than JSON requires, so that stored text cannot drive a terminal.
func appendRune(dst []byte, r rune) []byte {
	if unicode.IsPrint(r) {
		return utf8.AppendRune(dst, r)
	}
	for _, unit := range utf16.AppendRune(nil, r) {
		dst = fmt.Appendf(dst, `\u%04x`, unit)
	}
	return dst
}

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
