package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/diskload"
	"github.com/allocd/allocd/internal/cli/bench"
	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

func run(ctx context.Context, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := Command()
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetOut(&out)
	cmd.SetErr(new(bytes.Buffer))
	cmd.SilenceUsage = true
	err := cmd.ExecuteContext(ctx)
	return out.String(), err
}

func examine(ctx context.Context, duration time.Duration, dirs ...string) (r report, _ error) {
	args := []string{"--json", "--duration", duration.String()}
	for _, dir := range dirs {
		args = append(args, "--dir", dir)
	}
	out, err := run(ctx, args...)
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal([]byte(out), &r)
}

const watched = 20 * time.Second

// BenchmarkForecast lets the doctor watch the benchmark's job on throttled disks. docs/doctor.md has the figures.
func BenchmarkForecast(b *testing.B) {
	capped, narrow := rig.Limits{IOPS: 60}, rig.Limits{IOPS: 2000, BytesPerSecond: 2 << 20}
	four := func(l rig.Limits) []rig.Limits { return slices.Repeat([]rig.Limits{l}, 4) }
	for _, s := range []struct {
		name      string
		disks     []rig.Limits
		present   bench.Placement
		keys      string
		valueSize int64
	}{
		{"one-of-four", four(capped), bench.OneDisk, bench.Uniform, 0},
		{"one-of-two", four(capped)[:2], bench.OneDisk, bench.Uniform, 0},
		{"skew", four(capped), bench.RoundRobin, bench.Zipf, 0},
		{"bandwidth", four(narrow), bench.OneDisk, bench.Uniform, 32 << 10},
		{"slow-disk", append(four(capped)[:3], rig.Limits{IOPS: 25}), bench.RoundRobin, bench.Uniform, 0},
		{"even", four(capped), bench.RoundRobin, bench.Uniform, 0},
		{"one-device", four(capped)[:1], bench.RoundRobin, bench.Zipf, 0},
	} {
		b.Run(s.name, func(b *testing.B) {
			var specs []rig.Spec
			for _, limits := range s.disks {
				specs = append(specs, rig.Spec{Size: 1 << 30, Limits: limits})
			}
			job := bench.Defaults()
			job.Dirs, job.Placement, job.Keys = rigtest.Of(b, specs...).Paths(), s.present, s.keys
			job.StoreSize, job.ValueSize = 2<<20, cmp.Or(s.valueSize, job.ValueSize)
			if len(job.Dirs) == 1 {
				job.Dirs = []string{job.Dirs[0] + "/a", job.Dirs[0] + "/b"}
				testenv.Must(b, errors.Join(os.Mkdir(job.Dirs[0], 0o700), os.Mkdir(job.Dirs[1], 0o700)))
			}
			checkForecast(b, job, func() (report, error) { return examine(b.Context(), watched, job.Dirs...) })
		})
	}
}

// BenchmarkModelledForecast does the same on disks whose reads take time.
func BenchmarkModelledForecast(b *testing.B) {
	for _, s := range []struct {
		name, model string
		present     bench.Variant
		keys        string
	}{
		{"cloud-one-disk", "cloud", bench.Variant{Placement: bench.OneDisk}, bench.Uniform},
		{"cloud-skew", "cloud", bench.Variant{Placement: bench.RoundRobin}, bench.Zipf},
		{"cloud-skew-ahead", "cloud", bench.Variant{Placement: bench.RoundRobin, Ahead: 16}, bench.Zipf},
		{"spinning-even", "spinning", bench.Variant{Placement: bench.RoundRobin}, bench.Uniform},
		{"spinning-skew", "spinning", bench.Variant{Placement: bench.RoundRobin}, bench.Zipf},
		{"spinning-skew-ahead", "spinning", bench.Variant{Placement: bench.RoundRobin, Ahead: 16}, bench.Zipf},
	} {
		b.Run(s.name, func(b *testing.B) {
			job := bench.Defaults()
			job.Dirs, job.Model, job.Variant, job.Keys = bench.ModelDirs(), s.model, s.present, s.keys
			monitor := diskload.NewMonitor()
			var disks []*disk
			var models []*diskmodel.Disk
			job.Modelled = func(name string, model *diskmodel.Disk) {
				monitor.Attach(name, name, func() diskload.Counters { return model.Counters(time.Now()) })
				disks, models = append(disks, &disk{Device: diskload.Device{Name: name}, paths: []string{name}}), append(models, model)
			}
			checkForecast(b, job, func() (report, error) {
				seen, err := watch(b.Context(), monitor, disks, watched)
				for i, model := range models { // a model has no device to time a read on
					now := time.Now()
					disks[i].timedRead = model.Submit(now, false, 4096).Sub(now)
				}
				return diagnose(seen), err
			})
		})
	}
}

// checkForecast runs a job while the doctor watches, and then as advised. If no placement is, it tries
// spread all the same, and then follows any other advice.
func checkForecast(b *testing.B, job bench.Config, examine func() (report, error)) {
	// Until every table has been opened, an event costs more reads, and slow disks take long to get there.
	job.Warmup, job.Duration = 30*time.Second, watched+2*time.Second
	var forecast report
	var doctor errgroup.Group
	watchedJob := job
	watchedJob.FaultAt, watchedJob.Fault = time.Second, func() error {
		doctor.Go(func() (err error) {
			forecast, err = examine()
			return err
		})
		return nil
	}
	before, err := bench.Run(b.Context(), watchedJob)
	testenv.Must(b, errors.Join(err, doctor.Wait()))
	var text bytes.Buffer
	testenv.Must(b, forecast.write(&text))
	fmt.Println(&text) // a benchmark's log is cut short
	if forecast.MaxGain != nil {
		b.ReportMetric(*forecast.MaxGain, "forecast")
	}
	b.ReportMetric(before.EventsPerSecond, "events/s-before")
	b.ReportMetric(0, "ns/op")

	measure := func(unit string) {
		after, err := bench.Run(b.Context(), job)
		testenv.Must(b, err)
		b.ReportMetric(after.EventsPerSecond/before.EventsPerSecond, unit)
	}
	if job.Placement = bench.Placement(forecast.Placement); forecast.Placement == noPlacement {
		job.Placement = bench.Spread
	} else if job.Placement == bench.LeastLoad {
		job.FirstStart = 5 * time.Second // it goes by what it has seen
	}
	if measure("measured"); forecast.First != "" {
		job.Ahead = 16
		measure("measured-ahead")
	}
}
