package harness

import (
	"context"

	"census/harness/systemd"
)

// preflight refuses before the long part.
func (c *census) preflight(ctx context.Context, _ estimate) error {
	return systemd.CheckUnits(ctx, c.Config.StopUnits)
}
