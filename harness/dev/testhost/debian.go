package testhost

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/require"

	"census/harness/tool/demo/toolbox"
)

// PodmanVariable set to "debian" gives every host Debian 12's podman 4.3, in place of the pinned one.
const PodmanVariable = "CENSUS_TEST_PODMAN"

// OnDebiansPodman reports whether hosts get podman 4.3.
func OnDebiansPodman() bool { return os.Getenv(PodmanVariable) == "debian" }

// debianScript unpacks the packages and does not install them, so that no other test finds a podman on its PATH.
const debianScript = `rm -rf "$1"; mkdir -p "$1"; cd "$1"
apt-get download 'podman=4.3.*' conmon runc golang-github-containers-common
for package in *.deb; do dpkg-deb --extract "$package" .; rm "$package"; done
ln -s ../etc usr/etc; ln -s "$3/lib/podman/netavark" usr/lib/podman
cp -L usr/bin/runc usr/bin/real-runc; rm usr/bin/runc; printf %s "$2" > usr/bin/runc; chmod 755 usr/bin/runc
touch .complete`

// runcScript stands where Settings cannot: podman 4.3's API ignores default_ulimits, and asks for
// limits that root in a sandbox cannot have.
const runcScript = `#!/bin/sh
for word; do
	if [ "$last" = --bundle ] && [ "$(/usr/bin/id -u)" = 0 ]; then
		spec=$(/usr/bin/jq 'del(.process.rlimits[]? | select(.type | test("NOFILE|NPROC")))' "$word/config.json")
		printf %s "$spec" > "$word/config.json"
	fi
	last=$word
done
exec "${0%/*}/real-runc" "$@"
`

// installDebiansPodman returns the prefix of Debian 12's podman. It borrows
// the netavark of the pinned one, since Debian's cannot use nftables.
func installDebiansPodman(ctx context.Context, box toolbox.Box, pinned string) (string, error) {
	const name = "podman-debian-4.3"
	dir := filepath.Join(box.Dir, name)
	return filepath.Join(dir, "usr"), box.Locked(ctx, name, func() error {
		if _, err := os.Stat(filepath.Join(dir, ".complete")); err == nil {
			return nil
		}
		unpack := exec.CommandContext(ctx, "sh", "-ec", debianScript, "sh", dir, runcScript, pinned)
		if output, err := unpack.CombinedOutput(); err != nil {
			return fmt.Errorf("fetch Debian 12's podman: %w: %s", err, output)
		}
		return nil
	})
}

// podmanPrefix is the folder of the podman that hosts get.
func podmanPrefix(t testing.TB) string {
	t.Helper()
	pinned := filepath.Dir(Tool(t, toolbox.PodmanPackage))
	if !OnDebiansPodman() {
		return pinned
	}
	prefix, err := installDebiansPodman(context.Background(), box(t), pinned)
	Need(t, "Debian 12's podman", err)
	return prefix
}

// MergeSettings does for podman 4.3 what later ones do with CONTAINERS_CONF_OVERRIDE.
func (h *Host) MergeSettings() {
	if !OnDebiansPodman() {
		return
	}
	h.t.Helper()
	merged := map[string]map[string]any{}
	for _, variable := range []string{"CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE"} {
		var tables map[string]map[string]any
		_, err := toml.DecodeFile(h.Getenv(variable), &tables)
		require.NoError(h.t, err)
		for name, table := range tables {
			if merged[name] == nil {
				merged[name] = map[string]any{}
			}
			maps.Copy(merged[name], table)
		}
	}
	delete(merged["containers"], "default_ulimits") // runcScript does their work
	text, err := toml.Marshal(merged)
	require.NoError(h.t, err)
	require.NoError(h.t, os.WriteFile(h.Getenv("CONTAINERS_CONF"), text, 0o644))
}
