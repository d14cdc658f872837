//go:build linux

// Skewedload is a stream job that keeps an uneven load on a node's disks, to have something to watch.
//
//	go run ./examples/skewedload -metrics 127.0.0.1:7430
//
// Each slot keeps its state in Pebble, in a directory leased from "allocd serve". Slot n gets
// 1/(n+1) as many events as slot 0. All slots share one source, so the slowest disk sets the pace.
// The job also shows how a task exports its own metrics. It runs until it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type options struct {
	daemon, metrics          string
	job, operator, placement string
	slots, keys, rate        int
	checkpoints              string
	checkpointEvery          time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.daemon, "addr", "", "`address` of the daemon (default $ALLOCD_ADDR, then 127.0.0.1:7420)")
	flag.StringVar(&o.metrics, "metrics", "", "`address` to serve /metrics on")
	flag.StringVar(&o.job, "job", "clicks", "`name` of the job")
	flag.StringVar(&o.operator, "operator", "sessions", "`name` of the operator")
	flag.StringVar(&o.placement, "placement", "single", "single, spread or mirror")
	flag.IntVar(&o.slots, "slots", 8, "`number` of slots")
	flag.IntVar(&o.keys, "keys", 8192, "`number` of keys in each slot, of 1 KiB each")
	flag.IntVar(&o.rate, "rate", 500, "`events` a second, if the disks keep up")
	flag.StringVar(&o.checkpoints, "checkpoints", "", "`directory` for checkpoints (default none are taken)")
	flag.DurationVar(&o.checkpointEvery, "checkpoint-every", 15*time.Second, "time between checkpoints")
	flag.Parse()
	if flag.NArg() > 0 || min(o.slots, o.keys, o.rate) < 1 || o.checkpointEvery <= 0 {
		fmt.Fprintln(os.Stderr, "skewedload takes only flags, and its numbers must be positive:")
		flag.PrintDefaults()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, o); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "skewedload:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	registry := prometheus.NewRegistry()
	if o.metrics != "" {
		listener, err := net.Listen("tcp", o.metrics)
		if err != nil {
			return fmt.Errorf("-metrics: %w", err)
		}
		routes := http.NewServeMux()
		routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
		defer server.Close()
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				slog.Error("metrics are no longer served", "error", err)
			}
		}()
		slog.Info("serving metrics", "addr", listener.Addr())
	}
	return runJob(ctx, o, registry)
}
