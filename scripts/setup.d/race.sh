# The race detector needs cgo.
command -v gcc >/dev/null || debian gcc libc6-dev
