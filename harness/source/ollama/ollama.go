// Package ollama finds GGUF files in Ollama's store, where a manifest names each model and its blobs are named by hash.
// It reads the folder, and never asks a server.
package ollama

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"census/harness/config"
)

const (
	scheme = "ollama://"
	// defaultHost and defaultNamespace are folders in the store, which a short name leaves out.
	defaultHost      = "registry.ollama.ai"
	defaultNamespace = "library"
	defaultTag       = "latest"
	// serviceStore is where the Linux installer's service keeps its models.
	serviceStore = "/usr/share/ollama/.ollama/models"
)

// IsAddress reports whether text is meant as ollama://NAME.
func IsAddress(text string) bool { return strings.HasPrefix(strings.ToLower(text), scheme) }

// NameIn is the model's name in an address.
func NameIn(address string) string { return address[len(scheme):] }

// stores are the folders that may hold this user's models.
func stores() []string {
	if dir := os.Getenv("OLLAMA_MODELS"); dir != "" {
		return []string{dir}
	}
	home, _ := os.UserHomeDir() // without one, only the service's store exists
	return []string{filepath.Join(home, ".ollama", "models"), serviceStore}
}

// Resolve returns the path of the GGUF file behind an address.
func Resolve(address string) (string, error) {
	wanted := shortName(fullName(NameIn(address)))
	var known []string
	for _, store := range stores() {
		manifests, err := list(store)
		if err != nil {
			return "", fmt.Errorf("%w; to read the models of Ollama's service, join the group ollama", err)
		}
		for _, m := range manifests {
			if strings.EqualFold(m.name, wanted) {
				return m.weights()
			}
			known = append(known, m.name)
		}
	}
	if len(known) == 0 {
		return "", fmt.Errorf("there is no Ollama model in %s; run `ollama pull`, "+
			"or set OLLAMA_MODELS to the store's folder",
			strings.Join(stores(), " or "))
	}
	return "", fmt.Errorf("there is no model %q in Ollama's store (%s)", wanted, config.Suggest(wanted, known))
}

var blobName = regexp.MustCompile(`^sha256-[0-9a-f]{64}$`)

// NameOf is what to call a blob: its model's name, or failing that the start of its hash. It is "" for any other file.
func NameOf(file string) string {
	name := filepath.Base(file)
	if !blobName.MatchString(name) {
		return ""
	}
	manifests, _ := list(filepath.Dir(filepath.Dir(file))) // blobs may have been copied without them
	var names []string
	for _, m := range manifests {
		if weights, _ := m.weights(); filepath.Base(weights) == name {
			names = append(names, m.name)
		}
	}
	if len(names) == 0 {
		return name[:len("sha256-")+12]
	}
	// Of several tags for one file, the longest says most: 8b-instruct-q4_K_M, and not 8b.
	return slices.MaxFunc(names, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
}

// fullName is a model's path below the folder of manifests: host/namespace/model/tag.
func fullName(name string) string {
	tag := defaultTag
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		name, tag = name[:colon], name[colon+1:]
	}
	defaults := []string{defaultHost, defaultNamespace}
	missing := defaults[:max(0, len(defaults)-strings.Count(name, "/"))]
	return strings.Join(append(missing, name, tag), "/")
}

// shortName is a full name as `ollama list` shows it.
func shortName(full string) string {
	name, tag := path.Split(full)
	if rest, isDefault := strings.CutPrefix(name, defaultHost+"/"); isDefault {
		name = strings.TrimPrefix(rest, defaultNamespace+"/")
	}
	return strings.TrimSuffix(name, "/") + ":" + tag
}

type manifest struct{ store, path, name string }

// list finds nothing in a store that does not exist.
func list(store string) ([]manifest, error) {
	dir := filepath.Join(store, "manifests")
	if _, err := os.ReadDir(dir); errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	names, err := fs.Glob(os.DirFS(dir), "*/*/*/*")
	manifests := make([]manifest, len(names))
	for i, name := range names {
		manifests[i] = manifest{store, filepath.Join(dir, name), shortName(name)}
	}
	return manifests, err
}

// weights refuses a model that is more than its GGUF file, since the numbers would then be another model's.
func (m manifest) weights() (string, error) {
	content, err := os.ReadFile(m.path)
	if err != nil {
		return "", err
	}
	var parsed struct {
		Layers []struct{ MediaType, Digest string }
	}
	if err := json.Unmarshal(content, &parsed); err != nil {
		return "", fmt.Errorf("the manifest %s is damaged; pull or create the model again", m.path)
	}
	const serveIt = "measure it through the server, with `census init --preset ollama`"
	var blobs []string
	for _, layer := range parsed.Layers {
		switch layer.MediaType {
		case "application/vnd.ollama.image.model":
			blobs = append(blobs, strings.Replace(layer.Digest, ":", "-", 1))
		case "application/vnd.ollama.image.adapter":
			return "", fmt.Errorf("%s has an adapter, which its GGUF file lacks; %s", m.name, serveIt)
		}
	}
	if len(blobs) != 1 || !blobName.MatchString(blobs[0]) {
		return "", fmt.Errorf("%s is not stored as one GGUF file; %s", m.name, serveIt)
	}
	return filepath.Abs(filepath.Join(m.store, "blobs", blobs[0]))
}
