// Package textfile reads text as editors really save it: with a byte order mark, or as UTF-16.
// It needs only the standard library, because the client reads token files through it.
package textfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// NewReader drops a byte order mark and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged.
func NewReader(r io.Reader) io.Reader {
	in := bufio.NewReader(r)
	start, _ := in.Peek(3) // a short or failed read shows again on the first Read
	switch {
	case bytes.HasPrefix(start, []byte{0xEF, 0xBB, 0xBF}):
		_, _ = in.Discard(3)
	case bytes.HasPrefix(start, []byte{0xFF, 0xFE}):
		_, _ = in.Discard(2)
		return &utf16Reader{in: in, order: binary.LittleEndian}
	case bytes.HasPrefix(start, []byte{0xFE, 0xFF}):
		_, _ = in.Discard(2)
		return &utf16Reader{in: in, order: binary.BigEndian}
	}
	return in
}

// Read returns a small file as UTF-8, and refuses one of more than limit bytes.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(NewReader(file), limit+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	return text, nil
}

// ReadSecret returns the one line of a token or password file, without the space around it.
func ReadSecret(path string) (string, error) {
	text, err := Read(path, 4096)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	if strings.ContainsAny(secret, "\r\n\x00") {
		return "", fmt.Errorf("%s must hold one line of text", path)
	}
	return secret, nil
}

type utf16Reader struct {
	in      *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
}

func (r *utf16Reader) Read(p []byte) (int, error) {
	for r.decoded.Len() == 0 || (r.decoded.Len() < len(p) && r.in.Buffered() >= 4) {
		if err := r.decodeRune(); err != nil {
			return 0, err
		}
	}
	return r.decoded.Read(p)
}

func (r *utf16Reader) decodeRune() error {
	units, err := r.in.Peek(2)
	if len(units) == 1 && err == io.EOF {
		return fmt.Errorf("UTF-16 text ends in the middle of a character: %w", io.ErrUnexpectedEOF)
	}
	if err != nil {
		return err
	}
	char, size := rune(r.order.Uint16(units)), 2
	if utf16.IsSurrogate(char) {
		if units, _ = r.in.Peek(4); len(units) == 4 {
			char = utf16.DecodeRune(char, rune(r.order.Uint16(units[2:])))
			if char != utf8.RuneError {
				size = 4
			}
		}
	}
	r.decoded.WriteRune(char)
	_, err = r.in.Discard(size)
	return err
}
