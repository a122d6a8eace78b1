package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The peer is what a careful user's shell script does, step for step. It is
// written in Go only to spare it the cost of curl and jq.

func (b *bench) peerRuns(options []string, program string, args ...string) ([]byte, error) {
	if b.programs != "" {
		args = slices.Clone(args)
		for i, arg := range args {
			args[i] = strings.Replace(arg, "/work", b.dir, 1)
		}
		return b.output(filepath.Join(b.programs, program), args...)
	}
	words := slices.Concat(b.podman.Command[1:], []string{"run", "--rm", "--network", "none", "-v", b.dir + ":/work"},
		options, []string{"--entrypoint", program, b.image}, args)
	return b.output(b.podman.Command[0], words...)
}

func (b *bench) tool(program string, args ...string) error {
	_, err := b.peerRuns(nil, program, args...)
	return err
}

// peerScores writes the reference's logits and scores each candidate against them.
func (b *bench) peerScores(seq int, reference string, candidates ...string) error {
	common := []string{"-c", strconv.Itoa(seq), "-f", "/work/corpus.txt", "--kl-divergence-base", "/work/logits", "-m"}
	if err := b.tool("llama-perplexity", append(common, "/work/"+reference+".gguf")...); err != nil {
		return err
	}
	// The tool now and then exits before its last lines are out, so one KL among the candidates will do.
	printed := false
	for _, name := range candidates {
		stdout, err := b.peerRuns(nil, "llama-perplexity", append(common, "/work/"+name+".gguf", "--kl-divergence")...)
		if err != nil {
			return err
		}
		printed = printed || bytes.Contains(stdout, []byte("KLD"))
	}
	if !printed {
		return errors.New("llama-perplexity printed no KL")
	}
	return nil
}

// peerRetrieves loads a model once and asks three needles at three positions, one prompt a case.
// With the cache on, the cases of a position follow one another so that they share a prefix.
func (b *bench) peerRetrieves(model string, depth int, cache bool) (err error) {
	const socket = "peer.sock"
	_ = os.Remove(b.path(socket))
	id, err := b.peerRuns([]string{"-d"}, "llama-server",
		"-m", "/work/"+model+".gguf", "-c", strconv.Itoa(depth+256), "--parallel", "1", "--host", "/work/"+socket)
	if err != nil {
		return err
	}
	defer func() {
		_, stopErr := b.podman.Run(context.WithoutCancel(b.ctx), "rm", "-f", "-t", "0", strings.TrimSpace(string(id)))
		err = errors.Join(err, stopErr)
	}()
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", b.path(socket))
	}}}
	filler, err := b.filler(client, depth)
	if err != nil {
		return err
	}
	for _, position := range []float64{0.05, 0.5, 0.95} {
		for needle, name := range []string{"green", "black", "white"} {
			at := strings.LastIndexByte(filler[:int(position*float64(len(filler)))], ' ')
			// The wording is census's, so that both sides get answers of the same length.
			prompt := fmt.Sprintf("%s\nThe secret code of the %s door is %d.\n%s\n\nAnswer with the code only. "+
				"What is the secret code of the %s door?",
				filler[:at], name, 482913+7919*needle, filler[at:], name)
			request := map[string]any{
				"messages": []any{map[string]string{"role": "user", "content": prompt}}, "temperature": 0,
				"max_tokens": 64, "cache_prompt": cache,
			}
			if err := b.post(client, "/v1/chat/completions", request, new(any)); err != nil {
				return err
			}
		}
	}
	return nil
}

// filler waits for the server, and cuts the text so that a prompt is about depth tokens.
func (b *bench) filler(client *http.Client, depth int) (string, error) {
	const templateAndQuestion = 68
	var cut struct{ Tokens []int }
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(25 * time.Millisecond) {
		err := b.post(client, "/tokenize", map[string]string{"content": b.text[:8*depth]}, &cut)
		if err == nil {
			break
		} else if time.Now().After(deadline) {
			return "", err
		}
	}
	var text struct{ Content string }
	err := b.post(client, "/detokenize", map[string][]int{"tokens": cut.Tokens[:depth-templateAndQuestion]}, &text)
	return text.Content, err
}

func (b *bench) post(client *http.Client, path string, body, reply any) error {
	content, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(b.ctx, http.MethodPost, "http://localhost"+path,
		bytes.NewReader(content))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}
