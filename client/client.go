package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/allocd/allocd/internal/rest"
)

const (
	defaultTimeout = 30 * time.Second
	// attemptTimeout is longer than the daemon waits for a disk, so that its answer can name the cause.
	attemptTimeout = 15 * time.Second
	firstBackoff   = 25 * time.Millisecond
	maxBackoff     = time.Second
)

var (
	// ErrLost means that the lease has gone to another holder, or has ended.
	ErrLost = errors.New("the lease is lost")
	// ErrLocked means that an earlier holder still had the lease's lock at the deadline.
	ErrLocked = errors.New("an earlier holder still has the lock")
)

// Error is a refusal by the daemon.
type Error struct {
	Status int    // of the HTTP response
	Code   string // stable, such as "no_usable_disk"; empty if the answer did not come from allocd
	Detail string
}

func (e *Error) Error() string { return e.Detail }

// Config says how to reach the daemon. The zero value suits most tasks.
type Config struct {
	// Addr is host:port, http(s)://host:port or unix:///path. The default is $ALLOCD_ADDR, and
	// then 127.0.0.1:7420.
	Addr string
	// Token defaults to $ALLOCD_TOKEN, and then to the content of $ALLOCD_TOKEN_FILE.
	Token string
	// TLS defaults to trusting $ALLOCD_CA_FILE, and then the system's authorities.
	TLS *tls.Config
	// TokenFile and CAFile stand in for Token and TLS, ahead of the environment. Like the files that
	// the environment names, they are read again when they change.
	TokenFile, CAFile string
	// Timeout bounds each call, with its retries and its wait for the lock. The default is 30 s.
	Timeout time.Duration
}

// Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	rest    *rest.Client
	timeout time.Duration
}

// New checks the configuration. It makes no connection.
func New(config Config) (*Client, error) {
	transport, err := rest.New(rest.Config{Addr: config.Addr, Token: config.Token, TLS: config.TLS, TokenFile: config.TokenFile, CAFile: config.CAFile})
	if err != nil {
		return nil, err
	}
	return &Client{rest: transport, timeout: cmp.Or(config.Timeout, defaultTimeout)}, nil
}

// Close drops idle connections. It does not affect leases.
func (c *Client) Close() { c.rest.Close() }

// Leases lists the node's leases.
func (c *Client) Leases(ctx context.Context) ([]Lease, error) {
	var list struct{ Leases []Lease }
	err := c.call(ctx, http.MethodGet, "/v1/leases", nil, &list)
	return list.Leases, err
}

// Disks lists the node's disks.
func (c *Client) Disks(ctx context.Context) ([]Disk, error) {
	var list struct{ Disks []Disk }
	err := c.call(ctx, http.MethodGet, "/v1/disks", nil, &list)
	return list.Disks, err
}

// call retries for as long as a later try may do better. Every request of the API may be repeated.
func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return retry(ctx, transient, func() error {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		err := c.rest.Do(attempt, method, path, in, out)
		if problem, ok := errors.AsType[*rest.Problem](err); ok {
			return &Error{Status: problem.Status, Code: problem.Code, Detail: problem.Detail}
		}
		return err
	})
}

func transient(err error) bool {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Status >= http.StatusInternalServerError || refusal.Status == http.StatusRequestTimeout
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted
}

func refusedWith(err error, code string) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}

// retry backs off with jitter. At the deadline it reports the last real cause, not just the time-out.
func retry(ctx context.Context, again func(error) bool, try func() error) error {
	var cause error
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		err := try()
		if err == nil || (ctx.Err() == nil && !again(err)) {
			return err
		}
		if cause == nil || !errors.Is(err, ctx.Err()) {
			cause = err
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-ctx.Done():
			return gaveUp{cause, ctx.Err()}
		}
	}
}

// gaveUp reads as its cause, and matches the context's error as well.
type gaveUp struct{ cause, ended error }

func (e gaveUp) Error() string   { return e.cause.Error() }
func (e gaveUp) Unwrap() []error { return []error{e.cause, e.ended} }
