package rest

import (
	"net/http"
	"slices"
	"strings"
)

// Public reports whether a request to the daemon is for something that reveals nothing, and so needs no token.
func Public(r *http.Request) bool {
	path := r.URL.EscapedPath()
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) &&
		(slices.Contains([]string{"/", "/healthz", "/readyz", "/v1/openapi.yaml"}, path) || strings.HasPrefix(path, "/assets/"))
}
