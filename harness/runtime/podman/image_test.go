package podman_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/runtime"
)

func digestOf(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

// registry serves one private image, engine:v1, by the OCI distribution protocol.
type registry struct {
	address, digest string
	layerBytes      int64
}

func newRegistry(t *testing.T, h *testhost.Host, pause time.Duration) registry {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "weights", Size: 1 << 20, Mode: 0o644}))
	_, err := archive.Write(make([]byte, 1<<20))
	require.NoError(t, err)
	require.NoError(t, archive.Close())
	settings := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","rootfs":{"type":"layers","diff_ids":[%q]},
		"config":{"Entrypoint":["/engine"],"Env":["A=b=c"],"Labels":{"maker":"test"}}}`,
		goruntime.GOARCH, digestOf(layer.Bytes()))
	const oci = "application/vnd.oci.image."
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":"%[1]smanifest.v1+json",
		"config":{"mediaType":"%[1]sconfig.v1+json","digest":%[2]q,"size":%[3]d},"layers":[{"mediaType":"%[1]slayer.v1.tar","digest":%[4]q,"size":%[5]d}]}`,
		oci, digestOf(settings), len(settings), digestOf(layer.Bytes()), layer.Len())
	content := map[string][]byte{
		"v2": {}, "v1": manifest, digestOf(manifest): manifest, digestOf(settings): settings,
		digestOf(layer.Bytes()): layer.Bytes(),
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, found := content[path.Base(r.URL.Path)]
		if user, password, _ := r.BasicAuth(); user+":"+password != "me:secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"authentication required"}]}`,
				http.StatusUnauthorized)
			return
		} else if !found {
			http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", oci+"manifest.v1+json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body[:len(body)/2])
		if len(body) == layer.Len() {
			w.(http.Flusher).Flush()
			time.Sleep(pause)
		}
		_, _ = w.Write(body[len(body)/2:])
	}))
	t.Cleanup(server.Close)
	address := strings.TrimPrefix(server.URL, "http://")
	plainHTTP := fmt.Appendf(nil, "[[registry]]\nlocation = %q\ninsecure = true\n", address)
	require.NoError(t,
		os.WriteFile(path.Join(h.Getenv("XDG_CONFIG_HOME"), "containers", "registries.conf"), plainHTTP, 0o644))
	return registry{address, digestOf(manifest), int64(layer.Len())}
}

func (r registry) authFile() string {
	return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, r.address, base64.StdEncoding.EncodeToString([]byte("me:secret")))
}

func TestPullUsesTheLoginAndReportsProgress(t *testing.T) {
	h := testhost.Podman(t)
	remote := newRegistry(t, h, 2*time.Second) // podman reports once a second
	client, name := connect(t, h), remote.address+"/engine:v1"
	_, err := client.Identify(t.Context(), name, nil)
	require.ErrorIs(t, err, runtime.ErrNoImage)
	assert.Equal(t, evidence.CauseMissingImage, problemOf(t, err).Cause)

	refusal := problemOf(t, client.Pull(t.Context(), name, nil))
	assert.Equal(t, evidence.CauseMissingImage, refusal.Cause)
	assert.Contains(t, refusal.Message, "unauthorized")
	h.Podman("login", "--username=me", "--password=secret", remote.address)
	assert.Contains(t, problemOf(t, client.Pull(t.Context(), remote.address+"/engine:absent", nil)).Message,
		"manifest unknown")

	var reports [][2]int64
	require.NoError(t,
		client.Pull(t.Context(), name, func(done, total int64) { reports = append(reports, [2]int64{done, total}) }))
	if !testhost.OnDebiansPodman() { // which reports no bytes
		assert.True(t, slices.ContainsFunc(reports, func(r [2]int64) bool {
			return 0 < r[0] && r[0] < r[1]
		}), "one part-way in %v", reports)
		assert.Equal(t, [2]int64{remote.layerBytes, remote.layerBytes}, reports[len(reports)-1])
	}

	for _, known := range []string{name, remote.address + "/engine@" + remote.digest} {
		image, err := client.Identify(t.Context(), known, nil)
		require.NoError(t, err)
		assert.Equal(t, runtime.Image{
			ID: h.Podman("inspect", "--format={{.Id}}", name), Digest: remote.digest,
			Env: map[string]string{"A": "b=c"}, Labels: map[string]string{"maker": "test"},
		}, image)
	}
}

func TestPullFindsLoginsWherePodmanPullDoes(t *testing.T) {
	for _, variable := range []string{"REGISTRY_AUTH_FILE", "DOCKER_CONFIG"} {
		t.Run(variable, func(t *testing.T) {
			h := testhost.Podman(t)
			remote := newRegistry(t, h, 0)
			file := h.Write("logins/config.json", remote.authFile())
			h.Env = append(h.Env,
				variable+"="+map[string]string{"REGISTRY_AUTH_FILE": file, "DOCKER_CONFIG": path.Dir(file)}[variable])
			assert.NoError(t, connect(t, h).Pull(t.Context(), remote.address+"/engine@"+remote.digest, nil))
		})
	}
}
