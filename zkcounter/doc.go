// Package zkcounter hands out tickets from one counter in ZooKeeper, and lists the daemons that share it.
//
// A caller:
//
//  1. calls [New], which checks the configuration and connects in the background;
//  2. calls [Counter.Next] for each ticket, and uses a counter of its own when that fails;
//  3. may call [Counter.Announce] to appear in [Counter.Nodes];
//  4. calls [Counter.Close].
//
// When ZooKeeper goes bad, the calls then under way wait for at most [Config.Timeout]. Later ones
// fail at once, until a background probe has seen ZooKeeper work again.
//
// Tickets rise by one and wrap from 2³²−1 to 0. A lost reply skips one, and they start again if
// ZooKeeper loses its data, so they suit taking turns and not naming things.
package zkcounter
