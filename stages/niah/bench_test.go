package niah

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/demo/smol/smoltest"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/engine/openai"
	"census/stages/internal/haystack"
	"census/stages/internal/servertest"
)

// BenchmarkNineCases times nine cases at depth 4,096 on a loaded llama-server with the demo model:
// census's battery, and a script's one prompt a case, with the server's prompt cache off and on.
func BenchmarkNineCases(b *testing.B) {
	const depth = 4096
	start := func(b *testing.B, args ...string) string {
		return servertest.Llama(b, smoltest.Model(b), append(args, "--ctx-size", "8192", "--cache-ram", "0")...)
	}
	b.Run("census", func(b *testing.B) {
		server := &servertest.Server{URL: start(b)}
		for b.Loop() {
			require.NoError(b, server.Measure(b, Stage, fmt.Sprintf("stages: {niah: {depths: [%d], max_tokens: %d}}", depth, haystack.ShortAnswer)).Err)
		}
	})
	for _, cache := range []string{"--no-cache-prompt", "--cache-prompt"} {
		b.Run("script"+cache, func(b *testing.B) {
			_, cfg := servertest.Plan(b, Stage, start(b, cache), "")
			session := &engine.Session{Checkpoint: cfg.Checkpoints[0], Recorder: servertest.Discard()}
			client, err := chat.Open(b.Context(), session, openai.New(cfg), engine.ServeRequest{})
			require.NoError(b, err)
			// The script keeps one filler and goes from the last position to the first, which suits a cache best.
			var prompts []string
			for _, position := range []float64{0.95, 0.5, 0.05} {
				for code := range 3 {
					h := haystack.New(haystack.Prose(depth), 1, position)
					h.Needles[0].Code = fmt.Sprint(481_516 + 111_111*code)
					require.NoError(b, h.Fit(b.Context(), client.Count, h.Needles[0], depth))
					prompts = append(prompts, h.Prompt(h.Needles[0]))
				}
			}
			for b.Loop() {
				for _, prompt := range prompts {
					_, err := client.Ask(b.Context(), prompt, haystack.ShortAnswer)
					require.NoError(b, err)
				}
			}
		})
	}
}
