package main

import (
	"bufio"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLine = 1 << 20

type accessLog struct {
	*os.File
	lines *bufio.Reader
}

// openLog also reads a log that was saved with a byte order mark, or as UTF-16.
func openLog(name string) (*accessLog, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	return &accessLog{file, bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxLine)}, nil
}

// readLine returns io.EOF together with whatever follows the last newline.
func (l *accessLog) readLine() (string, error) {
	raw, err := l.lines.ReadSlice('\n')
	line := strings.TrimSpace(string(raw))
	if strings.Contains(line, "\r") {
		err = errors.New(`a carriage return alone ends no line; convert the log with tr '\r' '\n'`)
	} else if errors.Is(err, bufio.ErrBufferFull) {
		err = fmt.Errorf("longer than the limit of %d bytes; check that this is an access log", maxLine)
	}
	return line, err
}

type request struct{ visitor, method, page, status string }

// logLine matches the Common Log Format, and so the start of the Combined one. It passes over the
// "host:port" that Apache puts first for virtual hosts.
var logLine = regexp.MustCompile(`^(?:[\w.-]+:\d+\s+)?(\S+)\s+\S+\s+[^\[]+\[[^\]]+\]\s+"((?:[^"\\]|\\.)*)"\s+(\d{3})(?:\s|$)`)

func parseRequest(line string) (request, bool) {
	match := logLine.FindStringSubmatch(line)
	if match == nil {
		return request{}, false
	}
	r := request{visitor: match[1], status: match[3]}
	// A server logs whatever it was sent, so a sound line may hold no request.
	if fields := strings.Fields(match[2]); len(fields) >= 2 {
		target, _, _ := strings.Cut(fields[1], "?")
		if u, err := url.ParseRequestURI(target); err == nil {
			r.method, r.page = fields[0], u.EscapedPath() // escaped, so it is safe to print
		}
	}
	return r, true
}

func (r request) isPageView() bool {
	switch strings.ToLower(path.Ext(r.page)) {
	case ".css", ".js", ".map", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico", ".woff", ".woff2":
		return false
	}
	return r.method == "GET" && strings.HasPrefix(r.page, "/") && (r.status[0] == '2' || r.status == "304")
}
