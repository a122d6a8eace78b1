package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"census/harness/retry"
)

func findToken(home string) (string, error) {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return "", nil
	}
	token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
	if token == "" {
		stored, err := os.ReadFile(pathSetting(filepath.Join(home, "token"), "HF_TOKEN_PATH"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("read the Hub's token: %w; set HF_TOKEN, "+
				"or HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to go without", err)
		}
		token = string(stored)
	}
	return strings.Trim(token, "\ufeff \t\r\n"), nil
}

// bearer decides on the token for each hop. net/http would keep it for a subdomain or another port.
type bearer struct{ origin, token string }

// refusedTokens holds each bearer that the user has been told about.
// It outlives the clients, of which a run makes many.
var refusedTokens sync.Map

// RoundTrip goes without a token that the Hub refuses, since an expired login gets 401 even on a public repository.
func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	anonymous := request.Clone(request.Context())
	anonymous.Header.Del("Referer") // after a redirect it holds the last URL's query, which may be a key
	if b.token == "" || origin(request.URL) != b.origin {
		return http.DefaultTransport.RoundTrip(anonymous)
	}
	signed := anonymous.Clone(request.Context())
	signed.Header.Set("Authorization", "Bearer "+b.token)
	refusal, err := http.DefaultTransport.RoundTrip(signed)
	if err != nil || refusal.StatusCode != http.StatusUnauthorized {
		return refusal, err
	}
	response, err := http.DefaultTransport.RoundTrip(anonymous)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close()
		return refusal, nil // the repository needs a token, so the fault of this one is what matters
	}
	_ = refusal.Body.Close()
	if _, told := refusedTokens.LoadOrStore(b, true); !told {
		retry.Noticef(request.Context(), "%s; going on without it. To renew it, %s", tokenRefused, renewToken)
	}
	return response, err
}

const (
	tokenRefused = "the Hub does not accept the token, which may have expired"
	renewToken   = "set HF_TOKEN or run `hf auth login`"
)

// blamesToken reports whether the message of a 401 is about the token, and not about the repository.
func blamesToken(message string) bool {
	return message == "Invalid credentials in Authorization header" || strings.Contains(message, "expired")
}
