package archive

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
)

// A portable file is this line and then records, in no order. A record is a key and a value, each
// after its length. The manifest has the file's size and checksum.
const portableHeader = "allocd state 1\n"

const bufferSize = 128 << 10

// AppendField appends a field after its length.
func AppendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// CutField undoes AppendField.
func CutField(src []byte) (field, rest []byte, err error) {
	n, width := binary.Uvarint(src)
	if width <= 0 || n > uint64(len(src)-width) {
		return nil, nil, errors.New("a stored record is cut short")
	}
	return src[width : width+int(n)], src[width+int(n):], nil
}

// WriteRecords writes a portable file of the records that each yields.
func WriteRecords(w io.Writer, each func(yield func(key, value []byte) error) error) error {
	buf := append(make([]byte, 0, 2*bufferSize), portableHeader...)
	flush := func() error {
		_, err := w.Write(buf)
		buf = buf[:0]
		return err
	}
	records := 0
	err := each(func(key, value []byte) error {
		// With few processors, the goroutine that handles events could wait 10 ms for this one.
		if records++; records%512 == 0 {
			runtime.Gosched()
		}
		if buf = AppendField(AppendField(buf, key), value); len(buf) >= bufferSize {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// ReadRecords yields the records of a portable file. The slices are reused.
func ReadRecords(r io.Reader, yield func(key, value []byte) error) error {
	in := bufio.NewReaderSize(r, bufferSize)
	header := make([]byte, len(portableHeader))
	if _, err := io.ReadFull(in, header); err != nil || string(header) != portableHeader {
		return corrupt("it does not start as a state file does")
	}
	var key, value []byte
	for {
		_, err := in.Peek(1)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if key, err = readField(in, key); err == nil {
			value, err = readField(in, value)
		}
		if err != nil {
			return corrupt("a record is cut short (%v)", err)
		}
		if err := yield(key, value); err != nil {
			return err
		}
	}
}

// readField grows buf as bytes arrive, so that a damaged length cannot claim memory.
func readField(in *bufio.Reader, buf []byte) ([]byte, error) {
	left, err := binary.ReadUvarint(in)
	for buf = buf[:0]; err == nil && left > 0; {
		n := int(min(left, bufferSize))
		buf = slices.Grow(buf, n)[:len(buf)+n]
		_, err = io.ReadFull(in, buf[len(buf)-n:])
		left -= uint64(n)
	}
	return buf, err
}
