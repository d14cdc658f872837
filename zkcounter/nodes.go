package zkcounter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	recordFormat = 1
	maxRecord    = 16 << 10
	// goneFor is how long a node that has died stays in the list.
	goneFor = 24 * time.Hour
)

// Node is what a daemon tells the cluster about itself.
type Node struct {
	Name        string `json:"name"`
	Addr        string `json:"addr"`
	Version     string `json:"version"`
	Policy      string `json:"policy"`
	Disks       int    `json:"disks"`
	UsableDisks int    `json:"usable_disks"`
	Leases      int    `json:"leases"`
	// Verdict says in a sentence how the node is doing, and Tone is "good", "calm", "warn" or "bad".
	// Both are empty for a node that gives no verdict.
	Verdict string `json:"verdict,omitempty"`
	Tone    string `json:"tone,omitempty"`
	// GoneSince is set by Nodes for a node that has lost its session without closing it. It is the
	// node's last sign of life, which comes once a minute. The other fields are as they were then.
	GoneSince time.Time `json:"gone_since,omitzero"`
	// Error is set by Nodes when it cannot read a node's record. Name is then the znode's.
	Error string `json:"error,omitempty"`
}

// record is a Node as it is stored. A live node has it twice: in an ephemeral znode under nodesPath,
// which is current, and in a persistent one under rosterPath, which only Close removes. So a node
// that is on the roster alone has died, and anyone can tell at any time.
type record struct {
	Format int `json:"format"`
	Node
	// Key is the name of the node's znode on the roster. It is empty if the node keeps none.
	Key string `json:"key,omitempty"`
}

// The lists are beside the counter, because its format decides what the counter's own znode holds.
func (c *Counter) nodesPath() string  { return c.config.Path + "-nodes" }
func (c *Counter) rosterPath() string { return c.config.Path + "-roster" }

// Nodes lists the nodes that share the counter, by name. One that is killed counts as live until
// its session expires, and then stays for a day. Only the records that have changed are read.
func (c *Counter) Nodes(ctx context.Context) ([]Node, error) {
	ctx, cancel := withTimeout(ctx, 3*time.Second+2*c.config.Timeout)
	defer cancel()
	select {
	case <-c.attempted:
	case <-ctx.Done():
		return nil, fmt.Errorf("ZooKeeper: %w", context.Cause(ctx))
	}
	s, status := c.current()
	if s == nil || status.State == StateUnavailable {
		return nil, fmt.Errorf("ZooKeeper: %s", status.Error)
	}
	nodes, err := call(ctx, s, func() ([]Node, error) { return c.readNodes(ctx, s) })
	if err != nil {
		return nil, fmt.Errorf("ZooKeeper: list the nodes: %w", c.explain(err, c.nodesPath()))
	}
	return nodes, nil
}

func (c *Counter) readNodes(ctx context.Context, s *session) ([]Node, error) {
	select {
	case s.listing <- struct{}{}:
		defer func() { <-s.listing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	// A node joins the roster last and leaves it first. So in this order, one that starts or stops
	// meanwhile is never taken for dead.
	keys, err := s.roster.list(s, c.rosterPath())
	if err != nil && !errors.Is(err, zk.ErrNoAuth) { // the live nodes are worth listing without it
		return nil, err
	}
	sessions, err := s.live.list(s, c.nodesPath())
	if err != nil {
		return nil, err
	}
	entries, err := s.live.read(ctx, s, c.nodesPath(), sessions)
	if err != nil {
		return nil, err
	}
	alive := make(map[string]bool, len(entries))
	for _, e := range entries {
		alive[e.Key] = true
	}
	dead, err := s.roster.read(ctx, s, c.rosterPath(), slices.DeleteFunc(keys, func(key string) bool { return alive[key] }))
	if err != nil {
		return nil, err
	}
	for _, e := range dead {
		if e.Error == "" && !c.expired(e.written) {
			e.GoneSince, e.created = e.written.UTC().Truncate(time.Second), 0
			entries = append(entries, e)
		}
	}

	// A node that has reconnected or restarted has two records until the older session expires.
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Addr, b.Addr), cmp.Compare(b.created, a.created), b.written.Compare(a.written))
	})
	entries = slices.CompactFunc(entries, func(a, b entry) bool { return a.Name == b.Name && a.Addr == b.Addr })
	nodes := make([]Node, len(entries))
	for i, e := range entries {
		nodes[i] = e.Node
	}
	return nodes, nil
}

func (c *Counter) expired(written time.Time) bool { return c.config.now().Sub(written) > goneFor }

// parseRecord reports a bad record in its Node, so that it does not hide the rest of the cluster.
func parseRecord(name string, data []byte) record {
	var r record
	err := json.Unmarshal(data, &r)
	switch {
	case r.Format > recordFormat:
		r.Node = Node{Error: fmt.Sprintf("its record has format %d, and this build knows only %d; upgrade allocd", r.Format, recordFormat)}
	case err != nil || r.Format != recordFormat:
		r.Node = Node{Error: "not a record of allocd"}
	}
	r.Name, r.GoneSince = cmp.Or(r.Name, name), time.Time{}
	return r
}
