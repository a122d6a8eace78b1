package testhost

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"census/harness/tool/demo/toolbox"
)

// Apptainer is the pinned runtime for images on a cluster.
var Apptainer = toolbox.Package{Name: "apptainer", Version: "1.4.5"}

// OfficialImage is LlamaImage laid out as llama.cpp's own server image: programs and libraries
// are in /app, which is on no search path, and the entrypoint is llama-server.
func (h *Host) OfficialImage(build int) string {
	h.t.Helper()
	Tool(h.t, toolbox.Llama(build))
	repository := fmt.Sprintf("census-official-b%d", build)
	return h.shared(repository, func() (string, error) {
		llama, err := box(h.t).LlamaFiles(context.Background(), build)
		if err != nil {
			return "", err
		}
		image := h.base()
		image.Changes = append(image.Changes, "ENV LLAMA_ARG_HOST=0.0.0.0", "WORKDIR /app",
			`ENTRYPOINT ["/app/llama-server"]`)
		for inside, file := range llama.Files {
			if strings.HasPrefix(inside, "/usr/local/") {
				inside = "/app/" + path.Base(inside)
			}
			image.Files[inside] = file
		}
		return box(h.t).Import(context.Background(), h.library, repository, image)
	})
}

// ForApptainer puts Apptainer on the host's PATH, has it convert one of podman's images, and returns the result's path.
// That is a folder and not a SIF file, which an ordinary user can mount only where /dev/fuse is open to all.
func (h *Host) ForApptainer(image string) string {
	t := h.t
	t.Helper()
	h.Env = append(h.Env, "PATH="+Tool(t, Apptainer)+string(os.PathListSeparator)+h.Getenv("PATH"))
	name := "sandbox-" + h.userName() + "-" + strings.ReplaceAll(path.Base(image), ":", "-")
	sandbox := filepath.Join(box(t).Dir, name, "root")
	require.NoError(t, box(t).Locked(context.Background(), name, func() error {
		if _, err := os.Stat(sandbox); err == nil {
			return nil
		}
		require.NoError(t, os.MkdirAll(filepath.Dir(sandbox), 0o755))
		h.own(filepath.Dir(sandbox))
		archive := filepath.Join(h.root, "image.tar")
		h.Podman("save", "--quiet", "--output", archive, image)
		h.Run("apptainer", "build", "--force", "--sandbox", sandbox+".partial", "docker-archive:"+archive).Exits(0)
		return os.Rename(sandbox+".partial", sandbox)
	}))
	return sandbox
}
