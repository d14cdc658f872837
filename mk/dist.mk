.PHONY: dist

# packaging/build lists the variables that this takes, such as ARCHES and VERSION.
dist:
	$(if $(FLINK_HOME),,TOOLS=$(TOOLS) scripts/setup flink)
	packaging/build
