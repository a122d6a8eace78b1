//go:build linux

package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/runtime"
)

func (s *session) identify(files ...string) runtime.Image {
	s.t.Helper()
	image, err := s.Identify(s.t.Context(), filepath.Dir(files[0]), func([]string) ([]string, error) {
		return files, nil
	})
	require.NoError(s.t, err)
	return image
}

func changedParts(from, to runtime.Image) string {
	return evidence.Change{Field: evidence.FieldPrograms, From: from.Digest, To: to.Digest}.Parts()
}

func TestIdentityIsTheContentOfEachPart(t *testing.T) {
	s := newSession(t)
	build := func(dir, library, content string) runtime.Image {
		return s.identify(write(t, filepath.Join(dir, "serve"), "program"),
			write(t, filepath.Join(dir, library), content))
	}
	first := build(t.TempDir(), "libggml.so.0.9", "old")
	assert.Equal(t, first.Digest, build(t.TempDir(), "libggml.so.0.9", "old").Digest, "the folder is no part of it")
	assert.Equal(t, " (libggml.so)", changedParts(first, build(t.TempDir(), "libggml.so.0.10", "new")))

	require.NoError(t, first.CheckUnchanged())
	write(t, first.Files[1], "new")
	assert.ErrorContains(t, first.CheckUnchanged(), "libggml.so.0.9 changed")
}

func TestUpgradedPythonPackageChangesTheIdentity(t *testing.T) {
	s, env := newSession(t), filepath.Join(t.TempDir(), "env")
	testhost.Need(t, "Python's venv",
		exec.Command(testhost.Program(t, "python3"), "-m", "venv", "--without-pip", env).Run())
	packages, err := filepath.Glob(filepath.Join(env, "lib/python*/site-packages"))
	require.NoError(t, err)
	python := filepath.Join(env, "bin", "python")
	t.Setenv("PATH", filepath.Dir(python)+":"+os.Getenv("PATH"))
	// A package may lie outside the environment, as where a distribution's Python also reads /usr/local.
	elsewhere := t.TempDir()
	write(t, filepath.Join(packages[0], "more.pth"), elsewhere)

	script := func(text string) string { return write(t, filepath.Join(t.TempDir(), "serve"), text) }
	for name, program := range map[string]string{
		"python itself": python,
		"pip's script":  script("#!" + python + "\n"),
		"through env":   script("#!/usr/bin/env python3\n"),
		"through sh":    script("#!/bin/sh\n'''exec' \"" + python + "\" \"$0\" \"$@\"\n' '''\n"),
		"a shim":        write(t, filepath.Join(env, "bin", "shim"), "#!/bin/sh\nexec manager serve\n"),
	} {
		for _, folder := range []string{packages[0], elsewhere} {
			old := filepath.Join(folder, "torch-2.8.0.dist-info")
			upgraded := filepath.Join(folder, "torch-2.9.0.dist-info")
			require.NoError(t, os.Mkdir(old, 0o700))
			before := s.identify(program)
			require.NoError(t, before.CheckUnchanged(), name)
			require.NoError(t, os.Rename(old, upgraded))
			assert.Contains(t, changedParts(before, s.identify(program)), "torch", name)
			assert.Error(t, before.CheckUnchanged(), name)
			require.NoError(t, os.Remove(upgraded))
		}
	}
}

func TestChoiceOfGPUsIsHostStateUnlessSlurmMadeIt(t *testing.T) {
	s, program := newSession(t), write(t, filepath.Join(t.TempDir(), "serve"), "program")
	t.Setenv("CUDA_VISIBLE_DEVICES", "1")
	t.Setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
	assert.Contains(t, s.identify(program).State, "CUDA_VISIBLE_DEVICES")
	t.Setenv("SLURM_JOB_GPUS", "1")
	assert.NotContains(t, s.identify(program).State, "CUDA_VISIBLE_DEVICES")
	assert.Contains(t, s.identify(program).State, "HSA_OVERRIDE_GFX_VERSION")
}
