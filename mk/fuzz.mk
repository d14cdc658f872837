.PHONY: fuzz

# The limit on each process's data turns a parser that allocates without bound into a failure.
FUZZTIME ?= 10s
fuzz:
	@git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | sed 's|/[^/]*:func | |' | while read -r dir name; do \
		echo "$$dir $$name"; \
		go test ./$$dir -exec 'prlimit --data=4294967296' -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; \
	done
