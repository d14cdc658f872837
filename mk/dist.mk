.PHONY: dist

# packaging/build lists the variables that this takes, such as ARCHES and VERSION.
dist:
	packaging/build
