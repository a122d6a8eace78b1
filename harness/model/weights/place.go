package weights

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// NoLayer is the layer of a tensor that belongs to none, such as the embedding.
const NoLayer = -1

// Place is what a tensor's name says of its job in the model.
type Place struct {
	// Role is the name without the layer, such as ffn_down or self_attn.q_proj. All experts share one.
	Role  string
	Layer int
}

var (
	layerPart  = regexp.MustCompile(`^(.*?)(?:blk|layers?|h|blocks?)\.(\d{1,6})\.`)
	expertPart = regexp.MustCompile(`\.\d+\.`)
)

// PlaceOf reads the names of GGUF files and of Transformers models.
func PlaceOf(name string) Place {
	place := Place{Role: name, Layer: NoLayer}
	if match := layerPart.FindStringSubmatch(name); match != nil {
		place.Layer, _ = strconv.Atoi(match[2])
		place.Role = match[1] + expertPart.ReplaceAllString(name[len(match[0]):], ".")
	}
	place.Role = strings.TrimSuffix(strings.TrimPrefix(place.Role, "model."), ".weight")
	return place
}

// Ranges spells a set of layers, as in "0-3, 7".
func Ranges(layers []int) string {
	layers = slices.Compact(slices.Sorted(slices.Values(layers)))
	var parts []string
	for start := 0; start < len(layers); {
		end := start
		for end+1 < len(layers) && layers[end+1] == layers[end]+1 {
			end++
		}
		switch {
		case layers[start] == NoLayer && start == end:
		case start == end:
			parts = append(parts, strconv.Itoa(layers[start]))
		default:
			parts = append(parts, fmt.Sprintf("%d-%d", max(0, layers[start]), layers[end]))
		}
		start = end + 1
	}
	return strings.Join(parts, ", ")
}

// ByRole gives the roles of some tensors in the order that they first appear, and the layers of each.
func ByRole(names []string) (roles []string, layers map[string][]int) {
	layers = map[string][]int{}
	for _, name := range names {
		place := PlaceOf(name)
		if layers[place.Role] == nil {
			roles = append(roles, place.Role)
		}
		layers[place.Role] = append(layers[place.Role], place.Layer)
	}
	return roles, layers
}

// Fold names a set of tensors briefly, as in "ffn_up and ffn_down in layers 2-5". One tensor keeps its name.
func Fold(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	roles, layers := ByRole(names)
	var spans []string
	sharing := map[string][]string{}
	for _, role := range roles {
		span := Ranges(layers[role])
		if sharing[span] == nil {
			spans = append(spans, span)
		}
		sharing[span] = append(sharing[span], role)
	}
	var parts []string
	for _, span := range spans {
		part := english.WordSeries(sharing[span], "and")
		switch {
		case strings.ContainsAny(span, "-,"):
			part += " in layers " + span
		case span != "":
			part += " in layer " + span
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}
