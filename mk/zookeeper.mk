.PHONY: bench-zookeeper

bench-zookeeper:
	TOOLS=$(TOOLS) scripts/setup zookeeper
	TEST_STRICT=1 go test ./zkcounter -run '^$$' -bench Tickets -benchtime 5x
