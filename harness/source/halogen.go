package source

import (
	"path"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/model/hgn"
	"census/harness/source/hub"
)

// halogenSidecars lists the files that halogen picks up from beside the weights, and those that a knob names there.
func halogenSidecars(
	snapshot *hub.Snapshot, weights string, checkpoint config.Checkpoint, knobs config.Knobs,
) []hub.File {
	folder, base := path.Split(weights)
	wanted := slices.DeleteFunc(hgn.Sidecars(base), func(name string) bool {
		return checkpoint.NgramTable != "" && name == hgn.TableName
	})
	if hgn.WantsVision(knobs) {
		wanted = append(wanted, hgn.VisionNameFor("", base))
	}
	for _, value := range knobs {
		if name, beside := strings.CutPrefix(value, "/models/"); beside {
			wanted = append(wanted, name)
		}
	}
	return slices.DeleteFunc(filesIn(snapshot, strings.TrimSuffix(folder, "/")), func(file hub.File) bool {
		name := strings.TrimPrefix(file.Path, folder)
		return !slices.Contains(wanted, name) && (path.Dir(name) != "tokenizer" || checkpoint.Tokenizer != "")
	})
}
