package statebackend_test

import (
	"fmt"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

// BenchmarkWindowAgainstValue runs the two in turns, with as many windows as the plain state has keys.
func BenchmarkWindowAgainstValue(b *testing.B) {
	for _, config := range benchConfigs(b)[:2] {
		for _, n := range []int64{1000, 400_000} {
			b.Run(fmt.Sprint(config.name, "/", n), func(b *testing.B) {
				s, counts := filledCounts(b, config.Config, n)
				windows := must(sb.NewValue(s, "windows", sb.Pairs(sb.Int64(), sb.Time()), sb.Int64()))
				windowOf := func(i int64) sb.Pair[int64, time.Time] { return sb.PairOf(i>>2, time.Unix(i&3*60, 0)) }
				for i := range n {
					check(windows.Set(windowOf(i), 1))
				}
				const events = 200_000
				var times, ratios []float64
				for keys := uniform(1); b.Loop(); {
					for range 11 {
						plain := timed(func() {
							for range events {
								check(counts.Update(keys.next(n), increment))
							}
						})
						windowed := timed(func() {
							for range events {
								check(windows.Update(windowOf(keys.next(n)), increment))
							}
						})
						times, ratios = append(times, windowed/events), append(ratios, windowed/plain)
					}
				}
				report(b, "window-ns", times)
				report(b, "ratio", ratios)
			})
		}
	}
}

// BenchmarkModify changes one byte of a hot key's value.
func BenchmarkModify(b *testing.B) {
	for _, config := range benchConfigs(b) {
		for _, size := range []int{16 << 10, 1 << 20} {
			b.Run(fmt.Sprint(config.name, "/", size), func(b *testing.B) {
				blobs := must(sb.NewValue(open(b, config.Config), "blobs", sb.Int64(), sb.Bytes()))
				check(blobs.Set(0, make([]byte, size)))
				for i := 0; b.Loop(); i++ {
					check(blobs.Modify(0, func(v *[]byte) error {
						(*v)[i%size]++
						return nil
					}))
				}
			})
		}
	}
}

// BenchmarkTimers sets timers at random times, sets them all again, and fires them.
func BenchmarkTimers(b *testing.B) {
	for _, config := range benchConfigs(b)[:2] {
		for _, n := range []int64{100_000, million} {
			b.Run(fmt.Sprint(config.name, "/", n), func(b *testing.B) {
				timers := must(sb.NewTimers(open(b, config.Config), "timers", sb.Int64()))
				for b.Loop() {
					for _, unit := range []string{"set-ns", "again-ns"} {
						b.ReportMetric(timed(func() {
							for key, times := int64(0), uniform(1); key < n; key++ {
								check(timers.Set(key, time.Unix(times.next(3600), 0)))
							}
						})/float64(n), unit)
					}
					b.ReportMetric(timed(func() {
						for _, err := range timers.Fire(time.Unix(3600, 0)) {
							check(err)
						}
					})/float64(n), "fire-ns")
				}
			})
		}
	}
}

// BenchmarkTopTen moves an entry of a ranking up, more often the higher it is, and reads the best ten.
func BenchmarkTopTen(b *testing.B) {
	for _, config := range benchConfigs(b)[:2] {
		for _, n := range []int64{1000, 100_000} {
			b.Run(fmt.Sprint(config.name, "/", n), func(b *testing.B) {
				ranking := must(sb.NewMap(open(b, config.Config), "ranking", sb.Int64(), sb.Pairs(sb.Int64(), sb.Int64()), sb.Int64()))
				scores, ids := make([]int64, n), uniform(1)
				for id := range n {
					check(ranking.Set(0, sb.PairOf(int64(0), id), id))
				}
				for b.Loop() {
					id := ids.next(1<<ids.next(17)) % n
					check(ranking.Delete(0, sb.PairOf(scores[id], id)))
					scores[id]++
					check(ranking.Set(0, sb.PairOf(scores[id], id), id))
					read := 0
					for _, err := range ranking.Descend(0) {
						check(err)
						if read++; read == 10 {
							break
						}
					}
				}
			})
		}
	}
}
