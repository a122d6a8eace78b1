package libllama

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNearFindsEveryLibraryOfABuild(t *testing.T) {
	// The files are empty stand-ins, named as each build names them. "a > b" is a symlink.
	for name, build := range map[string]struct {
		programs     string
		want, others []string
	}{
		"plug-ins for arm64": {
			programs: "app",
			want:     []string{"app/libllama.so.0.0.2", "app/libggml-cpu-armv8.2_1.so"},
			others:   []string{"app/libllama.so.0 > libllama.so.0.0.2", "app/libllama.so.0.0.1"},
		},
		"rebuilt on macOS": {
			programs: "build/bin",
			want:     []string{"build/bin/libllama.0.0.2.dylib", "build/bin/libggml-metal.0.9.5.dylib"},
			others: []string{
				"build/bin/libllama.dylib > libllama.0.dylib", "build/bin/libllama.0.dylib > libllama.0.0.2.dylib",
				"build/bin/libllama.0.0.1.dylib",
				"build/bin/libggml-metal.0.dylib > libggml-metal.0.9.5.dylib",
			},
		},
		"Homebrew": {
			programs: "Cellar/llama.cpp/8770/bin",
			want: []string{
				"Cellar/llama.cpp/8770/lib/libllama.0.0.8770.dylib",
				"Cellar/ggml/0.21.0/lib/libggml.0.21.0.dylib", "Cellar/ggml/0.21.0/libexec/libggml-metal.so",
			},
			others: []string{
				"Cellar/llama.cpp/8770/lib/libllama.0.dylib > libllama.0.0.8770.dylib",
				"Cellar/ggml/0.21.0/lib/libggml.0.dylib > libggml.0.21.0.dylib",
				"opt/ggml > ../Cellar/ggml/0.21.0", "Cellar/ggml/0.20.0/libexec/libggml-metal.so",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root, err := filepath.EvalSymlinks(t.TempDir())
			require.NoError(t, err)
			var want []string
			for _, file := range build.want {
				want = append(want, create(t, root, file))
			}
			for _, file := range build.others {
				create(t, root, file)
			}
			assert.Equal(t, want, Near(filepath.Join(root, build.programs)))
		})
	}
}

func create(t *testing.T, root, entry string) string {
	name, target, isLink := strings.Cut(entry, " > ")
	path := filepath.Join(root, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	if isLink {
		require.NoError(t, os.Symlink(target, path))
	} else {
		require.NoError(t, os.WriteFile(path, nil, 0o644))
	}
	return path
}
