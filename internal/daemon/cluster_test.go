package daemon

import (
	"strings"
	"testing"
)

func TestAnnouncedAddrIsOneThatOtherNodesReach(t *testing.T) {
	for listening, want := range map[string]string{
		"127.0.0.1:7420":                "127.0.0.1:7420",
		"[::]:7420":                     "node:7420",
		"https://0.0.0.0:7420":          "https://node:7420",
		"unix:///run/s [::]:7420":       "node:7420",
		"127.0.0.1:7420 192.0.2.1:7420": "192.0.2.1:7420",
		"[::1]:7420 [2001:db8::1]:7420": "[2001:db8::1]:7420",
	} {
		if got := announcedAddr("node", strings.Fields(listening)); got != want {
			t.Errorf("%s: got %s, want %s", listening, got, want)
		}
	}
}
