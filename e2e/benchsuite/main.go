// Command benchsuite is "make bench": it runs allocd bench on rigs of throttled disks, prints the
// figures and draws the charts.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/internal/testutil/rig"
)

type options struct {
	runs, parallel int
	placements     []string
	results        string
	charts         string
	saved          bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchsuite:", err)
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:  "benchsuite [SCENARIO]...",
		Long: "Run the named scenarios, or all of them, on rigs of throttled disks and on modelled ones.\n",
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) error { return o.run(cmd.Context(), cmd.OutOrStdout(), names) },

		SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	for _, s := range scenarios() {
		cmd.Long += fmt.Sprintf("\n  %-17s %s", s.name, s.title)
	}
	flags := cmd.Flags()
	flags.IntVar(&o.runs, "runs", 3, "runs of each placement, where a scenario does not fix the number")
	flags.IntVar(&o.parallel, "parallel", 1, "runs that take place side by side; one that fills its stores delays the others")
	flags.StringSliceVar(&o.placements, "placement", nil, "run only these placements")
	flags.StringVar(&o.results, "results", "bin/bench", "`folder` for every run's figures, as SCENARIO.json")
	flags.StringVar(&o.charts, "charts", "", "`folder` to draw the charts in")
	flags.BoolVar(&o.saved, "saved", false, "run nothing; report on what is in --results")
	cmd.AddCommand(neighbourCommand())
	return cmd
}

func (o options) run(ctx context.Context, out io.Writer, names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if o.runs < 1 || o.parallel < 1 {
		return errors.New("--runs and --parallel must be at least 1")
	}
	if !o.saved && slices.ContainsFunc(chosen, func(s scenario) bool { return slices.ContainsFunc(o.trials(s), (*trial).needsRig) }) {
		if err := rig.Check(); err != nil {
			return err
		}
	}
	all := map[string]results{}
	var errs []error
	for _, s := range chosen {
		if !o.saved {
			if err := o.measure(ctx, s); err != nil {
				return err
			}
		}
		if all[s.name], err = load(o.results, s.name); err != nil {
			return err
		}
		errs = append(errs, report(out, s, all[s.name]))
	}
	if o.charts != "" {
		errs = append(errs, drawCharts(o.charts, all))
	}
	return errors.Join(errs...)
}

func choose(names []string) ([]scenario, error) {
	all := scenarios()
	if len(names) == 0 {
		return slices.DeleteFunc(all, func(s scenario) bool { return s.byName }), nil
	}
	var chosen []scenario
	for _, name := range names {
		i := slices.IndexFunc(all, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no scenario %q; --help lists them", name)
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}
