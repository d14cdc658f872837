package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestLinesAsServersWriteThem(t *testing.T) {
	const (
		at       = "[03/Mar/2025:10:00:00 +0000]"
		rest     = at + ` "GET /a HTTP/1.1" 200 5`
		common   = "192.0.2.1 - - " + rest
		agent    = ` "http://example.org/?q=[1]" "Mozilla/5.0 (X11; \"a\" \x22b\x22) [FB_IAB/1]"`
		view     = "192.0.2.1 /a"
		noView   = "192.0.2.1 "
		unusable = ""
	)
	asked := func(request string) string { return "192.0.2.1 - - " + at + ` "` + request + `" 200 5` }
	stamped := func(time string) string { return strings.Replace(common, at, "["+time+"]", 1) }
	for want, lines := range map[string][]string{
		view: {
			common, common + agent, common + agent + " 431 5120", common + agent + ` "-"`, common + agent + ` "-" rt=0.003 uct="0.001"`,
			strings.ReplaceAll(common, " - - ", "\t-\t-\t"), strings.Replace(common, "200 5", "304 -", 1),
			"example.org:443 " + common + agent, "example.org " + common, "_ " + common, "1st.example " + common,
			"203.0.113.1:80 " + common, "[2001:db8::5]:80 " + common, "*.example.org " + common,
			"Mar  3 10:00:00 web1 nginx: " + common, "2025-03-03T10:00:00+00:00 web1 httpd[7]: " + common, "web-1  | " + common + agent,
			"192.0.2.1 ident frank " + rest, "192.0.2.1 - Frank N. Stein " + rest, `192.0.2.1 - "" ` + rest, "192.0.2.1 example.org - " + rest,
			"192.0.2.1, 198.51.100.1,10.0.0.1 - - " + rest, "192.0.2.1:51000 - - " + rest, "::ffff:192.0.2.1 - - " + rest,
			"10.0.0.1 - - " + rest + agent + ` "192.0.2.1"`, "::1 - - " + rest + agent + ` "192.0.2.1:4711, 10.0.0.2"`,
			"unix: - - " + rest + agent + ` "192.0.2.1"`, common + agent + ` "198.51.100.1"`,
			stamped("03/Mar/2025:15:30:00 +0530"), stamped("02/Mar/2025:23:00:00 -1100"), stamped("03/Mar/2025:10:00:00.250 +0000"),
			stamped("2025-03-03T11:00:00+01:00"), stamped("2025-03-03T10:00:00Z"), stamped("2025-03-03T11:00:00+0100"),
			asked("GET /a"), asked("GET /a?x=1.png&y=a b HTTP/2.0"), asked("GET /a#top HTTP/3"), asked("GET http://example.org/a HTTP/1.1"),
		},
		"2001:db8::1 /a":         {"2001:db8::1 - - " + rest, "2001:DB8:0::1 - - " + rest, "[2001:db8::1]:4711 - - " + rest, "example.org:443 2001:db8::1 - - " + rest},
		"2001:db8:: /a":          {"2001:db8:: - - " + rest, "2001:db8:: - a b " + rest},
		"10.0.0.1 /a":            {"10.0.0.1 - - " + rest + agent + ` "-"`, "10.0.0.1 - - " + rest + agent + ` "unknown"`},
		"dsl-7.example.net /a":   {"DSL-7.example.net - - " + rest, "example.org:80 dsl-7.example.net - - " + rest, "dsl-7.example.net - a b " + rest},
		"192.0.2.1 /":            {asked("GET http://example.org HTTP/1.1")},
		"192.0.2.1 /a%20b":       {asked("GET /a b HTTP/1.1"), asked("GET /a%20b HTTP/1.1")},
		"192.0.2.1 /%22%5C":      {asked(`GET /\"\\ HTTP/1.1`), asked(`GET /\x22\x5C HTTP/1.1`)},
		"192.0.2.1 /caf%C3%A9":   {asked(`GET /caf\xc3\xa9 HTTP/1.1`), asked("GET /café HTTP/1.1"), asked("GET /caf%C3%A9 HTTP/1.1"), asked("GET /caf%c3%a9 HTTP/1.1")},
		"192.0.2.1 /node.js/faq": {asked("GET /node.js/faq HTTP/1.1")},
		noView: {
			asked("GET /fonts/a.ttf HTTP/1.1"), asked("GET /a.OTF?v=1 HTTP/1.1"), asked("GET /a.eot?#iefix HTTP/1.1"), asked("GET /a.mjs HTTP/1.1"),
			asked("GET /a.avif HTTP/1.1"), asked("GET /a.css;jsessionid=1 HTTP/1.1"), asked("GET /a%2Epng HTTP/1.1"),
			asked("HEAD /a HTTP/1.1"), asked("OPTIONS * HTTP/1.0"), asked("-"), asked(""), asked(`\x16\x03\x01\n`),
			strings.Replace(asked("GET /100% HTTP/1.1"), "200 5", "400 5", 1),
		},
		unusable: {
			common[:40], common[:len(common)-3], common + common, common + agent[:20] + common, common + "\r" + common, common[:20] + common, common[:7] + common,
			"- - - " + rest, "example.org - - - " + rest, "10.0.0.1 " + common, "access.log:" + common, "192.0.2.256 - - " + rest,
			stamped("31/Feb/2025:10:00:00 +0000"), stamped("03/Mar/2025:10:00:00"), stamped("03/Mar/9025:10:00:00 +0000"),
			asked("GET /100% HTTP/1.1"), asked("GET * HTTP/1.1"), asked("GET a:b HTTP/1.1"), `{"remote_addr":"192.0.2.1","request":"GET /a HTTP/1.1","status":200}`,
			"2025/03/03 10:00:00 [error] 7#7: *1 open() failed, client: 192.0.2.1, server: _, request: \"GET /a HTTP/1.1\"",
		},
	} {
		for _, line := range lines {
			got := unusable
			r, ok := parseRequest(line)
			if ok {
				got = fmt.Sprint(r.visitor, " ", r.page)
			}
			if got != want || ok && r.time.UTC().Format(time.DateTime) != "2025-03-03 10:00:00" {
				t.Errorf("%s\ngave %q at %v; want %q", line, got, r.time, want)
			}
		}
	}
}

func FuzzPagesAreSafeToPrint(f *testing.F) {
	f.Add(`::1 - a b [03/Mar/2025:10:00:00 +0000] "GET /\"` + "\u202e\x9b" + `?q HTTP/1.1" 200 1`)
	f.Fuzz(func(t *testing.T, line string) {
		r, _ := parseRequest(line)
		if r.page != "" && r.page[0] != '/' || strings.ContainsFunc(r.page, func(c rune) bool { return c <= ' ' || c > '~' }) {
			t.Errorf("page %q", r.page)
		}
	})
}
