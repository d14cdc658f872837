.PHONY: bench-state

# See docs/benchmarks/state.md. It takes about ten minutes.
bench-state:
	go test ./statebackend -run '^$$' -bench 'Update$$|SlidingWindow' -benchtime 3s
	go test ./statebackend -run '^$$' -bench 'UpdateLatency|HeapAgainstMap|SnapshotPause|IncrementalCheckpoint' -benchtime 1x
	go test ./statebackend -run '^$$' -bench 'WindowAgainstValue|Timers' -benchtime 1x
	go test ./statebackend -run '^$$' -bench 'Modify|TopTen' -benchtime 0.1s -count 3
	go test ./statebackend -run '^$$' -bench ArrivalLatency -benchtime 1x
	for run in 1 2 3; do go test ./statebackend/pebblestate -run '^$$' -bench LargeState -benchtime 1x || exit; done
