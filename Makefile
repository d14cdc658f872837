# Programs that the tests need and the system lacks are installed here.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/allocd
export PATH := $(PATH):$(TOOLS)/golangci-lint/bin
# The linter caches findings with their paths. Those of another checkout would match no exclusion here.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

.PHONY: build setup lint test

build:
	go build -o bin/allocd ./cmd/allocd

setup:
	TOOLS=$(TOOLS) scripts/setup

lint:
	go vet ./...
	go vet -C e2e ./...
	golangci-lint run
	cd e2e && golangci-lint run

# It ends with the tests that skipped for want of a component. Under TEST_STRICT=1 they fail instead.
# A throwaway workspace puts both modules' packages in one queue, so that no core waits between them.
# The longest come first, or they would end the run alone.
# The tests themselves run outside it, as they do under plain "go test".
# Go would reuse an e2e result although the main module has changed, so no result is cached.
test: setup
	$(MAKE) lint
	mkdir -p bin && cd bin && rm -f go.work && go work init .. ../e2e
	: >bin/skipped
	GOWORK="$(CURDIR)/bin/go.work" TEST_SKIPPED="$(CURDIR)/bin/skipped" go test -exec 'env GOWORK=off' -count 1 -race -p 3 -timeout 25m ./e2e/flink ./statebackend work
	@sort bin/skipped

include $(wildcard mk/*.mk)
