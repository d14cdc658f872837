.PHONY: record

# Adds new exported names, flags, routes and metrics to the lists that no later release may shorten.
record:
	TEST_RECORD=1 go test -count 1 -run Released ./internal/contract ./httpapi
