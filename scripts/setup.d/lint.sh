conda golangci-lint 'golangci-lint>=2.9,<3'
