.PHONY: dist test-dist

# packaging/build lists the variables that this takes, such as ARCHES and VERSION.
dist:
	$(if $(FLINK_HOME),,TOOLS=$(TOOLS) scripts/setup flink)
	packaging/build

# The tests that compile everything anew: the Dockerfile, arm64 under an emulator, and an install from git. It needs root.
test-dist:
	TOOLS=$(TOOLS) scripts/setup slow/arm64 flink compose
	TEST_STRICT=1 go test -C e2e -tags slow -count 1 -timeout 40m -run 'Dockerfile|Arm64|FromGit' ./docker ./packages
