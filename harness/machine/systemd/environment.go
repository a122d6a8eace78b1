package systemd

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"census/harness/runtime/host"
)

var (
	// settingNames say where census and podman find things. They stand in the unit for all to read.
	settingNames = regexp.MustCompile(
		`^(PATH|HOME|XDG_(CACHE|CONFIG|DATA|STATE)_HOME|CONTAINERS_\w+|REGISTRY_AUTH_FILE|` +
			`STORAGE_(DRIVER|OPTS)|PODMAN_\w+|HF_(HOME|HUB_CACHE|HUB_OFFLINE|TOKEN_PATH)|SSL_CERT_(FILE|DIR)|DBUS_SYSTEM_BUS_ADDRESS)$`)
	// privateNames hold a token, or an address that may have a password in it.
	privateNames = regexp.MustCompile(`^(HF_TOKEN|HF_ENDPOINT|CONTAINER_HOST|CENSUS_\w+|(?i:(https?|all|no)_proxy))$`)
	// unitNames are systemd's to set, or mean something only in the shell that set them.
	unitNames = regexp.MustCompile(`^(XDG_RUNTIME_DIR|INVOCATION_ID|JOURNAL_STREAM|PWD|OLDPWD|_)$`)
	// reference also finds $NAME, which the config leaves for on_finish's shell to expand.
	reference = regexp.MustCompile(`\$\{?([A-Za-z_]\w*)`)
)

// environment is what a unit takes over from the shell that installed it.
type environment struct {
	settings map[string]string
	// private includes whatever the config names, since any of that may be a secret.
	private map[string]string
}

func shellEnvironment(configText []byte) environment {
	named := map[string]bool{}
	for _, match := range reference.FindAllSubmatch(configText, -1) {
		named[string(match[1])] = true
	}
	env := environment{map[string]string{}, map[string]string{}}
	for _, assignment := range os.Environ() {
		switch name, value, _ := strings.Cut(assignment, "="); {
		case unitNames.MatchString(name):
		case settingNames.MatchString(name) || host.IsPassedOn(name):
			env.settings[name] = value
		case named[name] || privateNames.MatchString(name):
			env.private[name] = value
		}
	}
	return env
}

// privateFile is the content of an EnvironmentFile, whose double quotes work as a shell's do.
func (e environment) privateFile() string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	var file strings.Builder
	for _, name := range slices.Sorted(maps.Keys(e.private)) {
		file.WriteString(name + `="` + escape.Replace(e.private[name]) + "\"\n")
	}
	return file.String()
}
