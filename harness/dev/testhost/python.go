package testhost

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"census/harness/tool/demo/toolbox"
)

//go:embed python-packages.txt
var pythonPackages string

// Python is one environment with transformers, vLLM, mlx-lm, ruff and mypy, all for the CPU.
var Python = toolbox.Package{
	Name: "pytorch-cpu", Version: "2.14.1", With: []string{"python=3.13", "uv"}, Wheels: pythonPackages,
}

// PythonImage gives podman an image whose python3 is that of Python. Importing its gigabytes would be slow,
// so the image holds only the C library, and every container of this host has the environment mounted.
func (h *Host) PythonImage() string {
	h.t.Helper()
	bin := Tool(h.t, Python)
	settings, err := os.ReadFile(h.Getenv("CONTAINERS_CONF_OVERRIDE"))
	require.NoError(h.t, err)
	volume := fmt.Sprintf("[containers]\nvolumes = [\"%s:%[1]s:ro\"]\n", filepath.Dir(bin))
	mounted := h.Write("python.conf", volume+strings.Replace(string(settings), "[containers]\n", "", 1))
	h.Env = append(h.Env, "CONTAINERS_CONF_OVERRIDE="+mounted)

	image := Image{Files: map[string]string{}, Changes: []string{"ENV PATH=" + bin + ":/bin"}}
	for _, name := range []string{"libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1"} {
		libraries, _ := filepath.Glob("/lib/*-linux-gnu/" + name) // the pattern is valid
		for _, library := range libraries {
			image.Files[library] = library
		}
	}
	return h.Import("census-python", image)
}
