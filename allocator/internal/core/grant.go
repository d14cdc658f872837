package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A request takes three steps, with the shell's waiting in between: Route, Begin and Finish.

// ErrChanged means that the owner's lease ended, or lost a disk, between two steps. Start again.
var ErrChanged = errors.New("the lease has changed")

// Grant is a request between Begin and Finish. The shell makes or checks its folder, and syncs the journal.
type Grant struct {
	Folder
	// New is set if the lease is being made. It then takes the place of replaces, which may be nil.
	New      bool
	replaces *lease
	// wasRestorable is for a request that fails, and so leaves the contents as they were.
	wasRestorable bool
}

// Route returns the id of the lease that a request would be handed, or nothing if it needs a new one.
func (n *Node) Route(r Request, now time.Time) (held string, err error) {
	l, relocation, err := n.route(r, now)
	if l == nil || relocation != "" {
		return "", err
	}
	return l.ID, nil
}

// route returns the owner's lease, if it has one. If the owner has to leave that behind, it says why.
func (n *Node) route(r Request, now time.Time) (l *lease, relocation string, err error) {
	l = n.leases.current[r.seat()]
	if l != nil && !n.mayUse(r.Caller, l) {
		return nil, "", notYours(l, "choose other names, or have an operator run \"allocd release "+l.ID+"\"")
	}
	if l != nil && l.MountedAt != r.MountedAt {
		return nil, "", Refuse(CodePlacementMismatch, "this owner's lease %s has mounted_at %q, not %q; choose other names", l.ID, l.MountedAt, r.MountedAt)
	}
	// What is on the disks is as restorable as its last holder said. Only if that is lost does the request's word count.
	restorable := r.Restorable
	if l != nil {
		restorable = l.Restorable
	}

	if l == nil || l.Rebuilt || !l.Locks {
		for _, d := range n.Disks.unread() {
			if hint := n.mustWait(r, d, restorable, now); hint != "" {
				return nil, "", Refuse(CodeDiskUnavailable,
					"the data directory was lost and disk %s, so this owner may have state on it; %s", d.describe(), hint)
			}
		}
	}
	if l == nil {
		return nil, "", nil
	}

	gone, left := n.needed(l)
	// A mirror that lacks one disk gives nothing up by going on. With two left, it is sure to have
	// its latest state. With one, the absent disk may have it, and is worth a wait.
	mirrored := l.Placement == Mirror && len(gone) == 1 && len(left) > 0 && len(l.dirsOn(gone[0].ID)) == 1
	var causes []string
	for _, d := range gone {
		if hint := n.mustWait(r, d, restorable || mirrored, now); hint != "" && (!mirrored || len(left) == 1) {
			return nil, "", Refuse(CodeDiskUnavailable, "this owner's state is on a disk that is away: %s; %s", d.describe(), hint)
		}
		state, _ := d.state()
		causes = append(causes, fmt.Sprintf("%s, which is %s", d.Path, state))
	}
	switch {
	case len(gone) > 0 && !mirrored:
		return l, "relocated from " + strings.Join(causes, " and ") + "; ", nil
	case r.Placement != l.Placement:
		return nil, "", Refuse(CodePlacementMismatch,
			"this owner's lease %s has placement %s, not %s; release it, then ask again and restore from a checkpoint",
			l.ID, l.Placement, r.Placement)
	}
	return l, "", nil
}

// mustWait tells a request how its wait for an absent disk can end, or nothing if it is over.
// Only one that can do without the disk is let on by a timer.
func (n *Node) mustWait(r Request, d *disk, canDoWithout bool, now time.Time) (hint string) {
	switch wait := d.patience(now, n.config.RelocateAfter); {
	case r.Relocate || d.Replaced:
	case d.reachable():
		return "ask again"
	case !canDoWithout:
		return "the state is not restorable, so the owner waits until the disk is back, or an operator adopts " +
			"another in its place or releases the lease; \"relocate\": true starts afresh"
	case wait > 0:
		return fmt.Sprintf("ask again, or go on without it with \"relocate\": true or in %s", wait.Round(time.Second))
	}
	return ""
}

// needed sorts the disks that hold a lease's state into those that are gone and those that are left.
func (n *Node) needed(l *lease) (gone, left []*disk) {
	for _, id := range l.Disks {
		switch d := n.Disks.byID[id]; {
		case slices.Contains(l.Vacated, id) && len(l.Vacated) < len(l.Disks):
		case slices.Contains(l.Retired, id) && d.mount == nil:
		case d.present():
			left = append(left, d)
		default:
			gone = append(gone, d)
		}
	}
	return gone, left
}

