// Package access decides who may call an allocd server: where it listens, with which tokens, and
// how it keeps out web pages and slow clients.
package access

import "github.com/spf13/pflag"

// Options are the access settings of a server.
type Options struct {
	Listen            []string // host:port or unix:///path
	TokenFile         string
	OperatorTokenFile string
	TLSCertFile       string
	TLSKeyFile        string
	AllowNoToken      bool
	AllowedHosts      []string
}

// AddFlags binds the options to flags. Their present values are the defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.Listen, "listen", o.Listen, "`address` to serve on: host:port or unix:///path (repeatable)")
	flags.StringVar(&o.TokenFile, "token-file", o.TokenFile, "`file` with the token that tasks must send")
	flags.StringVar(&o.OperatorTokenFile, "operator-token-file", o.OperatorTokenFile, "`file` with the token that also allows operator actions")
	flags.StringVar(&o.TLSCertFile, "tls-cert-file", o.TLSCertFile, "PEM `file` with the certificate for serving HTTPS")
	flags.StringVar(&o.TLSKeyFile, "tls-key-file", o.TLSKeyFile, "PEM `file` with the certificate's key")
	flags.BoolVar(&o.AllowNoToken, "allow-no-token", o.AllowNoToken, "listen beyond loopback without a token; anyone who can connect may delete state")
	flags.StringSliceVar(&o.AllowedHosts, "allowed-host", o.AllowedHosts, "host `name` that callers without a token may use, besides localhost and IP addresses (repeatable)")
}
