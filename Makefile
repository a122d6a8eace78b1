# Each target does its own set-up. docs/install.md says what they need.

# The scorer is this binary, mounted into other people's images, so it must not depend on this host's C library.
export CGO_ENABLED := 0

VERSION := $(patsubst v%,%,$(shell git describe --tags --dirty 2>/dev/null || echo 0.0.0+$$(git describe --always --dirty 2>/dev/null || echo source)))
BUILD := go build -ldflags '-s -w -X census/harness/run.version=$(VERSION)'
SETUP := go run ./harness/dev/testhost/setup
WITH_PODMAN := CONTAINERS_CONF_OVERRIDE="$${CONTAINERS_CONF_OVERRIDE:-$$PWD/bin/containers.conf}"
NFPM := go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.43.4

.PHONY: build demo test lint bench gpu-check dist clean bin/containers.conf

build:
	$(BUILD) -o bin/census ./cmd/census

demo: build bin/containers.conf
	$(WITH_PODMAN) bin/census demo

test:
	.ci/install-packages
	$(SETUP) tests
	go test -timeout 60m $(TESTFLAGS) ./...

# A shared cache replays findings under another checkout's paths, and loses their nolint comments once that is gone.
lint:
	go vet ./...
	lint=$$($(SETUP) golangci-lint) && GOLANGCI_LINT_CACHE="$$PWD/bin/lint-cache" "$$lint" run
	python=$$($(SETUP) python) && "$$python/ruff" check --no-cache && "$$python/ruff" format --no-cache --check && "$$python/mypy"

bench: build bin/containers.conf
	$(WITH_PODMAN) go run ./harness/dev/bench $(BENCHFLAGS)

gpu-check: build
	go build -o bin/gpu-check ./harness/dev/gpucheck
	bin/gpu-check $(if $(PROGRAMS),-programs $(PROGRAMS)) $(CHECKFLAGS)

# The build for macOS is only a check.
dist:
	rm -rf dist
	mkdir -p dist/stage/man dist/stage/completions
	go build -tags man -o dist/documenter ./cmd/census
	dist/documenter man dist/stage/man $(VERSION)
	gzip -9n dist/stage/man/*
	for shell in bash zsh fish; do dist/documenter completion $$shell > dist/stage/completions/census.$$shell || exit; done
	cp -R README.md LICENSE docs dist/stage
	set -e; for arch in amd64 arm64; do \
		name=census_$(VERSION)_linux_$$arch; \
		GOOS=linux GOARCH=$$arch $(BUILD) -trimpath -o dist/stage/census ./cmd/census; \
		tar -czf dist/$$name.tar.gz -C dist --owner=0 --group=0 --sort=name --transform "s/^stage/$$name/" stage; \
		ARCH=$$arch VERSION=$(VERSION) $(NFPM) package --config cmd/census/nfpm.yaml --packager deb --target dist; \
	done
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/census
	rm -r dist/stage dist/documenter
	cd dist && sha256sum census_* > SHA256SUMS

clean:
	rm -rf bin dist

bin/containers.conf:
	mkdir -p bin
	$(SETUP) containers.conf > $@
