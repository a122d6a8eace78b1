// Package reporttest writes synthetic evidence, the same on every run, for tests of what reads it.
package reporttest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/evidence/judge"
	"census/harness/evidence/stats"
	"census/harness/evidence/store"
)

// Private is in every passage and answer, and nowhere else.
const Private = "lighthouse"

// Checkpoint describes a row to make up.
type Checkpoint struct {
	Name string
	// File seeds the weights' hash and the checkpoint's own noise. The default is Name.
	File          string
	BitsPerWeight float64
	// KL is about the mean KL. It is ten times that from FaultFrom tokens of context on, if that is set.
	KL        float64
	FaultFrom uint32
	Misses    int
	Overrides evidence.Fields
	// Decode is the rate that stage speed finds, and Cache the bytes of its KV cache.
	Decode, Cache float64
	// StopAfter makes a partial pass of that many windows.
	StopAfter int
}

// Census describes a run to make up. The first checkpoint is the reference.
type Census struct {
	Checkpoints []Checkpoint
	// Stages default to verify, ref, cand and niah.
	Stages []evidence.Stage
	// Corpora default to one called "prose", and Windows to 32.
	Corpora []string
	Windows int
	// Protocol and State are laid over the defaults.
	Protocol, State evidence.Fields
	Host            string
	Config          evidence.Digest
	// Edit may change a job before it is stored. It drops the result by emptying the entry's Result.
	Edit func(*evidence.Result, *evidence.Entry)
}

// Sweep is a reference and five quantisations: two that are alike, one that is no use at its size,
// and one that fails its gates.
func Sweep() Census {
	return Census{Checkpoints: []Checkpoint{
		{Name: "F16", BitsPerWeight: 16},
		{Name: "Q2_K", BitsPerWeight: 3.16, KL: 0.21, Misses: 5},
		{Name: "Q4_0", BitsPerWeight: 4.95, KL: 0.06, Misses: 1},
		{Name: "Q4_K_M", BitsPerWeight: 4.89, KL: 0.03},
		{Name: "Q4_K_S", BitsPerWeight: 4.67, KL: 0.0301},
		{Name: "Q8_0", BitsPerWeight: 8.5, KL: 0.0012},
	}}
}

// Folder is a results folder with a clock of its own.
type Folder struct {
	store.Results
	Now time.Time
	t   testing.TB
}

// New makes an empty folder.
func New(t testing.TB) *Folder {
	return &Folder{store.Results(t.TempDir()), time.Date(2026, 3, 1, 2, 0, 0, 0, time.UTC), t}
}

func (f *Folder) id() string {
	f.Now = f.Now.Add(time.Minute)
	return f.Now.Format("20060102T150405000Z-") + string(digest(f.Now.String())[:6])
}

func digest(text string) evidence.Digest { return store.DigestOf([]byte(text)) }

// Run stores a census with its record, a day after the last.
func (f *Folder) Run(c Census) *evidence.Run {
	run := f.Measure(c)
	require.NoError(f.t, f.SaveRun(run))
	return run
}

// Measure stores a census's results without its record, as a killed run does.
func (f *Folder) Measure(c Census) *evidence.Run {
	f.Now = f.Now.Truncate(24 * time.Hour).Add(26 * time.Hour)
	run := &evidence.Run{
		Schema: evidence.Version, ID: f.id(), Census: "1.0.0", Config: cmp.Or(c.Config, digest("census.yaml")),
		Reference: c.Checkpoints[0].Name, Started: f.Now,
		Host: evidence.Host{
			Name: cmp.Or(c.Host, "bench1"), State: evidence.Fields{
				"kernel": "6.18.4", "firmware": "20260110",
			}.With(c.State),
		},
	}
	if c.Stages == nil {
		c.Stages = []evidence.Stage{evidence.StageVerify, evidence.StageRef, evidence.StageCand, evidence.StageNiah}
	}
	if c.Corpora == nil {
		c.Corpora = []string{"prose"}
	}
	for _, stage := range c.Stages {
		checkpoints, corpora := c.Checkpoints, c.Corpora
		switch stage {
		case evidence.StageRef, evidence.StageFloor:
			checkpoints = checkpoints[:1]
		case evidence.StageCand:
			checkpoints = checkpoints[1:]
		default:
			corpora = []string{""}
		}
		for _, corpus := range corpora {
			for _, checkpoint := range checkpoints {
				run.Results = append(run.Results, f.job(c, run, stage, checkpoint, corpus))
			}
		}
	}
	run.Finished, run.Verdict = f.Now, judge.Verdict(run)
	return run
}

