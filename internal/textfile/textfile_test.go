package textfile

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"
)

func encodeUTF16(text string, order binary.AppendByteOrder) []byte {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return encoded
}

func FuzzEveryEncodingReadsAlike(f *testing.F) {
	for _, seed := range []string{"", "a", "naïve 日本 🙂\r\n", strings.Repeat("🙂x", 3000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = io.Copy(io.Discard, NewReader(strings.NewReader("\xff\xfe"+text))) // must end, whatever the bytes
		if !utf8.ValidString(text) {
			return
		}
		for _, saved := range [][]byte{
			[]byte("\ufeff" + text), encodeUTF16(text, binary.LittleEndian), encodeUTF16(text, binary.BigEndian),
		} {
			got, err := io.ReadAll(NewReader(iotest.HalfReader(bytes.NewReader(saved))))
			if err != nil || string(got) != text {
				t.Fatalf("read %q as %q, %v", saved, got, err)
			}
		}
	})
}

func TestReadSecret(t *testing.T) {
	for saved, want := range map[string]string{
		"\ufeff s3cret \r\n":      "s3cret",
		"\n":                      "is empty",
		"one\ntwo":                "one line",
		strings.Repeat("x", 5000): "limit of 4096",
		"\xff\xfea":               "middle of a character",
	} {
		path := filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := ReadSecret(path)
		if got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.20q: got %q, %v; want %q", saved, got, err, want)
		}
	}
}
