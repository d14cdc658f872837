package plan

import (
	"math"
	"testing"
	"time"

	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

func TestLukewarmTablesLeaveOnlyASlowDisk(t *testing.T) {
	for name, c := range map[string]struct {
		weight, heat float64 // of the crowded disk, and of each table on it
		age          time.Duration
		turnover     float64
		moves        bool
	}{
		"an equal disk":                      {1, 6, time.Hour, 1e6, false},
		"a slow disk":                        {0.25, 6, time.Hour, 1e6, true},
		"a slow disk, young tables":          {0.25, 6, time.Second, 1e6, false},
		"a slow disk, young warm ones":       {0.25, 40, time.Second, 1e6, true},
		"a slow disk, short-lived warm ones": {0.25, 40, time.Second, 30, false},
		"a slow disk, cold tables":           {0.25, 0.2, time.Hour, 1e6, false},
	} {
		l := Layout{Copies: 1, Advised: true, Turnover: c.turnover, Seconds: tuning.HeatMemory.Seconds(), Sites: []Site{
			{Fitness: Preferred, Weight: c.weight, Scale: 1, Room: math.MaxInt64, Utilization: 1},
			{Fitness: Preferred, Weight: 1, Scale: 1, Room: math.MaxInt64, Utilization: 0.3},
		}}
		for range 40 {
			l.Tables = append(l.Tables, Table{Size: 64 << 20, Heat: c.heat, Age: c.age, Sound: []int{0}})
		}
		if _, _, moves := l.Balance(func() []Table { return l.Tables }); moves != c.moves {
			t.Errorf("%s: moves is %v", name, moves)
		}
	}
}
