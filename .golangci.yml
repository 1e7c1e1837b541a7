version: "2"
run:
  tests: true
  timeout: 20m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - funlen
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    funlen:
      lines: 80
      statements: -1
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A table of cases is long without being hard to follow.
      - path: _test\.go
        linters: [funlen]
      # A test reads better if it names its topic at each step.
      - path: _test\.go
        linters: [unparam]
        text: topic always receives
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
