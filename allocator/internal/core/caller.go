package core

import "fmt"

// Caller is who is behind a request, as far as the transport vouches for it.
type Caller struct {
	// UID is nil for a caller that is no account of this host.
	UID         *int
	InTaskGroup bool
	// HasToken is set if it has the daemon's task token, which stands for one circle of trust.
	HasToken bool
	Operator bool
}

func (c Caller) is(uid *int) bool { return c.UID != nil && uid != nil && *c.UID == *uid }

// mayUse reports whether a caller may be handed a lease. Being an operator is not enough: whatever
// it wrote there, the lease's user could read.
func (n *Node) mayUse(c Caller, l *lease) bool {
	switch {
	case l.MountedAt != "" && l.User != nil:
		return c.is(l.User)
	case c.HasToken:
		return true
	case l.Anonymous:
		return c.UID == nil
	case l.User == nil: // its directories are the daemon's own, and the task group's
		return c.UID == nil || *c.UID == 0 || *c.UID == n.config.DaemonUID || c.InTaskGroup
	}
	return c.is(l.User) || (c.InTaskGroup && !l.Private)
}

func notYours(l *lease, advice string) error {
	user := "the daemon's user"
	if l.User != nil {
		user = fmt.Sprint("the user with id ", *l.User)
	} else if l.Anonymous {
		user = "a caller from another host or container"
	}
	return Refuse(CodeForbidden, "lease %s belongs to %s; %s", l.ID, user, advice)
}
