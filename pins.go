//go:build pins

// Package pins holds the chosen libraries in go.mod until their packages import them.
package pins

import (
	_ "github.com/containers/podman/v5/libpod/define"
	_ "github.com/containers/podman/v5/pkg/bindings"
	_ "github.com/coreos/go-systemd/v22/daemon"
	_ "github.com/coreos/go-systemd/v22/dbus"
	_ "github.com/coreos/go-systemd/v22/unit"
	_ "github.com/dustin/go-humanize"
	_ "github.com/ebitengine/purego"
	_ "github.com/gofrs/flock"
	_ "github.com/gpustack/gguf-parser-go"
	_ "github.com/invopop/jsonschema"
	_ "github.com/olekukonko/tablewriter"
	_ "github.com/opencontainers/runtime-spec/specs-go"
	_ "github.com/prometheus/client_golang/prometheus"
	_ "github.com/rogpeppe/go-internal/testscript"
	_ "github.com/santhosh-tekuri/jsonschema/v6"
	_ "github.com/spf13/cobra/doc"
	_ "github.com/stretchr/testify/require"
	_ "golang.org/x/sys/cpu"
	_ "golang.org/x/text/encoding/unicode"
	_ "gonum.org/v1/gonum/stat/distuv"
)
