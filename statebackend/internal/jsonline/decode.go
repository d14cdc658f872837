package jsonline

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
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
	case "time":
		return appendStoredTime
	case "bool", "int64", "uint64", "float64":
		codec = "fixed(" + codec + ")"
	}
	if strings.HasPrefix(codec, "json(") {
		return appendJSON
	}
	if strings.HasPrefix(codec, "binary(*") {
		return appendPointer
	}
	if text, ok := strings.CutPrefix(codec, "pair("); ok {
		return pairDecoder(strings.TrimSuffix(text, ")"))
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

// appendPointer reads what the Binary codec makes of a pointer, whose first byte says if it is nil.
func appendPointer(dst, src []byte) []byte {
	if len(src) == 0 || src[0] == 0 {
		return append(dst, "null"...)
	}
	return appendBytes(dst, src[1:])
}

const timeSize = 12

func appendStoredTime(dst, src []byte) []byte {
	if len(src) != timeSize {
		return appendBytes(dst, src)
	}
	return appendTime(dst, time.Unix(int64(word(src[:8])^1<<63), int64(word(src[8:]))))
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
	if r >= ' ' && r <= '~' || unicode.IsPrint(r) {
		return utf8.AppendRune(dst, r)
	}
	for _, unit := range utf16.AppendRune(nil, r) {
		dst = fmt.Appendf(dst, `\u%04x`, unit)
	}
	return dst
}
