package zkcounter

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/internal/testutil/zktest"
)

func awaitNodes(t testing.TB, c *Counter, want ...Node) {
	t.Helper()
	testenv.Eventually(t, "the expected nodes are listed", func() bool {
		got, err := c.Nodes(t.Context())
		return err == nil && slices.Equal(got, want)
	})
}

func testNodes(t *testing.T, f fixture) {
	a, b := open(t, Config{Connect: f.connect}), open(t, Config{Connect: f.connect})
	awaitNodes(t, a)
	first := Node{Name: "../a/😀\n", Addr: "10.0.0.1:7420", Version: "v1", Policy: "random", Disks: 4, UsableDisks: 3, Verdict: "All is well.", Tone: "good"}
	a.Announce(first)
	awaitNodes(t, b, first)
	names, _, err := f.conn.Children(a.nodesPath())
	must(t, err)
	znode := a.nodesPath() + "/" + names[0]

	for range 100 {
		a.Announce(first)
	}
	first.Leases = 1
	a.Announce(first)
	awaitNodes(t, b, first)
	_, stat, err := f.conn.Get(znode)
	must(t, err)
	wantEqual(t, "writes for one change", stat.Version, 1)

	for range 2 {
		must(t, f.conn.Delete(znode, -1))
		awaitNodes(t, b, first)
	}

	namesake := Node{Name: first.Name, Addr: "10.0.0.2:7420"}
	b.Announce(namesake)
	awaitNodes(t, a, first, namesake)
	b.Close()
	awaitNodes(t, a, first)

	restarted := open(t, Config{Connect: f.connect})
	first.Version = "v2"
	restarted.Announce(first)
	awaitNodes(t, a, first)
}

func testBadRecords(t *testing.T, f fixture) {
	c := open(t, Config{Connect: f.connect})
	c.Announce(Node{Name: "good"})
	c.Announce(Node{Name: strings.Repeat("too long", maxRecord)})
	awaitNodes(t, c, Node{Name: "good"})
	create(t, f.conn, c.nodesPath()+"/junk", "{")
	create(t, f.conn, c.nodesPath()+"/newer", `{"format":2,"disks":[]}`)
	_, err := f.conn.Create(c.nodesPath()+"/private", nil, zk.FlagPersistent, zk.DigestACL(zk.PermAll, "other", "password"))
	must(t, err)

	nodes, err := c.Nodes(t.Context())
	must(t, err)
	wantEqual(t, "nodes", len(nodes), 4)
	for i, want := range []string{"not a record", "format 2", "ACL"} {
		if !strings.Contains(nodes[i+1].Error, want) {
			t.Errorf("got %+v, want an error with %q", nodes[i+1], want)
		}
	}
}

func testCannotRegister(t *testing.T, f fixture) {
	_, err := f.conn.Create(f.root+"/counter-nodes", nil, zk.FlagPersistent, zk.WorldACL(zk.PermRead|zk.PermAdmin))
	must(t, err)
	c := open(t, Config{Connect: f.connect, Path: "/counter"})
	c.Announce(Node{Name: "a"})
	for ticket := range uint64(20) {
		wantEqual(t, "ticket", next(t, c), ticket+1)
	}
	_, err = f.conn.SetACL(c.nodesPath(), zk.WorldACL(zk.PermAll), -1)
	must(t, err)
	awaitNodes(t, c, Node{Name: "a"})
}

func awaitRoster(t *testing.T, f fixture, c *Counter, size int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("the roster has ", size), func() bool {
		keys, _, _ := f.conn.Children(c.rosterPath())
		return len(keys) == size
	})
}

