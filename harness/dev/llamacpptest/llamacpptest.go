// Package llamacpptest runs the real llama-perplexity, for tests that hold census or a model to it.
package llamacpptest

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/tool/demo/toolbox"
)

// Perplexity runs a build's llama-perplexity in dir, on one thread, as Tool.Run does.
func Perplexity(t testing.TB, build int, dir string, args []string, labels ...string) []float64 {
	t.Helper()
	tool := Tool{filepath.Join(testhost.Tool(t, toolbox.Llama(build)), "llama-perplexity"), dir}
	figures, _, err := tool.Run(t.Context(), append([]string{"--threads", "1"}, args...), labels...)
	require.NoError(t, err)
	return figures
}

// Tool is a llama-perplexity and its working folder.
type Tool struct{ Program, Dir string }

// Run returns the figure that follows each label, such as "[1]" or "Mean    KLD", and how long the pass took.
// Under load the tool may exit before its last lines are out, and is then run again.
func (t Tool) Run(ctx context.Context, args []string, labels ...string) ([]float64, time.Duration, error) {
	const attempts = 30
	for attempt := 1; ; attempt++ {
		// The streams are kept apart, since one breaks into the other's lines.
		var log bytes.Buffer
		cmd := exec.CommandContext(ctx, t.Program, args...)
		cmd.Dir, cmd.Stderr = t.Dir, &log
		started := time.Now()
		stdout, err := cmd.Output()
		took, output := time.Since(started), string(stdout)+log.String()
		if err != nil {
			return nil, 0, fmt.Errorf("llama-perplexity: %w\n%s", err, output)
		}
		if figures := figuresIn(output, labels); len(figures) == len(labels) {
			return figures, took, nil
		}
		if attempt == attempts {
			return nil, 0, fmt.Errorf("not all of %q are in:\n%s", labels, output)
		}
	}
}

func figuresIn(output string, labels []string) (figures []float64) {
	for _, label := range labels {
		match := regexp.MustCompile(regexp.QuoteMeta(label) + ` *[:=]? *(-?(?:[\d.]+|nan))[ ,]`).
			FindStringSubmatch(output)
		if match == nil {
			continue
		}
		if figure, err := strconv.ParseFloat(strings.Replace(match[1], "-nan", "nan", 1), 64); err == nil {
			figures = append(figures, figure)
		}
	}
	return figures
}
