version: "2"
run:
  build-tags: [man]
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - makezero
    - misspell
    - nilnesserr
    - unconvert
    - usestdlibvars
    - wastedassign
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
