# Building it takes about four minutes, and conda-forge's a few seconds.
if command -v micromamba >/dev/null; then
  conda golangci-lint 'golangci-lint>=2.9,<3'
elif [[ ! -x $TOOLS/golangci-lint/bin/golangci-lint ]]; then
  echo "setup: building golangci-lint"
  GOBIN=$TOOLS/golangci-lint/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
fi