func testDeadNode(t *testing.T, f fixture) {
	// die ends a node's session with no chance to leave the roster, as its expiry would.
	die := func(c *Counter) {
		s, _ := c.current()
		c.renew("", new(tls.Config)) // the port speaks no TLS, so it does not come back
		<-s.connected.Done()
		c.Close()
	}
	node := Node{Name: "a", Addr: "10.0.0.1:1", Leases: 3}
	namesake := Node{Name: "a", Addr: "10.0.0.1:2"}
	start := time.Now().Truncate(time.Second)
	a, b := open(t, Config{Connect: f.connect, Instance: "/a"}), open(t, Config{Connect: f.connect, Instance: "/b"})
	a.Announce(node)
	b.Announce(namesake)
	awaitRoster(t, f, a, 2)
	die(a)

	var later atomic.Int64
	clock := func() time.Time { return time.Now().Add(time.Duration(later.Load())) }
	newcomer := open(t, Config{Connect: f.connect, now: clock})
	nodes, err := newcomer.Nodes(t.Context())
	must(t, err)
	gone := node
	if gone.GoneSince = nodes[0].GoneSince; gone.GoneSince.Before(start) || gone.GoneSince.After(time.Now()) {
		t.Fatalf("got %+v, want the first gone since the test began", nodes)
	}
	awaitNodes(t, newcomer, gone, namesake)
	b.Close()
	awaitNodes(t, newcomer, gone)

	t.Log("a daemon that keeps no roster comes up in its place")
	create(t, f.conn, a.nodesPath()+"/old", `{"format":1,"name":"a","addr":"10.0.0.1:1"}`)
	awaitNodes(t, newcomer, Node{Name: "a", Addr: node.Addr})
	must(t, f.conn.Delete(a.nodesPath()+"/old", -1))

	t.Log("it comes back at another address, and dies again")
	node.Addr = "10.0.0.9:1"
	a = open(t, Config{Connect: f.connect, Instance: "/a"})
	a.Announce(node)
	awaitNodes(t, newcomer, node)
	die(a)
	later.Store(int64(goneFor - time.Hour))
	nodes, err = newcomer.Nodes(t.Context())
	must(t, err)
	wantEqual(t, "listed as gone", len(nodes) == 1 && nodes[0].Addr == node.Addr && !nodes[0].GoneSince.IsZero(), true)
	later.Store(int64(goneFor + time.Hour))
	awaitNodes(t, newcomer)

	t.Log("the next to join removes the record")
	newcomer.Announce(Node{Name: "new"})
	awaitNodes(t, newcomer, Node{Name: "new"})
	newcomer.Close()
	awaitRoster(t, f, a, 0)
}

// fill lists size nodes beside a counter, and returns a function that changes one.
func fill(t testing.TB, conn *zk.Conn, counter string, size int) (change func(i, leases int)) {
	data := func(i, leases int) []byte {
		return fmt.Appendf(nil, `{"format":1,"name":"node-%04d","addr":"10.0.0.1:7420","version":"v1.0.0","policy":"round-robin",`+
			`"disks":4,"usable_disks":4,"leases":%d,"verdict":"No disk is saturated.","tone":"good","key":"%016x"}`, i, leases, i)
	}
	var group errgroup.Group
	group.SetLimit(64)
	for _, list := range []string{"-nodes", "-roster"} {
		create(t, conn, counter+list, "")
		for i := range size {
			group.Go(func() error {
				_, err := conn.Create(fmt.Sprintf("%s%s/%016x", counter, list, i), data(i, 0), zk.FlagPersistent, zk.WorldACL(zk.PermAll))
				return err
			})
		}
	}
	must(t, group.Wait())
	return func(i, leases int) {
		_, err := conn.Set(fmt.Sprintf("%s-nodes/%016x", counter, i), data(i, leases), -1)
		must(t, err)
	}
}

func testOnlyChangesAreRead(t *testing.T, f fixture) {
	const size = 5000
	change := fill(t, f.conn, f.root+"/counter", size)
	proxy := zktest.NewProxy(t, f.ensemble.Connect())
	proxy.Delay(10 * time.Millisecond)
	c := open(t, Config{Connect: proxy.Addr + f.root, Path: "/counter"})
	for leases := range 3 {
		change(7, leases)
		before := proxy.ReplyBytes()
		nodes, err := c.Nodes(t.Context())
		must(t, err)
		wantEqual(t, "nodes", len(nodes), size)
		wantEqual(t, "the changed node's leases", nodes[7].Leases, leases)
		if read := proxy.ReplyBytes() - before; leases > 0 && read > 2000 {
			t.Fatalf("%d bytes were read for one change", read)
		}
	}
}

// BenchmarkNodes lists 5,000 nodes over a round trip of 10 ms: in a new session, again, and after 50 have changed.
func BenchmarkNodes(b *testing.B) {
	ensemble := zktest.Start(b, zktest.Options{})
	change := fill(b, ensemble.Client(), "/counter", 5000)
	proxy := zktest.NewProxy(b, ensemble.Connect())
	proxy.Delay(10 * time.Millisecond)
	figures := map[string][]float64{}
	for b.Loop() {
		c := open(b, Config{Connect: proxy.Addr, Path: "/counter"})
		next(b, c)
		list := func(name string) {
			start, before := time.Now(), proxy.ReplyBytes()
			_, err := c.Nodes(b.Context())
			must(b, err)
			figures[name+"-ms"] = append(figures[name+"-ms"], time.Since(start).Seconds()*1000)
			figures[name+"-bytes"] = append(figures[name+"-bytes"], float64(proxy.ReplyBytes()-before))
		}
		list("first")
		list("again")
		for i := range 50 {
			change(i, 1)
		}
		list("changed")
		c.Close()
	}
	for unit, values := range figures {
		reportMedian(b, unit, values)
	}
	b.ReportMetric(0, "ns/op")
}
