package harness

import (
	"context"
	"errors"
	"slices"
	"strings"

	"census/harness/evidence"
)

// NeededDumps lists the dumps that the plan's tasks could still be answered from. Whatever
// cannot be told on this host, such as another node's GPU or a file not hashed yet, counts as a match.
func (p *Plan) NeededDumps(ctx context.Context) (map[evidence.Digest]bool, error) {
	c := p.survey(ctx)
	defer c.close()
	results, damaged := c.results().AllResults()
	if len(damaged) > 0 {
		return nil, errors.Join(damaged...)
	}
	newest := map[evidence.Key]evidence.Digest{}
	for _, s := range c.steps {
		if s.DumpBytes == nil {
			continue
		}
		wanted := c.identify(s.Task, c.devices[0], nil)
		for _, result := range results {
			if dumpOf(result) != "" && result.Stage == s.Stage && couldBe(wanted, result) {
				newest[result.Key] = dumpOf(result)
			}
		}
	}
	needed := map[evidence.Digest]bool{}
	for _, dump := range newest {
		needed[dump] = true
	}
	return needed, nil
}

func couldBe(wanted, stored *evidence.Result) bool {
	changes := append(stored.Protocol.Changes(wanted.Protocol), stored.Subject.Fields().Changes(wanted.Subject.Fields())...)
	return !slices.ContainsFunc(changes, func(change evidence.Change) bool {
		return change.Field != evidence.FieldGPUModel && (change.To != "" || strings.HasPrefix(change.Field, evidence.KnobPrefix))
	})
}
