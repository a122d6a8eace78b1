package run

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"census/harness/config"
	"census/harness/evidence"
)

func TestDecide(t *testing.T) {
	now, lost := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), errors.New("the dump is lost")
	aged := func(age time.Duration) *stored { return &stored{result: &evidence.Result{Started: now.Add(-age)}} }
	for name, c := range map[string]struct {
		change func(*situation)
		want   action
		reason string
	}{
		"nothing changed": {func(*situation) {}, reuse, ""},
		"input under way": {func(s *situation) { s.awaited = "after ref" }, wait, "after ref"},
		"no image":        {func(s *situation) { s.obstacle = errors.New("no image") }, refuse, "no image"},
		"no input": {func(s *situation) {
			s.missingInput = evidence.Problemf("", "needs ref")
		}, skip, "needs ref"},
		"fresh":           {func(s *situation) { s.fresh = true }, measure, "--fresh"},
		"unknown files":   {func(s *situation) { s.filesKnown = false }, measure, "cannot be known"},
		"too old":         {func(s *situation) { s.stored[0] = aged(time.Hour) }, measure, "older than reuse_for"},
		"any age will do": {func(s *situation) { s.stored[0], s.anyAge = aged(time.Hour), true }, reuse, ""},
		"wrong clock":     {func(s *situation) { s.stored[0] = aged(-100 * time.Hour) }, measure, "wrong clock"},
		"new kernel": {func(s *situation) {
			s.stored[0].hostChanges = []evidence.Change{{Field: "kernel"}}
		}, measure, "kernel"},
		"outdated": {func(s *situation) {
			s.stored[0].outdated, s.anyAge = errors.New("outdated"), true
		}, measure, "outdated"},
		"on a second GPU":  {func(s *situation) { s.stored = []*stored{{unusable: errNoResult}, aged(0)} }, reuse, ""},
		"deleted, and old": {func(s *situation) { s.deleted, s.stored[0] = "a.gguf", aged(time.Hour) }, reuse, ""},
		"deleted, and lost": {func(s *situation) {
			s.deleted, s.stored[0].unusable = "a.gguf", lost
		}, skip, "a.gguf is gone"},
	} {
		s := situation{
			filesKnown: true, maxAge: config.Duration(time.Hour), now: now, stored: []*stored{aged(time.Minute)},
		}
		c.change(&s)
		d := decide(s)
		assert.Equal(t, c.want, d.action, name)
		if c.want == reuse {
			assert.Same(t, s.stored[len(s.stored)-1], d.stored, name)
		} else {
			assert.ErrorContains(t, d.reason, c.reason, name)
		}
	}
}
