// Package config reads census.yaml strictly. It collects every problem, with its
// line, instead of stopping at the first; engines and stages add theirs to the
// same list before anything starts.
package config

import (
	"cmp"

	"census/harness/evidence"
)

// GPU is the back end that an engine is given.
type GPU string

// The back ends.
const (
	ROCm   GPU = "rocm"
	Vulkan GPU = "vulkan"
	CUDA   GPU = "cuda"
	Metal  GPU = "metal"
	NoGPU  GPU = "none"
)

// Runtime is what starts an engine's processes.
type Runtime string

// The runtimes.
const (
	Podman Runtime = "podman"
	Host   Runtime = "host"
)

// OnPath stands for the folder of the programs where a config names none.
const OnPath = "PATH"

// Knobs are engine settings, each with the spelling that was typed.
type Knobs map[string]string

// Config is census.yaml with defaults filled in and paths made absolute. Editors show the comments
// on its fields, and on those of the types within it, through the schema.
type Config struct {
	Engine string `yaml:"engine" jsonschema:"required"`
	Image  string `yaml:"image"`
	// Runtime is podman, which needs an image, or host, which runs this machine's own programs.
	Runtime Runtime `yaml:"runtime" jsonschema:"enum=podman,enum=host"`
	// Programs is the folder of those programs. The default is PATH.
	Programs Path `yaml:"programs"`
	// URL is a server that is already running. It stands for Image.
	URL    string `yaml:"url"`
	Server Server `yaml:"server"`
	GPU    GPU    `yaml:"gpu" jsonschema:"enum=rocm,enum=vulkan,enum=cuda,enum=metal,enum=none"`
	// Devices are GPUs by index, each of which runs one job at a time. Empty means one job that sees them all.
	Devices []int `yaml:"devices"`
	Knobs   Knobs `yaml:"knobs"`

	Corpora     Corpora     `yaml:"corpus"`
	Reference   string      `yaml:"reference"`
	Checkpoints Checkpoints `yaml:"checkpoints" jsonschema:"required"`

	// Stages holds each stage's own settings.
	Stages map[string]Section `yaml:"stages"`
	// Gates are keyed by a metric, or by a stage and a metric as in "ref.ppl".
	Gates map[string]Gate `yaml:"gates"`
	Drift Drift           `yaml:"drift"`

	Results   Path     `yaml:"results"`
	Cache     Path     `yaml:"cache"`
	ReuseFor  Duration `yaml:"reuse_for"`
	StopUnits []string `yaml:"stop_units"`
	// Textfile is where a run leaves its metrics for Prometheus.
	Textfile Path `yaml:"textfile"`
	// OnFinish gets the run's record on its standard input.
	OnFinish Command `yaml:"on_finish"`

	source
}

// Checkpoint is one row of the table. By the time a job sees it, its Path is local.
type Checkpoint struct {
	Name string `yaml:"-"`
	// Path is a file, a glob or an hf:// address.
	Path Path `yaml:"path"`
	// Model is the name that a server knows the checkpoint by.
	Model string `yaml:"model"`
	// SHA256 is the hash of the file, or a list of the hashes of its shards in order.
	SHA256 Digests `yaml:"sha256"`
	// HubSHA256 holds, by local path, the hashes that the Hub lists for the files that came from it.
	HubSHA256 map[string]Digest `yaml:"-"`
	// CachedCommit is set where the Hub did not answer, and says which commit was used instead.
	CachedCommit string `yaml:"-"`
	// Accept names the faults that do not fail this checkpoint.
	Accept       Names  `yaml:"accept"`
	AcceptVerify Digest `yaml:"accept_verify"`
	NgramTable   Path   `yaml:"ngram_table"`
	Tokenizer    Path   `yaml:"tokenizer"`
	// Short for the knob n-gpu-layers in this checkpoint's knobs.
	GPULayers string `yaml:"n-gpu-layers"`
	// Engine and Runtime replace the config's for this checkpoint. With another engine it inherits no knobs.
	Engine  string  `yaml:"engine"`
	Runtime Runtime `yaml:"runtime" jsonschema:"enum=podman,enum=host"`
	// Knobs, Image and Programs are the thing under study. They are part of the subject, not of the protocol.
	Knobs    Knobs  `yaml:"knobs"`
	Image    string `yaml:"image"`
	Programs Path   `yaml:"programs"`
}

// Build names the checkpoint's own image or folder of programs, or is empty.
func (c *Checkpoint) Build() string { return cmp.Or(c.Image, string(c.Programs)) }

// Build names the image or the folder of programs.
func (c *Config) Build() string {
	if c.Runtime == Host {
		return cmp.Or(string(c.Programs), OnPath)
	}
	return c.Image
}

// Companions are the paths that the checkpoint names beside its weights. Any of them may be empty.
func (c *Checkpoint) Companions() []*Path { return []*Path{&c.NgramTable, &c.Tokenizer} }

// Checkpoints keep the order of the file, where they are a mapping by name.
type Checkpoints []Checkpoint

// Corpus is a text to score. By the time a job sees it, its Path is local.
type Corpus struct {
	Name string `yaml:"-"`
	// Path is a file, or a URL if sha256 is given.
	Path   Path   `yaml:"path"`
	SHA256 Digest `yaml:"sha256"`

	// ScoreOnly marks a corpus of a pack, whose text no other stage may draw on.
	ScoreOnly bool `yaml:"-"`
	// holdsConversations is what the start of a local file showed when the config was loaded.
	holdsConversations bool
}

// Corpora are written as one path, one {path, sha256}, a list of those, or a mapping of those by name.
type Corpora []Corpus

// Gate limits a metric.
type Gate struct {
	Max *float64 `yaml:"max"`
	Min *float64 `yaml:"min"`
}

// Drift says how far numbers that should repeat may move.
type Drift struct {
	// Tolerance overrides the default for a metric. It is a share of the baseline's value.
	Tolerance map[evidence.Metric]float64 `yaml:"tolerance"`
}

// Limits end a job that hangs. Every stage's settings embed them; zero means the default.
type Limits struct {
	Timeout Duration `yaml:"timeout"`
	// Stall is how long an engine may say nothing.
	Stall Duration `yaml:"stall"`
}
