package sources

import (
	"path"
	"regexp"
	"strings"

	"census/harness/config"
	"census/harness/hub"
)

var companionPattern = regexp.MustCompile(`(?:\.(overlay)[^/]*|(?:^|[-_.])(ngram|mtp|vision)|-(drafter)(?:-[^/]*)?)\.hgn$`)

// companionKind is empty for a checkpoint.
func companionKind(name string) string {
	parts := companionPattern.FindStringSubmatch(name)
	if parts == nil {
		return ""
	}
	return strings.Join(parts[1:], "")
}

func isHalogenCompanion(name string) bool { return companionKind(name) != "" }

// halogenSidecars lists the files that halogen picks up from beside the weights, and those that a knob names there.
func halogenSidecars(snapshot *hub.Snapshot, weights string, checkpoint config.Checkpoint, knobs config.Knobs) []hub.File {
	folder, base := path.Split(weights)
	wanted := map[string]bool{strings.TrimSuffix(base, ".hgn") + ".overlay.hgn": true}
	for _, value := range knobs {
		if name, beside := strings.CutPrefix(value, "/models/"); beside {
			wanted[name] = true
		}
	}
	kinds := map[string]bool{
		"ngram":   FormatOf(weights) == HGN && checkpoint.NgramTable == "",
		"mtp":     FormatOf(weights) == GGUF,
		"drafter": true,
	}
	var sidecars []hub.File
	for _, file := range filesIn(snapshot, strings.TrimSuffix(folder, "/")) {
		name := strings.TrimPrefix(file.Path, folder)
		if dir := path.Dir(name); wanted[name] || dir == "." && kinds[companionKind(name)] || dir == "tokenizer" && checkpoint.Tokenizer == "" {
			sidecars = append(sidecars, file)
		}
	}
	return sidecars
}
