package rest

import (
	"net/url"
	"path"
	"testing"
)

func TestAddresses(t *testing.T) {
	for addr, want := range map[string]string{
		"node:1": "http://node:1", " node ": "http://node:7420", ":1": "http://127.0.0.1:1", "[::1]:1": "http://[::1]:1",
		"https://node/": "https://node", "http://proxy/allocd/": "http://proxy/allocd",
		"unix:///run/a.sock": "http://localhost", "/run/a.sock": "http://localhost",
		"ftp://node": "", "node:port": "", "http://": "", "node:1?x": "",
	} {
		client, err := New(Config{Addr: addr})
		if (err != nil) != (want == "") || (err == nil && client.base != want) {
			t.Errorf("%q: got %+v, %v; want %q", addr, client, err, want)
		}
	}
}

func FuzzAddressTakesARoute(f *testing.F) {
	for _, addr := range []string{"node:1", "[::1]", "https://node/allocd/", "node?", "node#"} {
		f.Add(addr)
	}
	f.Fuzz(func(t *testing.T, addr string) {
		base, err := baseURL(addr)
		if err != nil {
			return
		}
		if u, err := url.Parse(base + "/v1/leases"); err != nil || path.Base(u.Path) != "leases" {
			t.Errorf("%q gives %q, to which no route can be added: %v", addr, base, err)
		}
	})
}
