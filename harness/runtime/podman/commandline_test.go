package podman

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/evidence"
	"census/harness/runtime"
)

func TestCommandLineNeedsNothingToExist(t *testing.T) {
	spec := runtime.Spec{
		Image: "engine:1", Args: []string{"ppl", "it's"}, GPU: config.ROCm, Env: map[string]string{"B": "$x", "A": "1"},
		Mounts: []runtime.Mount{
			{Source: "/absent/a b", Target: "/models"}, {Source: "/absent/c:d,e", Target: "/out", Writable: true},
		},
	}
	assert.Equal(t,
		"podman run --rm --user=0:0 --security-opt=label=disable --log-driver=none --no-healthcheck --network=none "+
			"--http-proxy=false "+
			"--device /dev/kfd --device /dev/dri --group-add keep-groups --ipc=host --ulimit memlock=-1:-1 "+
			"--security-opt seccomp=unconfined "+
			`-e A=1 -e 'B=$x' -v '/absent/a b:/models:ro' --mount 'type=bind,"source=/absent/c:d,e",target=/out,rw' engine:1 ppl 'it'\''s'`, new(Client).CommandLine(spec))
}

func TestCommandLineHidesSecrets(t *testing.T) {
	for _, spec := range []runtime.Spec{
		{Env: map[string]string{"HF_TOKEN": "hush"}},
		{Env: map[string]string{"https_proxy": "http://me:hush@proxy.invalid"}},
		{Args: []string{"--api-key", "hush", "hush"}},
		{Args: []string{"--api-key", "-hush"}},
		{Args: []string{"--api-key=hush hush"}},
		{Args: []string{"-c", "HF_TOKEN=hush serve --api-key hush"}},
		{Args: []string{"-c", "serve\t--api-key \\\n  hush"}},
		{Entrypoint: []string{"serve", "--hf-token"}, Args: []string{"hush"}},
		{Entrypoint: []string{"serve", "--hf-token", "hush"}},
	} {
		spec.Args = append(spec.Args, "--max-tokens", "9")
		line := new(Client).CommandLine(spec)
		assert.NotContains(t, line, "hush")
		assert.True(t, strings.HasSuffix(line, " --max-tokens 9"), line)
	}
}

func TestDevicesFollowTheGPUsMaker(t *testing.T) {
	tree := machinetest.New(t, t.TempDir())
	tree.AddDRM(0, "i915", "0x8086", "8086:A780")
	tree.AddNVIDIA(1, "card")
	tree.AddAMD(2, machinetest.Radeon)
	for _, c := range []struct {
		gpu    config.GPU
		device *int
		want   grants
	}{
		{config.NoGPU, new(0), grants{}},
		{config.ROCm, new(0), grants{[]string{"/dev/kfd", "/dev/dri/renderD130"}, true, true, nil}},
		{config.CUDA, nil, grants{devices: []string{"nvidia.com/gpu=all"}}},
		{config.CUDA, new(0), grants{devices: []string{"nvidia.com/gpu=0"}}},
		{config.Vulkan, nil, grants{[]string{"/dev/dri", "nvidia.com/gpu=all"}, true, false, nil}},
		{config.Vulkan, new(1), grants{[]string{"/dev/dri/renderD130"}, true, false, nil}},
		{config.Vulkan, new(2), grants{[]string{"nvidia.com/gpu=0"}, true, false, nil}},
	} {
		assert.Equal(t, c.want, grantsOf(runtime.Spec{GPU: c.gpu, Device: c.device}, tree.Root), c.gpu)
	}
}

func TestErrorsGetTheirCause(t *testing.T) {
	for message, cause := range map[string]evidence.Cause{
		"creating container storage: write /var/lib/containers/x: no space left on device": evidence.CauseDiskFull,
		"error setting rlimit type 8: operation not permitted":                             evidence.CausePermission,
		"could not find pasta, the network namespace can't be configured":                  evidence.CausePermission,
		"something new": evidence.CauseOther,
	} {
		assert.Equal(t, cause, explain("start", errors.New(message)).Cause, message)
	}
}

func TestCutOutputIsAnError(t *testing.T) {
	const frame = "\x01\x00\x00\x00\x00\x00\x00\x05hello"
	for cut := 1; cut < len(frame); cut++ {
		assert.ErrorIs(t, demultiplex(strings.NewReader(frame[:cut]), io.Discard, io.Discard), io.ErrUnexpectedEOF)
	}
}

func FuzzDemultiplex(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x02hi\x02\x00\x00\x00\xff\xff\xff\xff!"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var out bytes.Buffer
		_ = demultiplex(bytes.NewReader(stream), &out, &out)
		assert.LessOrEqual(t, out.Len(), len(stream))
	})
}
