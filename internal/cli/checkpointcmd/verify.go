package checkpointcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/internal/cli/printable"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// The results of verifying a checkpoint.
const (
	sound      = "ok"
	incomplete = "incomplete" // or retired while it was being read
	damaged    = "damaged"
	unreadable = "unreadable" // through no fault of its own, as far as is known
)

type verdict struct {
	Savepoint string `json:"savepoint,omitempty"`
	Job       string `json:"job"`
	Operator  string `json:"operator"`
	ID        uint64 `json:"id"`
	Result    string `json:"result"`
	Problem   string `json:"problem,omitempty"`
}

func verifyCommand() *cobra.Command {
	return readCommand("verify", "Read every file of each checkpoint and savepoint, and compare it with its checksum", func(cmd *cobra.Command, s selection) error {
		verdicts, results := []verdict{}, map[string]int{}
		// A savepoint is verified as a whole.
		s.savepoints = slices.CompactFunc(s.savepoints, func(a, b statebackend.CheckpointInfo) bool { return a.Savepoint == b.Savepoint })
		for _, c := range s.all() {
			v := verify(cmd.Context(), s.store, c)
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			verdicts = append(verdicts, v)
			results[v.Result]++
			if !s.json {
				fmt.Fprintln(cmd.OutOrStdout(), v)
			}
		}
		if s.json {
			if err := writeJSON(cmd.OutOrStdout(), map[string]any{"checkpoints": verdicts}); err != nil {
				return err
			}
		}
		switch failed := results[damaged] + results[unreadable]; {
		case len(verdicts) == 0:
			return s.whyEmpty()
		case failed > 0:
			return fmt.Errorf("%d of %d checkpoints failed verification", failed, len(verdicts))
		case results[sound] == 0:
			return errors.New("none of these checkpoints is complete")
		}
		return nil
	})
}

func verify(ctx context.Context, store checkpoint.Store, c statebackend.CheckpointInfo) verdict {
	v := verdict{Savepoint: c.Savepoint, Job: c.Job, Operator: c.Operator, ID: c.ID, Result: sound}
	var err error
	if c.Savepoint != "" {
		v.Operator, err = "", statebackend.VerifySavepoint(ctx, store, c.Savepoint)
	} else {
		err = statebackend.VerifyCheckpoint(ctx, store, c.Job, c.Operator, c.ID)
	}
	switch {
	case err == nil:
		return v
	case errors.Is(err, statebackend.ErrCorrupt):
		v.Result = damaged
	case !errors.Is(err, statebackend.ErrNoCheckpoint):
		v.Result = unreadable
	case c.Complete && c.Problem != "": // with no readable manifest, the job's real name may be unknown
		v.Result, err = damaged, errors.New(c.Problem)
	default:
		v.Result = incomplete
	}
	v.Problem = cmp.Or(errors.Unwrap(err), err).Error() // the outer layer only repeats the names
	return v
}

func (v verdict) String() string {
	line := fmt.Sprintf("%-10s  job %s, operator %s, checkpoint %d", v.Result, printable.Text(v.Job), printable.Text(v.Operator), v.ID)
	if v.Savepoint != "" {
		line = fmt.Sprintf("%-10s  savepoint %s", v.Result, v.Savepoint)
	}
	if v.Problem != "" {
		line += ": " + printable.Text(v.Problem)
	}
	return line
}
