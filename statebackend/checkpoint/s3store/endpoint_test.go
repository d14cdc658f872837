package s3store

import "testing"

func FuzzEndpointIsOnlyAHost(f *testing.F) {
	for _, text := range []string{"s3.example", " http://127.0.0.1:9000/\r\n", "https://key:secret@host", "host/bucket", "host?key=secret"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := parseEndpoint(text)
		if err == nil && (u.Hostname() == "" || u.Path+u.RawQuery+u.Fragment != "" || u.User != nil) {
			t.Errorf("%q is taken as %#v", text, u)
		}
	})
}
