package podman

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/containers/podman/v5/pkg/auth"
	"go.podman.io/image/v5/types"

	"census/harness/evidence"
	"census/harness/runtime"
)

type noImageError struct{ *evidence.Problem }

func (e noImageError) Unwrap() []error { return []error{e.Problem, runtime.ErrNoImage} }

// Identify looks up an image on this host.
func (c *Client) Identify(ctx context.Context, name string, _ runtime.Parts) (runtime.Image, error) {
	var reply struct {
		ID, Digest string
		Config     struct {
			Env    []string
			Labels map[string]string
		}
	}
	err := c.call(ctx, request{method: http.MethodGet, path: "/images/%s/json", name: name}, &reply)
	if notFound(err) {
		return runtime.Image{}, noImageError{evidence.Problemf(evidence.CauseMissingImage,
			"the image %s is not on this host", name).
			Then("fetch it with `podman pull %s`", name)}
	} else if err != nil {
		return runtime.Image{}, failure(ctx, "look up the image "+name, err)
	}
	// An image has a digest for each manifest that led to it, and the user knows it by the one they pinned.
	_, pinned, _ := strings.Cut(name, "@")
	return runtime.Image{
		ID: reply.ID, Digest: cmp.Or(pinned, reply.Digest), Env: variables(reply.Config.Env),
		Labels: reply.Config.Labels,
	}, nil
}

func variables(list []string) map[string]string {
	env := make(map[string]string, len(list))
	for _, variable := range list {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

// Pull fetches an image with the user's registry settings and logins. progress, which may be
// nil, gets bytes; the total grows as layers begin, and is 0 where podman does not tell it.
func (c *Client) Pull(ctx context.Context, name string, progress func(done, total int64)) error {
	api, err := c.live(ctx)
	if err != nil {
		return err
	}
	header, err := logins()
	if err != nil {
		return evidence.Problemf(evidence.CauseMissingImage, "read the registry logins: %v", err).
			Then("mend that file, or run `podman login` again")
	}
	// Only compatMode reports bytes.
	body, err := api.open(ctx, request{
		method: http.MethodPost, path: "/images/pull", header: header, query: url.Values{
			"reference": {name}, "compatMode": {"true"},
		},
	})
	if err == nil {
		err = followPull(body, progress)
		_ = body.Close()
	}
	if err == nil {
		return nil
	}
	if _, refused := errors.AsType[*apiError](err); !refused || explain("", err).Cause == evidence.CauseDiskFull {
		return failure(ctx, "pull "+name, err)
	}
	return evidence.Problemf(evidence.CauseMissingImage, "pull %s: %v", name, err).
		Then("check the name, with its registry, and the network; a private image needs `podman login` first")
}

// logins sends what the service cannot find by itself: only podman's command line reads
// REGISTRY_AUTH_FILE, and the service at CONTAINER_HOST may be another user's.
func logins() (http.Header, error) {
	file := os.Getenv("REGISTRY_AUTH_FILE")
	if file == "" && OwnService() {
		return http.Header{}, nil
	}
	return auth.MakeXRegistryAuthHeader(&types.SystemContext{AuthFilePath: file}, "", "")
}

func followPull(body io.Reader, progress func(done, total int64)) error {
	type bytes struct{ Current, Total int64 }
	layers := map[string]bytes{}
	for events := json.NewDecoder(body); ; {
		var event struct {
			ID, Status, Error string
			ProgressDetail    bytes
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch {
		case event.Error != "":
			return &apiError{Message: event.Error}
		case event.ProgressDetail.Total > 0:
			layers[event.ID] = event.ProgressDetail
		case event.Status == "Download complete":
			layers[event.ID] = bytes{layers[event.ID].Total, layers[event.ID].Total}
		}
		var sum bytes
		for _, layer := range layers {
			sum = bytes{sum.Current + layer.Current, sum.Total + layer.Total}
		}
		if progress != nil {
			progress(sum.Current, sum.Total)
		}
	}
}
