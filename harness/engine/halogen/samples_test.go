package halogen

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
)

// sample is output of the real program.
func sample(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(testhost.Data(t, "samples", "halogen", name))
	require.NoError(t, err)
	return string(content)
}

func TestRealVerdicts(t *testing.T) {
	for name, want := range map[string]struct {
		code   int
		detail string
	}{
		"verify-pass-ht43.txt": {
			0, `^2015 tensors, 53.66 GiB, v2, model_id qwen3.8-flash-next-ht43; .* on 1197 tensors \(818 with no rule\)$`,
		},
		"verify-pass-wrapped.txt": {
			0, `^1198 tensors, 115.55 GiB, v2, .* table, layout, .* on 1197 tensors \(1 with no rule\)$`,
		},
		"verify-fail-checksum.txt": {
			1, `^1 problem: blk.0.attn.q_proj.weight: checksum 04040404 on disk, table says deadbeef$`,
		},
		"verify-fail-two-problems.txt": {
			1, `^2 problems: blk.0.ffn_down.weight: ht qparam 0 [^;]*; blk.0.ffn_down.weight: an HT checkpoint [^;]*$`,
		},
		"verify-fail-short-file.txt": {1, `^shorter than a header$`},
	} {
		t.Run(name, func(t *testing.T) {
			stdout, _, err := recording{stdout: sample(t, name), code: want.code}.play(t, "verify")
			checks, err := readVerdict(stdout, err)
			require.NoError(t, err)
			require.Len(t, checks, 1)
			assert.Equal(t, []evidence.Outcome{evidence.Pass, evidence.Fail}[want.code], checks[0].Outcome)
			assert.Regexp(t, want.detail, checks[0].Detail)
		})
	}
}

func TestRealUnreadableFileIsNoVerdict(t *testing.T) {
	stdout, _, err := recording{stdout: sample(t, "verify-fail-cannot-open.txt"), code: 1}.play(t, "verify")
	_, err = readVerdict(stdout, err)
	assert.Equal(t, evidence.CausePermission, problemOf(t, err).Cause)
}

func TestRealFailures(t *testing.T) {
	healthy := sample(t, "engine-startup-gguf.txt")
	for log, want := range map[string]evidence.Cause{
		healthy: evidence.CauseOther, // although it quotes two failures
		healthy + sample(t, "fail-out-of-memory.txt"):    evidence.CauseOutOfMemory,
		healthy + sample(t, "fail-gpu-memory-fault.txt"): evidence.CauseGPUFault,
	} {
		_, _, err := recording{stderr: log, code: 1}.play(t, "ppl")
		assert.Equal(t, want, problemOf(t, err).Cause)
	}
}

func TestRealStart(t *testing.T) {
	_, said, err := recording{stderr: sample(t, "engine-startup-gguf.txt")}.play(t, "ppl")
	require.NoError(t, err)
	assert.Empty(t, said.notices)
	assert.Equal(t, "0.17.3", said.effective["version"])
	assert.Equal(t, "524288", said.effective["kv_pool_positions"])
	assert.Equal(t, "32768", said.effective["max_tok"])
	assert.Regexp(t, "^none", said.effective["overlay"])
	assert.Subset(t, said.progress, []string{"repacking 217/1166", "loading 40/48"})
	assert.Equal(t, []string{"load"}, said.phases)
}

func TestRealStrandedMemory(t *testing.T) {
	_, said, _ := recording{stderr: sample(t, "warn-gtt-leaked.txt")}.play(t, "ppl")
	require.Len(t, said.notices, 1)
	assert.Contains(t, said.notices[0], "reboot")
}

func TestRealInspection(t *testing.T) {
	text := sample(t, "inspect-no-tensors.json")
	inspection, err := parseInspection(text)
	require.NoError(t, err)
	assert.Equal(t, &Inspection{
		ModelID: "h", Version: 1, FileBytes: 104, Families: []Family{}, Raw: []byte(strings.TrimSpace(text)),
	}, inspection)
	assert.Equal(t, &evidence.Model{Architecture: "h"}, inspection.Model())
}

func TestRealHealth(t *testing.T) {
	text := sample(t, "health.json")
	tokens, effective := readHealth(strings.NewReader(text))
	assert.Equal(t, 262144, tokens)
	assert.Subset(t, effective, evidence.Fields{
		"version": "0.17.2", "slots": "4", "kv_pool_positions": "524288", "indexer_budget": "2048",
		"checkpoint_format": "gguf", "prompt_cache": "2",
	})

	tokens, effective = readHealth(
		strings.NewReader(strings.Replace(text, `"capability_probe":"ok"`, `"capability_probe":"failed"`, 1)))
	assert.Zero(t, tokens)
	assert.NotContains(t, effective, "kv_pool_positions")
}

// The text forms are rounded, so census never asks for them. An image that gave one anyway must not yield a number.
func TestRealTextIsShownAndNotRead(t *testing.T) {
	for _, name := range []string{"ppl-ref-out.txt", "ppl-against-ref-worst5.txt", "niah-all-hit.txt"} {
		text := sample(t, name)
		stdout, said, err := recording{stdout: text}.play(t, "ppl")
		require.NoError(t, err)
		_, err = decodeObject("ppl", stdout, &pplObject{})
		problem := problemOf(t, err)
		assert.Equal(t, evidence.CauseBadOutput, problem.Cause)
		assert.True(t, strings.HasSuffix(strings.TrimSpace(text), problem.Excerpt) && problem.Excerpt != "")
		assert.Equal(t, text, said.attached["ppl.stdout"])
	}
}
