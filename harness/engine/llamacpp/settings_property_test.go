package llamacpp_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/model/gguf"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// addable are keys that a toy lacks, with a value to start from. ARCH stands for the architecture.
var addable = keys{
	"ARCH.attention.causal": true, "ARCH.attention.key_length": uint32(32), "ARCH.attention.scale": float32(0),
	"ARCH.attention.sliding_window": uint32(8), "ARCH.rope.scaling.type": "linear",
	"ARCH.rope.scaling.factor": float32(1),
	"ARCH.rope.scale_linear":   float32(1), "ARCH.rope.scaling.attn_factor": float32(1),
	"ARCH.rope.scaling.finetuned":               false,
	"ARCH.rope.scaling.original_context_length": uint32(8192), "ARCH.final_logit_softcapping": float32(0),
	"ARCH.logit_scale": float32(0), "ARCH.expert_weights_scale": float32(0), "ARCH.ssm.dt_b_c_rms": false,
	"tokenizer.ggml.add_eos_token": false, "tokenizer.ggml.add_space_prefix": false,
	"tokenizer.ggml.eot_token_id": uint32(255),
	"tokenizer.ggml.eom_token_id": uint32(254), "tokenizer.ggml.padding_token_id": uint32(0),
	"tokenizer.ggml.unknown_token_id": uint32(0),
	"tokenizer.ggml.fim_pad_token_id": uint32(255), "general.license": "mit", "general.sampling.temp": float32(1),
	"acme.note": "x",
}

// randomChange sets, alters or removes one key.
func randomChange(random *rand.Rand, header gguf.Metadata) (key string, value any) {
	all := keys{}
	for key, value := range addable {
		all[strings.Replace(key, "ARCH", header.Architecture(), 1)] = value
	}
	for key, value := range header {
		all[key] = value.Any()
	}
	key = slices.Sorted(maps.Keys(all))[random.IntN(len(all))]
	if random.IntN(3) == 0 { // removed if it is there, and otherwise written out
		return key, map[bool]any{false: all[key]}[header[key].Exists()]
	}
	switch old := all[key].(type) {
	case bool:
		return key, !old
	case uint32:
		return key, []uint32{old + 1, old / 2, uint32(random.IntN(256))}[random.IntN(3)]
	case float32:
		return key, old*2 + 0.5
	case string:
		return key, []string{old + " ", "{# note #}" + old, "none", "yarn"}[random.IntN(4)]
	}
	types := make([]int32, 256)
	for i, kind := range header["tokenizer.ggml.token_type"].Any().([]any) {
		types[i] = kind.(int32)
	}
	types[250+random.IntN(6)] = int32(1 + random.IntN(5))
	return "tokenizer.ggml.token_type", types
}

// behaviour is what the real llama-server does with a model, on other prompts than census compares by.
func behaviour(t *testing.T, model string) (seen []string) {
	socket := filepath.Join(testhost.New(t).Dir, "llama.sock")
	server := exec.CommandContext(t.Context(),
		filepath.Join(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), "llama-server"),
		"--model", model, "--host", socket, "--ctx-size", "256", "--parallel", "1", "--threads", "1",
		"--jinja", "--no-warmup")
	require.NoError(t, server.Start())
	ended := make(chan struct{})
	go func() { _ = server.Wait(); close(ended) }()
	defer func() { _ = server.Process.Kill(); <-ended }()

	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		Dial: func(_, _ string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	post := func(path string, body keys) (reply keys) {
		content, _ := json.Marshal(body)
		response, err := client.Post("http://llama"+path, "application/json", bytes.NewReader(content))
		if err == nil && response.StatusCode == http.StatusOK {
			require.NoError(t, json.NewDecoder(response.Body).Decode(&reply))
		}
		if err == nil {
			_ = response.Body.Close()
		}
		return reply
	}
	for post("/tokenize", keys{"content": "up?"}) == nil {
		select {
		case <-ended:
			return []string{"does not load"}
		case <-time.After(10 * time.Millisecond):
		}
	}
	user := keys{"role": "user", "content": "Which is the longest river of all the rivers there are?"}
	for _, messages := range [][]keys{{user}, {{"role": "system", "content": "Answer in French."}, user}} {
		prompt := post("/apply-template", keys{"messages": messages})["prompt"]
		reply := post("/completion",
			keys{"prompt": prompt, "n_predict": 2, "n_probs": 5, "temperature": 0, "cache_prompt": false})
		require.NotEmpty(t, reply["completion_probabilities"])
		var logProbabilities []any
		for _, position := range reply["completion_probabilities"].([]any) {
			for _, choice := range position.(keys)["top_logprobs"].([]any) {
				logProbabilities = append(logProbabilities, choice.(keys)["id"], choice.(keys)["logprob"])
			}
		}
		seen = append(seen,
			fmt.Sprint(post("/tokenize", keys{"content": prompt, "add_special": true}), logProbabilities))
	}
	for token := range 256 {
		if token < 0x80 || token >= toy.RareToken { // the others are not text by themselves
			reply := post("/completion", keys{
				"prompt": "ab", "n_predict": 1, "temperature": 0, "cache_prompt": false,
				"logit_bias": [][]int{{token, 1000}},
			})
			seen = append(seen, fmt.Sprintf("%d %v", token, reply["stop_type"]))
		}
	}
	return seen
}

func TestAHeaderChangeIsAFaultOrLeavesLlamaServerAsItWas(t *testing.T) {
	const changes = 14
	for seed, options := range []toy.Options{{}, {Experts: 4}, {Recurrent: true}} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newRig(t, toolbox.NewestLlama)
			random, base := rand.New(rand.NewPCG(uint64(seed), 1)), toy.NewRandom(toy.Shape{}, options)
			r.add("base", base)
			changed := map[string]keys{}
			for i := range changes {
				options.Settings = keys{}
				for range 1 + random.IntN(2) {
					key, value := randomChange(random, base.Metadata())
					options.Settings[key] = value
				}
				name := fmt.Sprint("change", i)
				changed[name] = options.Settings
				r.add(name, toy.NewRandom(toy.Shape{}, options))
			}

			before, passed := behaviour(t, r.Path("base.gguf")), 0
			require.Contains(t, before, "255 eos")
			for name, reported := range r.reported() {
				if strings.Trim(strings.ReplaceAll(reported, "notice", ""), " ") == "" {
					passed++
					assert.Equal(t, before, behaviour(t, r.Path(name+".gguf")), "%v", changed[name])
				}
			}
			assert.True(t, 0 < passed && passed < changes,
				"%d changes passed, so one half of the property went untested", passed)
		})
	}
}
