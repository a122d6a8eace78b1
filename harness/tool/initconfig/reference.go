package initconfig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/source"
)

// chooseReference takes a file that is named first, or else the most precise of the commonest kind.
// It refuses a tie, since nothing in a file says which of a base model and its fine-tune the user trusts.
func chooseReference(models []*found, targets []string) (*found, error) {
	if models[0].named {
		return models[0], models[0].fault
	}
	sound := slices.DeleteFunc(slices.Clone(models), func(m *found) bool { return m.fault != nil })
	if len(sound) == 0 {
		return nil, errors.Join(errors.New("no checkpoint there can be the reference"), models[0].fault)
	}
	members := map[string]int{}
	for _, m := range sound {
		members[m.kind]++
	}
	// Where there is a BF16 file, the F16 one was made from it.
	original := func(m *found) int { return strings.Count(source.Tag(m.Path), "BF16") }
	best := slices.MaxFunc(sound, func(a, b *found) int {
		return cmp.Or(cmp.Compare(members[a.kind], members[b.kind]), cmp.Compare(a.precision, b.precision),
			cmp.Compare(original(a), original(b)))
	})
	// A fine-tune may add a few tokens, which moves its bits per weight a little.
	const asPrecise = 0.995
	tied := []string{best.title()}
	for _, m := range sound {
		if members[m.kind] == members[best.kind] && m.precision >= asPrecise*best.precision && !sameWeights(m, best) {
			tied = append(tied, m.title())
		}
	}
	if len(tied) > 1 {
		return nil, fmt.Errorf("it is a tie for the reference: %s are equally precise. "+
			"Which do you trust? Name it first, as in: %s",
			strings.Join(tied, " and "), display.Shell(append([]string{best.Path}, targets...)...))
	}
	return best, nil
}

var halfTag = regexp.MustCompile(`(?i)b?fp?16`)

// sameWeights is true of two links to one file, and of files whose names differ only in BF16 and F16.
func sameWeights(a, b *found) bool {
	infoA, _ := os.Stat(a.Path) // a file on the Hub has none, and is then the same as no other
	infoB, _ := os.Stat(b.Path)
	if a == b || os.SameFile(infoA, infoB) {
		return true
	}
	untagged := func(m *found) string { return halfTag.ReplaceAllString(source.Stem(m.Path), "") }
	return source.Tag(a.Path) != source.Tag(b.Path) && untagged(a) == untagged(b)
}
