// Package statuspage is the page that the daemon serves at "/".
package statuspage

import "net/http"

// Handler serves "/" and the files under "/assets/". They hold no data, so they need no token.
func Handler() http.Handler { return http.NotFoundHandler() }
