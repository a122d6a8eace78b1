package doctor

import (
	"context"
	"slices"

	"census/harness/config"
)

// native reports whether engines run on the host itself, so that nothing about containers matters.
func (e *examination) native() bool { return e.Config.Runtime == config.Host }

func (e *examination) checkPrograms(ctx context.Context) {
	names := []string{e.Config.Build()}
	for _, checkpoint := range e.Config.Checkpoints {
		if name := checkpoint.Build(); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		if image, err := e.Runtime.Identify(ctx, name, e.Parts); err != nil {
			e.failWith("programs", err)
		} else {
			e.pass("programs", "%s, whose build is %.19s", image.Files[0], image.Digest)
		}
	}
	if info, _ := e.info(); info.BlocksWrites {
		e.pass("writes", "the kernel keeps engines from writing outside their own folders")
	} else {
		e.warn("writes", "make the checkpoints read-only, or use Linux 5.13 or later with Landlock",
			"nothing keeps an engine from writing to your files; a checkpoint that changes ends its job in an error")
	}
	if e.Leftovers > 0 {
		e.warn("processes", "`census recover`, or leave it to the next run",
			"a killed census left %d process(es) behind", e.Leftovers)
	}
}