func (f *Folder) job(
	c Census, run *evidence.Run, stage evidence.Stage, checkpoint Checkpoint, corpus string,
) evidence.Entry {
	const parameters = 8_030_000_000
	checkpoint.File = cmp.Or(checkpoint.File, checkpoint.Name)
	result := &evidence.Result{
		Schema: evidence.Version, ID: f.id(), Run: run.ID, Stage: stage, Checkpoint: checkpoint.Name, Corpus: corpus,
		Status: evidence.OK, Metrics: evidence.Metrics{}, Host: run.Host, Started: f.Now, DurationSeconds: 60,
		Provenance: evidence.Provenance{
			Census: run.Census, Image: "localhost/llama:b9222", Effective: evidence.Fields{"build": "9222"},
		},
		Subject: evidence.Subject{Overrides: checkpoint.Overrides, Files: []evidence.File{{
			Role: evidence.RoleWeights, Name: "model-" + checkpoint.File + ".gguf",
			SHA256: digest(checkpoint.File), Bytes: int64(parameters * checkpoint.BitsPerWeight / 8),
		}}},
		Protocol: evidence.Fields{
			evidence.FieldEngine: "llama.cpp", evidence.FieldImage: "sha256:" + string(digest("image")),
			evidence.FieldBackend: "vulkan", evidence.FieldGPUModel: "Radeon 8060S", "knobs.batch-size": "2048",
		}.With(c.Protocol),
	}
	artifacts := map[string]any{}
	switch stage {
	case evidence.StageVerify:
		result.Protocol, result.Subject.Overrides, result.Host.State = evidence.Fields{"verifier": "gguf 1"}, nil, nil
		result.Model = &evidence.Model{
			Architecture: "llama", Parameters: parameters, BitsPerWeight: checkpoint.BitsPerWeight,
		}
		result.Checks = []evidence.Check{
			{Name: "header", Outcome: evidence.Pass}, {Name: "finite", Outcome: evidence.Pass},
		}
	case evidence.StageNiah:
		artifacts[evidence.ArtifactAnswers] = retrieve(result, checkpoint)
	case evidence.StageSpeed:
		serve(result, checkpoint)
	case evidence.StageRef, evidence.StageCand, evidence.StageFloor:
		f.score(c, result, checkpoint, artifacts)
	default:
		result.Checks = []evidence.Check{
			{Name: "answers", Outcome: evidence.Pass}, {Name: "tools", Outcome: evidence.NotApplicable},
		}
	}
	result.Key = evidence.KeyOf(stage, result.Subject, result.Protocol)
	entry := judged(result)
	if c.Edit != nil {
		c.Edit(result, &entry)
	}
	if entry.Result != "" {
		f.save(result, artifacts)
	}
	return entry
}

func (f *Folder) save(result *evidence.Result, artifacts map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(artifacts)) {
		content, public := artifacts[name].([]byte)
		if !public {
			var err error
			content, err = json.Marshal(artifacts[name])
			require.NoError(f.t, err)
		}
		require.NoError(f.t, f.SaveArtifact(result, name, content, !public))
	}
	require.NoError(f.t, f.SaveResult(result))
}

func judged(result *evidence.Result) evidence.Entry {
	entry := evidence.Entry{
		Stage: result.Stage, Checkpoint: result.Checkpoint, Corpus: result.Corpus, Status: evidence.OK,
		Partial: result.Partial, Metrics: result.Metrics, Key: result.Key, Result: result.ID,
	}
	for _, gate := range []evidence.Gate{
		{Metric: evidence.PPL, Bound: evidence.Max, Limit: 50},
		{Metric: evidence.KLMean, Bound: evidence.Max, Limit: 0.15},
		{Metric: evidence.HitRate, Bound: evidence.Min, Limit: 0.8},
	} {
		value, measured := result.Metrics[gate.Metric]
		if !measured {
			continue
		}
		gate.Value, gate.Outcome = value, evidence.Pass
		if (value > gate.Limit) == (gate.Bound == evidence.Max) {
			gate.Outcome, entry.Status = evidence.Fail, evidence.Failed
		}
		entry.Gates = append(entry.Gates, gate)
	}
	return entry
}

func random(seed string) *rand.Rand {
	hash := fnv.New64()
	hash.Write([]byte(seed))
	return rand.New(rand.NewPCG(hash.Sum64(), 0))
}

