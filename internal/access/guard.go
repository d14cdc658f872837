package access

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/internal/textfile"
)

// Caller is what is known of whoever sent a request.
type Caller struct {
	// Operator is set if the caller may act on disks.
	Operator bool
	// UID is the user at the other end of a Unix socket, or nil.
	UID *int
}

type callerKey struct{}

// CallerOf returns the caller of a request that a Server passed on. Any other has no rights.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// guard lets a request through or answers it with a problem.
type guard struct {
	taskToken, operatorToken string
	allowedHosts             []string
	crossOrigin              http.CrossOriginProtection
}

func newGuard(o Options) (*guard, error) {
	g := &guard{allowedHosts: o.AllowedHosts}
	var err error
	if o.TokenFile != "" {
		if g.taskToken, err = textfile.ReadSecret(o.TokenFile); err != nil {
			return nil, fmt.Errorf("token-file: %w", err)
		}
	}
	if o.OperatorTokenFile != "" {
		if g.operatorToken, err = textfile.ReadSecret(o.OperatorTokenFile); err != nil {
			return nil, fmt.Errorf("operator-token-file: %w", err)
		}
		if g.operatorToken == g.taskToken {
			return nil, errors.New("token-file and operator-token-file hold the same token, which would make every task an operator")
		}
	}
	return g, nil
}

func (g *guard) wrap(next http.Handler, public func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		token = strings.TrimSpace(token)
		bearer := strings.EqualFold(scheme, "Bearer")
		isOperator := bearer && matches(token, g.operatorToken)
		hasToken := isOperator || (bearer && matches(token, g.taskToken))

		switch {
		case public != nil && public(r):
		case g.crossSite(r):
			rest.WriteProblem(w, http.StatusForbidden, "forbidden", "requests from other web pages are refused")
			return
		case !hasToken && g.taskToken != "":
			w.Header().Set("WWW-Authenticate", `Bearer realm="allocd"`)
			rest.WriteProblem(w, http.StatusUnauthorized, "unauthorized",
				"the token is missing or wrong; set ALLOCD_TOKEN_FILE, or send \"Authorization: Bearer TOKEN\"")
			return
		case !hasToken && !g.knownHost(r):
			rest.WriteProblem(w, http.StatusForbidden, "forbidden",
				fmt.Sprintf("host name %q is not allowed; if it is this server's, add it with --allowed-host", r.Host))
			return
		}
		caller := CallerOf(r.Context())
		caller.Operator = isOperator || (g.taskToken == "" && g.operatorToken == "")
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
	})
}

// crossSite applies the standard check to reads as well, which it would otherwise let through.
func (g *guard) crossSite(r *http.Request) bool {
	asWrite := *r
	asWrite.Method = http.MethodPost
	return g.crossOrigin.Check(&asWrite) != nil
}

// knownHost stops DNS rebinding, in which a page's own name is pointed at this server. An address
// cannot be rebound, and no browser reaches a Unix socket.
func (g *guard) knownHost(r *http.Request) bool {
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return true
	}
	host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "" || strings.EqualFold(host, "localhost") {
		return true
	}
	return slices.ContainsFunc(g.allowedHosts, func(allowed string) bool {
		return strings.EqualFold((&url.URL{Host: strings.TrimSpace(allowed)}).Hostname(), host)
	})
}

// matches compares hashes, so that the time it takes tells nothing of the token or its length.
func matches(sent, token string) bool {
	a, b := sha256.Sum256([]byte(sent)), sha256.Sum256([]byte(token))
	return token != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
