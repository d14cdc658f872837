package rest

import "testing"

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