func (f *Folder) score(c Census, result *evidence.Result, checkpoint Checkpoint, artifacts map[string]any) {
	windows := cmp.Or(c.Windows, 32)
	result.Protocol = evidence.Fields{
		evidence.FieldCorpus: string(digest(result.Corpus)), "seq": "512", "score": "second-half",
	}.With(result.Protocol)
	dump := digest(fmt.Sprint(result.Protocol, cmp.Or(c.Checkpoints[0].File, c.Checkpoints[0].Name)))
	reference := positions(result.Corpus, windows, Checkpoint{})
	scored := reference
	if result.Stage == evidence.StageRef {
		result.Metrics, result.Scoring = stats.Summarise(reference), &evidence.Scoring{Sequences: windows, Dump: dump}
	} else {
		if result.Stage == evidence.StageFloor {
			checkpoint.KL = 0.00002
		}
		windows, result.Partial = cmp.Or(checkpoint.StopAfter, windows), checkpoint.StopAfter > 0
		scored = positions(result.Corpus, windows, checkpoint)
		var err error
		result.Metrics, err = stats.Against(reference, scored)
		require.NoError(f.t, err)
		result.Protocol[evidence.FieldDump] = string(dump)
		result.Scoring = &evidence.Scoring{Sequences: windows, Estimator: "top 96 and a sample of 64 from the tail"}
		artifacts[evidence.ArtifactPassages] = []evidence.Passage{{
			Sequence: 3, Offset: 301, KL: result.Metrics[evidence.KLMax], Target: " lamp",
			Context:      "The keeper of the " + Private + " <b>climbed</b> the stairs | at dusk,\nand \x1b[31mlit the",
			ReferenceTop: []evidence.Choice{{Text: " lamp", Probability: 0.81}, {Text: " fire", Probability: 0.07}},
			CandidateTop: []evidence.Choice{{Text: " way", Probability: 0.44}, {Text: " lamp", Probability: 0.12}},
		}}
	}
	artifacts[evidence.ArtifactPositions] = evidence.EncodePositions(scored)
}

// positions share the difficulty of each window and token between checkpoints, as real ones do.
func positions(corpus string, windows int, checkpoint Checkpoint) []evidence.Position {
	text, own := random(corpus), random(checkpoint.File)
	var all []evidence.Position
	for sequence := range uint32(windows) {
		difficulty := math.Exp(0.2 * text.NormFloat64())
		for offset := uint32(257); offset < 512; offset++ {
			kl := checkpoint.KL * difficulty * text.ExpFloat64() * own.ExpFloat64()
			if checkpoint.FaultFrom > 0 && offset >= checkpoint.FaultFrom {
				kl *= 10
			}
			shift := kl + math.Sqrt(2*kl)*own.NormFloat64()
			p := evidence.Position{
				Sequence: sequence, Offset: offset, KL: float32(kl), DP: float32(-shift / 5), Top1: 1,
				NLL: float32(2*difficulty*text.ExpFloat64() + shift),
			}
			if own.Float64() < 0.6*math.Sqrt(kl) {
				p.Top1 = 0
			}
			all = append(all, p)
		}
	}
	return all
}

// retrieve asks 18 cases of 6 haystacks, and misses the deepest first.
func retrieve(result *evidence.Result, checkpoint Checkpoint) []evidence.Answer {
	const cases = 18
	var answers []evidence.Answer
	for i := range cases {
		c := evidence.Case{
			Name: fmt.Sprint("case", i), Haystack: fmt.Sprint("haystack", i/3), Outcome: evidence.Hit,
			Depth: []int{4096, 32768}[i/9], Position: []float64{0.05, 0.5, 0.95}[i%3],
		}
		answer := evidence.Answer{Case: c.Name, Want: "ZR-77", Got: "ZR-77"}
		if i >= cases-checkpoint.Misses {
			c.Outcome = []evidence.Retrieval{evidence.Truncated, evidence.Miss, evidence.Miss}[i%3]
			answer.Got = "the " + Private
		}
		result.Cases, answers = append(result.Cases, c), append(answers, answer)
	}
	hits := float64(cases - checkpoint.Misses)
	result.Protocol["depths"] = "4096,32768"
	result.Metrics = evidence.Metrics{evidence.Hits: hits, evidence.Cases: cases, evidence.HitRate: hits / cases}
	return answers
}

// serve gives a checkpoint the memory of its weights, its cache and a gigabyte more.
func serve(result *evidence.Result, checkpoint Checkpoint) {
	result.Protocol[evidence.FieldDepths], result.Protocol[evidence.FieldHost] = "4096", result.Host.Name
	for _, metric := range []evidence.Metric{evidence.PeakBytes, evidence.CacheBytes} {
		result.Descriptors = append(result.Descriptors, evidence.Descriptor{Metric: metric, Unit: evidence.Bytes})
	}
	result.Samples = map[evidence.Metric][]float64{
		evidence.DecodeTPS: {checkpoint.Decode / 1.01, checkpoint.Decode, checkpoint.Decode * 1.01},
	}
	result.Metrics = evidence.Metrics{
		evidence.DecodeTPS: checkpoint.Decode, evidence.CacheBytes: checkpoint.Cache, evidence.ServedContext: 8192,
		evidence.PeakBytes: float64(result.Subject.WeightBytes()) + checkpoint.Cache + 1e9, evidence.HostBytes: 5e8,
	}
}
