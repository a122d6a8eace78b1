package podman

import (
	"context"
	"net/http"
	"net/url"

	"census/harness/runtime"
)

// ownerLabel is on every container that census starts, and no other is ever touched.
const ownerLabel = "census.owner"

// Owned finds the containers of any census, running or not.
func (c *Client) Owned(ctx context.Context) ([]runtime.Owned, error) {
	var containers []struct {
		ID     string
		Labels map[string]string
	}
	query := url.Values{"all": {"true"}, "filters": {`{"label":["` + ownerLabel + `"]}`}}
	if err := c.call(ctx, request{method: http.MethodGet, path: "/containers/json", query: query},
		&containers); err != nil {
		return nil, failure(ctx, "list containers", err)
	}
	var owned []runtime.Owned
	for _, container := range containers {
		owned = append(owned,
			runtime.Owned{ID: container.ID, Owner: container.Labels[ownerLabel], Kind: "container(s)"})
	}
	return owned, nil
}

// Remove gives a container its stop timeout to end, and removes it. One that is already gone is no error.
func (c *Client) Remove(ctx context.Context, id string) error {
	remove := request{
		method: http.MethodDelete, path: "/containers/%s", name: id,
		query: url.Values{"force": {"true"}, "v": {"true"}, "volumes": {"true"}},
	}
	err := c.call(ctx, remove, nil)
	if err != nil && !notFound(err) && ctx.Err() == nil {
		err = c.call(ctx, remove, nil) // the service may have died under the first try
	}
	if err != nil && !notFound(err) {
		return failure(ctx, "remove the container "+id, err)
	}
	return nil
}
