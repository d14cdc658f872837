package zkcounter

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/go-zookeeper/zk"
)

// The server's codes that the library has no names for.
const (
	codeAuthRequired  = -124
	codeQuotaExceeded = -125
)

// remoteAlert is the Op of the error in which crypto/tls passes on the other side's complaint.
const remoteAlert = "remote error"

// A refusal is an answer that will stay the same until an operator acts.
type refusal struct{ error }

func isRefusal(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused
}

// hasCode goes by the text, which is all that the library keeps of a code that it does not know.
func hasCode(err error, code int) bool { return err.Error() == fmt.Sprint("unknown error: ", code) }

// explain turns the errors that are no outage into refusals that say what to do. Path is what the call was about.
func (c *Counter) explain(err error, path string) error {
	advice := "check the digest's user and password"
	if c.credentials.Load().digest == "" {
		advice = "give a digest of user:password"
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, zk.ErrNoAuth):
		err = fmt.Errorf("an ACL denies access to %s; %s", path, advice)
	case errors.Is(err, zk.ErrAuthFailed):
		err = errors.New("authentication failed: the server does not accept the digest; check that it has the digest scheme enabled")
	case errors.Is(err, zk.ErrInvalidACL):
		err = fmt.Errorf("authentication failed: the server does not take this client's identity for the ACL of %s; %s", path, advice)
	case hasCode(err, codeAuthRequired):
		err = errors.New("authentication is required by the server; give a digest or a client certificate, whichever it enforces (SASL is not supported)")
	case hasCode(err, codeQuotaExceeded):
		err = fmt.Errorf("a quota on %s or above it is exceeded; raise it with setquota, or use another path", path)
	case untrusted:
		err = fmt.Errorf("authentication of the server failed: %w", err)
	case alert != nil && alert.Op == remoteAlert && strings.Contains(alert.Err.Error(), "certificate"):
		err = fmt.Errorf("authentication failed: the server wants a client certificate for TLS that it trusts: %w", err)
	case alert != nil && alert.Op == remoteAlert && strings.Contains(alert.Err.Error(), "handshake failure"):
		// It is all that later Java releases say when a client has no certificate.
		err = fmt.Errorf("the server turned TLS down; it wants a client certificate, or shares no cipher with this client: %w", err)
	default:
		return err
	}
	return refusal{err}
}
