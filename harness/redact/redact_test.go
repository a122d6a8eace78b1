package redact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIsSecret(t *testing.T) {
	for name := range strings.FieldsSeq(
		"OPENAI_KEY api-key HF_TOKEN HF_TOKEN_2 DB_PASS AWS_ACCESS_KEY_ID CLIENT_SECRET_PROD --api-key PROXY_AUTH") {
		assert.True(t, IsSecret(name), name)
	}
	for name := range strings.FieldsSeq(
		"MAX_TOKENS TOKENIZER EOS_TOKEN VIDEO_TOKEN_ID KEY_LENGTH cache-type-k MULTI_PASS CACHE_KEY MONKEY PATH") {
		assert.False(t, IsSecret(name), name)
	}
}

func TestRedactValue(t *testing.T) {
	for _, test := range [][3]string{
		{"HTTPS_PROXY", "http://me:p@ss@proxy:3128/", "http://[redacted]@proxy:3128/"},
		{"all_proxy", "me:pass@proxy:1080", "[redacted]@proxy:1080"},
		{
			"EXTRA", "--url https://t0ken@host/x?api_key=k&page=2",
			"--url https://[redacted]@host/x?api_key=[redacted]&page=2",
		},
		{"HTTPS_PROXY", "http://me:hun/ter2@proxy:3128", "http://[redacted]@proxy:3128"},
		{"HF_TOKEN_READ", "hf_abcdefgh", Mask},
		{"AUTHTOKEN", "abcdefgh12", Mask},
		{"TOKEN_BUDGET", "100000000", "100000000"},
		{"MIRROR", "http://host:8080/repo@v2", "http://host:8080/repo@v2"},
		{"MODEL", "hf://owner/repo@v2", "hf://owner/repo@v2"},
		{"IMAGE", "llama:full@sha256:0c61", "llama:full@sha256:0c61"},
	} {
		assert.Equal(t, test[2], Value(test[0], test[1]))
	}
}

func TestWithoutHome(t *testing.T) {
	assert.Equal(t, `read "~/m.gguf", ~ and -v ~/x:/y`,
		Home(`read "/home/alice/m.gguf", /Users/bob and -v /var/home/c/x:/y`))
	assert.Equal(t, "file://~/x", Home("file:///home/alice/x"))
	assert.Equal(t, "/models/home/alice https://host/home/page", Home("/models/home/alice https://host/home/page"))
}

func FuzzArgs(f *testing.F) {
	f.Add("sh -c 'a=b  c'", "--x=1 2")
	f.Fuzz(func(t *testing.T, before, after string) {
		assert.NotEqual(t, "hush", Args([]string{before, "--api-key", "hush", after})[2])
	})
}
