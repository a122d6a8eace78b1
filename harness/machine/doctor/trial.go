package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"census/harness/evidence"
	"census/harness/runtime"
)

// trialScript prints the devices that the container may not use. It opens none, so a served model is not disturbed.
const trialScript = `for device; do [ -r "$device" ] && [ -w "$device" ] || echo "$device"; done`

// tryContainer starts the image as a stage would, which also finds what no other check foresees.
func (e *examination) tryContainer(ctx context.Context, image runtime.Image) {
	const check = "container"
	device := e.devices()[0]
	gpus, _ := e.Root.Select(e.Config.GPU, device)
	var denied strings.Builder
	container, err := e.Runtime.Start(ctx, runtime.Spec{
		Image: image.ID, GPU: e.Config.GPU, Device: device, Owner: e.TrialOwner, Stdout: &denied,
		Entrypoint: []string{"sh"}, Args: append([]string{"-c", trialScript, "sh"}, e.nodes(gpus)...),
	})
	var exit runtime.Exit
	if err == nil {
		exit, err = container.Wait(ctx)
		err = errors.Join(err, container.Remove())
	}
	problem, _ := errors.AsType[*evidence.Problem](err)
	refused := denied.Len() > 0 || problem != nil && problem.Cause == evidence.CausePermission
	switch {
	case problem != nil && problem.Cause == evidence.CauseUnsupported:
		e.pass(check, "podman sets one up; the image has no shell with which to try more")
	case refused && e.enforcing():
		e.fail(check, evidence.CausePermission, "see whether `sudo ausearch -m avc -ts recent` shows a denial; "+
			"for a device, `sudo setsebool -P container_use_devices on`",
			"a container is refused under SELinux: %s",
			cmp.Or(strings.Join(strings.Fields(denied.String()), ", "), fmt.Sprint(err)))
	case err != nil:
		e.failWith(check, err)
	case refused:
		e.fail(check, evidence.CausePermission, crunFix, "a container may not use %s",
			strings.Join(strings.Fields(denied.String()), ", "))
	case exit.Code != 0:
		e.fail(check, evidence.CauseOther, "see why with `"+container.Record().Command+"`",
			"a trial container ended with exit code %d", exit.Code)
	case len(gpus) > 0:
		e.pass(check, "starts, and is given the GPU")
	default:
		e.pass(check, "starts")
	}
}
