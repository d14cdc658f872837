version: "2"
run:
  timeout: 20m
  build-tags: [slow]
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gochecknoinits
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: error-naming
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
  exclusions:
    presets:
      - std-error-handling
    rules:
      # It cannot see that a generic type's methods are called through a generic interface.
      - path: ^statebackend/(copier|heap|heapmap|heaporder|hot|hottable|keys|kv|kvmap|ttl)\.go$
        linters: [unused]
formatters:
  enable:
    - gofmt
