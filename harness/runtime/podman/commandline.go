package podman

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/redact"
	"census/harness/runtime"
)

// CommandLine is the `podman run` line that starts the same container. It needs no podman, GPU or mounted file.
func (*Client) CommandLine(spec runtime.Spec) string {
	return commandLine(spec, func(source string) string {
		resolved, _ := resolve(source) // a file that is not there keeps its name
		return cmp.Or(resolved, source)
	})
}

// recordedLine leaves out the folder of each mounted file, since evidence is meant to be shared.
func recordedLine(spec runtime.Spec) string {
	return commandLine(spec, func(source string) string { return filepath.Join("HOST", filepath.Base(source)) })
}

// commandLine leaves out the owner, since a container that is started by hand from this line is not census's.
func commandLine(spec runtime.Spec, showSource func(string) string) string {
	words := []string{"podman", "run", "--rm"}
	add := func(more ...string) { words = append(words, more...) }
	for _, setting := range settingsOf(spec) {
		add(strings.Fields(setting.flags)...)
	}
	env := envOf(spec)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		add("-e", name+"="+redact.Value(name, env[name]))
	}
	for _, mount := range spec.Mounts {
		add(mountFlag(showSource(mount.Source), mount.Target, modeOf(mount))...)
	}
	if len(spec.Entrypoint) == 1 {
		add("--entrypoint", spec.Entrypoint[0])
	} else if spec.Entrypoint != nil {
		list, _ := json.Marshal(redact.Args(spec.Entrypoint)) // strings always encode
		add("--entrypoint", string(list))
	}
	add(spec.Image)
	add(redact.Args(slices.Concat(spec.Entrypoint, spec.Args))[len(spec.Entrypoint):]...)
	return display.Shell(words...)
}

func mountFlag(source, target, mode string) []string {
	if !strings.Contains(source+target, ":") {
		return []string{"-v", source + ":" + target + ":" + mode}
	}
	// -v cannot hold a colon, and --mount is a CSV record.
	var record strings.Builder
	_ = csv.NewWriter(&record).WriteAll([][]string{{"type=bind", "source=" + source, "target=" + target, mode}})
	return []string{"--mount", strings.TrimSuffix(record.String(), "\n")}
}
