package core

import (
	"fmt"
	"time"
)

// DiskState says what a disk is good for. It follows from three things that move on their own: its
// health, its service and its room. The table in docs/operations.md mirrors them.
type DiskState string

// The states of a disk. Only a healthy one gets new leases. In the next five, its owners work on;
// in the five after, they cannot.
const (
	Healthy     DiskState = "healthy"
	Cordoned    DiskState = "cordoned"
	Draining    DiskState = "draining"
	Full        DiskState = "full"
	OutOfInodes DiskState = "out-of-inodes"
	Overloaded  DiskState = "overloaded"
	ReadOnly    DiskState = "read-only"
	Failing     DiskState = "failing"
	Hung        DiskState = "hung"
	Missing     DiskState = "missing"
	Foreign     DiskState = "foreign"
	// Pulled is a disk that was emptied and has since gone. That is no fault.
	Pulled DiskState = "pulled"
)

// DiskStates lists every state.
func DiskStates() []DiskState {
	return []DiskState{Healthy, Cordoned, Draining, Full, OutOfInodes, Overloaded, ReadOnly, Failing, Hung, Missing, Foreign, Pulled}
}

// Fault is why a disk cannot be used.
type Fault struct {
	State  DiskState
	Reason string
}

func (f *Fault) Error() string { return fmt.Sprintf("%s: %s", f.State, f.Reason) }

// Faultf returns a fault with a formatted reason.
func Faultf(state DiskState, format string, args ...any) *Fault {
	return &Fault{state, fmt.Sprintf(format, args...)}
}

// MarkerMissing is the fault of a path that should have a disk and has none.
func MarkerMissing(path string) *Fault {
	return Faultf(Missing, "its marker is missing; is it mounted? If it was replaced, run \"allocd disk adopt %s\"", path)
}

// health is how whatever is mounted at a path has answered.
type health struct {
	// fault is from the latest probe or failed call. Only a probe clears it.
	fault *Fault
	// overdue counts the calls that have passed their deadline and not returned.
	overdue int
	// overdueSince is when the first of them did. crowded is set while the device works through a queue.
	overdueSince time.Time
	crowded      bool
}

func (h *health) probed(fault *Fault) { h.fault = fault }

func (h *health) failed(fault *Fault) {
	if fault != nil {
		h.fault = fault
	}
}

func (h *health) timedOut(now time.Time) {
	if h.overdue++; h.overdue == 1 {
		h.overdueSince = now
	}
}

// maxOverload is the longest that a queue excuses a call. A frozen file system can be read, and so have one too.
const maxOverload = 2 * time.Minute

func (h *health) measured(reading Reading, now time.Time) {
	load := reading.Load
	h.crowded = load != nil && !reading.Stalled && (load.Saturated || load.QueueDepth >= 2) && (h.overdue == 0 || now.Sub(h.overdueSince) < maxOverload)
}

// overloaded reports whether calls are late only because they wait behind others.
func (h *health) overloaded() bool {
	return h.overdue > 0 && h.crowded && (h.fault == nil || h.fault.State == Full)
}

func (h *health) answeredLate(fault *Fault) {
	h.overdue--
	h.failed(fault)
}

// works reports whether calls succeed in time. A lack of space does not count.
func (h *health) works() bool { return h.overdue == 0 && (h.fault == nil || h.fault.State == Full) }

// mounted reports whether the disk is there at all, whatever is wrong with it.
func (h *health) mounted() bool {
	return h.fault == nil || (h.fault.State != Missing && h.fault.State != Foreign)
}

// service is what the operator wants of a disk. A draining disk is always cordoned.
type service struct {
	Cordoned bool `json:"cordoned,omitempty"`
	Draining bool `json:"draining,omitempty"`
	// Only a draining disk has these. Evicting stops the holders that cannot leave it, and Emptied
	// is set while no lease needs it.
	Evicting bool `json:"evicting,omitempty"`
	Emptied  bool `json:"emptied,omitempty"`
}

func (s *service) cordon()          { s.Cordoned = true }
func (s *service) drain(evict bool) { s.Cordoned, s.Draining, s.Evicting = true, true, evict }
func (s *service) uncordon()        { *s = service{} }

// room holds each shortage from the upper mark until the disk is under the lower one.
type room struct {
	Full        bool `json:"full,omitempty"`
	OutOfInodes bool `json:"out_of_inodes,omitempty"`
}

func (r *room) measured(fill, inodeFill, upper, lower float64) {
	r.Full = fill >= upper || (r.Full && fill >= lower)
	r.OutOfInodes = inodeFill >= upper || (r.OutOfInodes && inodeFill >= lower)
}

// present reports whether the daemon can start work on the disk.
func (d *disk) present() bool { return d.mount != nil && d.mount.works() }

// reachable reports whether the disk's running holders can go on, if slowly.
func (d *disk) reachable() bool { return d.present() || (d.mount != nil && d.mount.overloaded()) }

// state gives the disk's state and its cause. The worse comes first.
func (d *disk) state() (DiskState, string) {
	const byOperator = "by the operator; undo with \"allocd disk uncordon %s\""
	switch m := d.mount; {
	case m == nil && d.Replaced:
		return Missing, "another disk was adopted in its place"
	case m == nil:
		return Missing, "it is no longer in the configuration"
	case d.Emptied && !d.reachable():
		return Pulled, "it was drained, and has gone or failed; drop it from the configuration, or adopt another in its place"
	case m.overloaded() && !d.Draining:
		return Overloaded, "it completes requests, but so many are waiting that the daemon's take too long"
	case m.overdue > 0 && !m.overloaded():
		return Hung, "it has not answered in time"
	case !d.reachable():
		return m.fault.State, m.fault.Reason
	case d.Draining:
		return Draining, fmt.Sprintf(byOperator, d.Path)
	case d.Cordoned:
		return Cordoned, fmt.Sprintf(byOperator, d.Path)
	case d.OutOfInodes:
		return OutOfInodes, fmt.Sprintf("%.0f%% of its inodes are used", 100*m.space.InodeFill)
	case m.fault != nil:
		return Full, m.fault.Reason
	case d.Full:
		return Full, fmt.Sprintf("%.0f%% of its space is used", 100*m.space.Fill)
	}
	return Healthy, ""
}

func (d *disk) healthy() bool {
	return d.present() && d.mount.fault == nil && d.service == service{} && d.room == room{}
}

// describe is for messages: "/mnt/a is missing (its marker …)".
func (d *disk) describe() string {
	state, reason := d.state()
	return fmt.Sprintf("%s is %s (%s)", d.Path, state, reason)
}

// patience is how much longer those who can do without an absent disk wait for it.
func (d *disk) patience(now time.Time, relocateAfter time.Duration) time.Duration {
	return relocateAfter - now.Sub(d.goneSince)
}