// Begin hands over the lease that Route named, or reserves a new one. The ticket is the cluster's, or nil.
func (n *Node) Begin(r Request, held string, ticket *uint64, now time.Time) (g Grant, err error) {
	l, relocation, err := n.route(r, now)
	switch g.New = l == nil || relocation != ""; {
	case err != nil:
		return g, err
	case g.New != (held == "") || (!g.New && l.ID != held):
		return g, ErrChanged
	case g.New:
		g.replaces = l
		if l, err = n.reserve(r, l, ticket, relocation, now); err != nil {
			return g, err
		}
	case n.inDoubt(l) || (l.evicted() && n.leaving(l)):
		return g, Refuse(CodeDiskUnavailable, "lease %s is being moved off %s, which is being drained; ask again", l.ID, n.Disks.byID[l.home()].Path)
	default:
		g.wasRestorable = l.Restorable
		n.handOver(l, r, now)
	}
	g.Folder = n.folder(l)
	// A holder's nonce announces that it will lock. Writing that now saves a rewrite at its first heartbeat.
	g.Record.Locks = r.Holder != ""
	l.written = g.Record.summary(false)
	n.leases.save(l, now)
	return g, nil
}

func (n *Node) reserve(r Request, old *lease, ticket *uint64, relocation string, now time.Time) (*lease, error) {
	if err := n.checkLimit(); old == nil && err != nil {
		return nil, err
	}
	disks, reason, err := n.placer.place(r, ticket, now)
	if err != nil {
		return nil, err
	}
	id := n.config.NewID()
	l := &lease{state: placing, fresh: true, taken: now, expectedBytes: r.ExpectedBytes, terms: terms{
		ID: id, Name: folderName(r, id), Job: r.Job, Operator: r.Operator, Slot: r.Slot, Scope: r.Scope, JobName: r.JobName, OperatorName: r.OperatorName,
		Placement: r.Placement, Labels: r.Labels, Policy: n.config.Policy, Reason: relocation + reason, Disks: disks,
		Generation: n.placer.counter.Generation, Epoch: 1, Holder: r.Holder,
		User: r.Caller.UID, Private: !r.Caller.InTaskGroup, Anonymous: r.Caller.UID == nil && !r.Caller.HasToken,
		Restorable: r.Restorable, MountedAt: r.MountedAt,
	}}
	if old != nil {
		l.Epoch = old.Epoch + 1
	}
	return l, nil
}

// handOver applies a repeated request to a lease.
func (n *Node) handOver(l *lease, r Request, now time.Time) {
	if r.Holder != "" && r.Holder != l.Holder {
		n.leases.memory.remember(l, now)
		l.Holder, l.Epoch, l.usage, l.unreported, l.taken = r.Holder, l.Epoch+1, nil, 0, now
		n.out.info("lease taken over", l.logAttrs("epoch", l.Epoch, "reason", "a new holder asked")...)
	}
	if l.Copied { // the disk with the copy has left the configuration, and if it returns, this one is the newer
		l.Copied, l.Generation = false, l.Generation+2
	}
	if r.JobName != "" || r.OperatorName != "" {
		l.JobName, l.OperatorName = r.JobName, r.OperatorName
	}
	if r.Caller.is(l.User) {
		l.Private = !r.Caller.InTaskGroup
	}
	// A caller without a nonce may only want the path, and never lock it or heartbeat. Nor can it speak
	// for what a holder has stored.
	speaks := r.Holder != "" || l.Holder == ""
	l.Restorable, l.Locks = r.Restorable && (speaks || l.Restorable), l.Locks && r.Holder != ""

	if _, left := n.needed(l); len(left) > 0 && l.Placement == Mirror {
		home, healthy := n.Disks.byID[l.home()], slices.IndexFunc(left, (*disk).healthy)
		if !home.present() || (home.Draining && healthy >= 0) {
			next := left[max(healthy, 0)]
			l.setHome(next.ID)
			n.out.warn("mirror has a new home", l.logAttrs("disk", next.Path, "reason", home.describe())...)
		}
	}
	l.activate(now, n.config.LeaseTTL)
}

// Abort is the end of a grant whose work on the disks or the journal has failed.
func (n *Node) Abort(g Grant, now time.Time) {
	if g.lease.Restorable = g.wasRestorable; g.New {
		g.lease.end("its directory could not be made")
	}
	n.leases.save(g.lease, now)
}

// Finish is the end of a grant that is durable. It takes whether all of the directories are empty.
func (n *Node) Finish(g Grant, empty bool, now time.Time) (Lease, error) {
	l := g.lease
	if l.fresh = empty; !g.New {
		if !l.live() {
			return Lease{}, ErrChanged
		}
		if n.reoccupy(l) {
			n.leases.save(l, now)
		}
		return n.view(l), nil
	}
	if old := g.replaces; old != nil && old.live() {
		// The owner starts afresh, so nobody is at work in the old copy without its lock.
		old.Locks = true
		old.supersede(now)
		n.leases.save(old, now)
		n.stats.Relocations++
	}
	l.activate(now, n.config.LeaseTTL)
	n.leases.index(l, now)
	n.stats.Grants++
	if !l.live() { // a late disk has brought a newer one
		return Lease{}, ErrChanged
	}
	granted := n.view(l)
	n.out.info("lease granted", l.logAttrs("path", granted.Path, "policy", l.Policy, "reason", l.Reason)...)
	return granted, nil
}
