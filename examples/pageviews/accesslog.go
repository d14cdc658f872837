package main

import (
	"cmp"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

type request struct {
	time          time.Time
	visitor, page string // the page is "" unless this is a view
}

const quoted, lastYear = `"(?:[^"\\]|\\.)*"`, 2200

var (
	logLine = regexp.MustCompile(`^(?:[^"]*?[^:"][:|]\s+)?` + // what syslog or Compose puts first
		`(?:(?:[\d.]*[a-zA-Z_*][\w.*-]*|\S+:\d+)\s+)?` + // the virtual host
		`([^\s,-][^\s,]*)(?:,\s*[^\s,]+)*\s+` + // the client, and its proxies
		`(?:[^\s\[]+\s+[^\s\[]+|-\s+[^\s\[-][^\[]*)\s+` + // identity and user
		`\[([^\]]+)\]\s+(` + quoted + `)\s+(\d{3})` + // time, request and status
		`(?:\s+\S+\s+` + quoted + `\s+` + quoted + `\s+"([^\s",]*)[^"]*")?(?:\s|$)`) // size, referrer, agent and X-Forwarded-For
	timeAndRequest = regexp.MustCompile(`[\dZ]\]\s+"[A-Z]+ `)
	get            = regexp.MustCompile(`^GET +([^?#]+?)(?:[?#].*?)?(?: +HTTP/[\d.]+)?$`)
	hostName       = regexp.MustCompile(`^(?:[\w-]+\.)*[a-zA-Z][\w-]*$|^unix:$`)
	escape         = regexp.MustCompile(`%..`)
	asset          = regexp.MustCompile(`(?i)\.(css|[cm]?js|map|wasm|a?png|jpe?g|jxl|gif|svgz?|webp|avif|hei[cf]|bmp|tiff?|ico|woff2?|[ot]t[fc]|eot)(;[^/]*)?$`)
)

// parseRequest refuses what it could only guess at, such as two lines that have run together.
func parseRequest(line string) (r request, ok bool) {
	m := logLine.FindStringSubmatch(line)
	if m == nil || len(timeAndRequest.FindAllString(line, 2)) > 1 {
		return r, false
	}
	r.time, r.visitor = parseTime(m[2]), visitor(m[1], m[5])
	text, err := strconv.Unquote(m[3]) // Apache's and nginx's escapes are also Go's
	if target := get.FindStringSubmatch(text); target != nil && (m[4][0] == '2' || m[4] == "304") {
		u, err := url.ParseRequestURI(target[1])
		if err != nil || u.Opaque != "" || u.Path == "*" {
			return r, false
		} else if !asset.MatchString(u.Path) {
			r.page = escape.ReplaceAllStringFunc(cmp.Or(u.EscapedPath(), "/"), strings.ToUpper) // escaped, so it is safe to print
		}
	}
	return r, err == nil && r.visitor != "" && r.time.Unix() >= 0 && r.time.Year() < lastYear
}

func parseTime(text string) time.Time {
	for _, layout := range []string{"2/Jan/2006:15:04:05 -0700", time.RFC3339, "2006-01-02T15:04:05-0700", "2006-01-02 15:04:05 -0700"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	return time.Time{}
}

// visitor believes X-Forwarded-For only of a proxy in the site's own network, since anyone can send it.
func visitor(client, forwardedFor string) string {
	peer := parseAddr(client)
	switch origin := parseAddr(forwardedFor); {
	case origin.IsValid() && (peer.IsPrivate() || peer.IsLoopback() || client == "unix:"):
		return origin.String()
	case peer.IsValid():
		return peer.String()
	}
	return strings.ToLower(hostName.FindString(client))
}

func parseAddr(text string) netip.Addr {
	bare, _ := netip.ParseAddr(strings.Trim(text, "[]"))
	withPort, _ := netip.ParseAddrPort(text)
	return cmp.Or(bare, withPort.Addr()).Unmap()
}
