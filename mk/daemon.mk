.PHONY: bench-daemon

bench-daemon:
	go test ./internal/daemon -run '^$$' -bench DurableGrants -benchtime 9x
	go test ./internal/daemon -run '^$$' -bench TenThousandLeases -benchtime 1x -count 3
