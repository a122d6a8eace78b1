package halogen

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/standin"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
)

// These objects are synthetic: nobody has published real ones.
const (
	syntheticPPL = `{"file":"/models/a.hgn","engine":7,"chunk":1024,"path":"prefill kernels","tokens":3,"nll":2.0,"ppl":7.38906,"new":[null],` +
		`"ref":{"topk":1,"kl":{"mean":0.25,"max":0.5},"top1_agreement":0.666667,"dp":{"mean":-0.1},"worst":[{"pos":2,"kl":0.5,` +
		`"ctx_text":"NaN \" Infinity","target_text":" b","ref_top_text":[[" b",0.9]],"this_top_text":[[" c",null]]}]}}`
	syntheticNiah = `{"overall":[2,3],"cases":[{"name":"a","T":512,"frac":0.5,"answer":"x","text":" x","hit":true},` +
		`{"name":"b","T":512,"frac":0.5,"hit":true},{"name":"c","T":512,"frac":0.5,"answer":"z","text":"no","hit":false}]}`
)

var grid = engine.RetrievalRequest{Depths: []int{512}, Positions: []float64{0.5}}

func encode(values ...any) string {
	var data bytes.Buffer
	for _, value := range values {
		_ = binary.Write(&data, binary.LittleEndian, value)
	}
	return data.String()
}

func syntheticDump() string {
	return "HREF" + encode([]uint32{2, 1, 9}, []uint64{3, 2}) + strings.Repeat(encode(float32(2), [24]byte{}), 3)
}

func syntheticPass(t *testing.T) question {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, map[string]string{
		"dump": syntheticDump(), "records": encode([]float32{0, 0, 1, 1, 0.25, 0, 1, 2, 0.5, -0.3, 0, 3}),
	})
	return question{seq: 2, chunk: 1024, dump: filepath.Join(dir, "dump"), perPosition: filepath.Join(dir, "records")}
}

func TestScoreIsReadFromItsRecords(t *testing.T) {
	s, said := newSession()
	score, err := syntheticPass(t).read(s, "halogen: draft head x\n{not the last}\n"+syntheticPPL+"\nhalogen: bye\n")
	require.NoError(t, err)
	assert.Equal(t, kl.Score{
		Positions: []evidence.Position{
			{Offset: 1, Top1: 1, NLL: 1}, {Offset: 2, KL: 0.25, Top1: 1, NLL: 2},
			{Sequence: 1, Offset: 1, KL: 0.5, DP: -0.3, NLL: 3},
		},
		Passages: []evidence.Passage{{
			Sequence: 1, Offset: 1, KL: 0.5, Context: `NaN " Infinity`, Target: " b",
			ReferenceTop: []evidence.Choice{{Text: " b", Probability: 0.9}},
			CandidateTop: []evidence.Choice{{Text: " c"}},
		}},
		Scoring: evidence.Scoring{
			Estimator: "top-1 lower bound", LowerBound: true, Sequences: 2, Text: evidence.Fields{"tokens": "4"},
		},
	}, score)
	assert.Equal(t, "prefill kernels", said.effective["kernels"])
}

func TestObjectIsHeldToTheRecords(t *testing.T) {
	pass := syntheticPass(t)
	for change, want := range map[[2]string]evidence.Cause{
		{`"tokens":3`, `"tokens":4`}:        evidence.CauseBadOutput,
		{`"tokens":3`, `"tokens":"3"`}:      evidence.CauseBadOutput,
		{`"chunk":1024`, `"chunk":8`}:       evidence.CauseBadOutput,
		{`"nll":2.0`, `"nll":2.001`}:        evidence.CauseBadOutput,
		{`"nll":2.0,`, ``}:                  evidence.CauseBadOutput,
		{`7.38906`, `7.4`}:                  evidence.CauseBadOutput,
		{`"topk":1`, `"topk":2`}:            evidence.CauseBadOutput,
		{`"mean":0.25`, `"mean":0.26`}:      evidence.CauseBadOutput,
		{`"max":0.5`, `"max":0.6`}:          evidence.CauseBadOutput,
		{`"mean":-0.1`, `"mean":0.1`}:       evidence.CauseBadOutput,
		{`0.666667`, `66.6667`}:             evidence.CauseBadOutput,
		{`"ref":`, `"other":`}:              evidence.CauseBadOutput,
		{`"nll":2.0`, `"nll":null`}:         evidence.CauseNotFinite,
		{`"mean":0.25`, `"mean":NaN`}:       evidence.CauseNotFinite,
		{`"ppl":7.38906`, `"ppl":Infinity`}: evidence.CauseNotFinite,
	} {
		s, _ := newSession()
		_, err := pass.read(s, strings.Replace(syntheticPPL, change[0], change[1], 1))
		assert.Equal(t, want, problemOf(t, err).Cause, change)
	}
}

func TestOddPassagesCostOnlyThemselves(t *testing.T) {
	for _, change := range []string{`"pos":3`, `"pos":"two"`} {
		s, said := newSession()
		score, err := syntheticPass(t).read(s, strings.Replace(syntheticPPL, `"pos":2`, change, 1))
		require.NoError(t, err)
		assert.Len(t, score.Positions, 3)
		assert.Empty(t, score.Passages)
		assert.Len(t, said.notices, 1)
	}
}

func TestDumpOfTheScriptsCorpus(t *testing.T) {
	const realSize = 461_024_736
	header := "HREF" + encode([]uint32{2, 128, 248_320}, []uint64{297_052, 262_144})
	_, err := parseDumpHeader(strings.NewReader(header), realSize)
	require.NoError(t, err)
	_, err = parseDumpHeader(strings.NewReader(header), realSize-1)
	assert.Error(t, err)
}

func TestRetrievalCasesAreCounted(t *testing.T) {
	s, _ := newSession()
	cases, answers, err := readRetrieval(s, grid, syntheticNiah)
	require.NoError(t, err)
	assert.Equal(t, evidence.Case{Name: "c", Haystack: "c", Depth: 512, Position: 0.5, Outcome: evidence.Miss},
		cases[2])
	assert.Equal(t, evidence.Answer{Case: "c", Want: "z", Got: "no"}, answers[2])
	for _, change := range [][2]string{
		{`[2,3]`, `[3,3]`}, {`"b"`, `"a"`}, {`512`, `256`}, {`0.5`, `0.9`}, {`,"hit":false`, ``},
	} {
		_, _, err := readRetrieval(s, grid, strings.Replace(syntheticNiah, change[0], change[1], 1))
		assert.Equal(t, evidence.CauseBadOutput, problemOf(t, err).Cause, change)
	}
}

func TestVerdictNeedsTextAndExitCode(t *testing.T) {
	for _, played := range []recording{
		{stderr: "halogen verify: /models/a.hgn is not there", code: 1},
		{stdout: "PASS a: 1 tensors", code: 1},
		{stdout: "FAIL a: bad magic"},
		{stdout: "FAIL a: bad magic", code: 137},
		{},
	} {
		stdout, _, err := played.play(t, "verify")
		_, err = readVerdict(stdout, err)
		assert.Equal(t, evidence.Error, problemOf(t, err).Status(), played)
	}
}

func TestLongFailureIsCutShort(t *testing.T) {
	assert.Equal(t, "149 problems: a: x; b: x; c: x; and 146 more",
		describeFailure("149 problems; the first: a: x\n  a: x\n  b: x\n  c: x\n  d: x\n  ... and 145 more"))
}

func TestProgressComesFromTheEnginesLines(t *testing.T) {
	_, said, _ := recording{stderr: "ppl: /eval/c -> 297053 ids (the mounted tokenizer)\n    16384 tokens  mean NLL 1.3  PPL 3.7  25.0 s\n" +
		"niah: 18 cases at depths 4096,32768\nNIAH vault7_T4096_p05  T=4096 prefill 3.0 s\n"}.play(t, "ppl")
	assert.Subset(t, said.progress, []string{"scoring 16384/297052", "retrieving 1/18"})
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{
		syntheticPPL, syntheticNiah, "FAIL a: 2 problems; the first: b\n  b\n  c",
		`{"version":1,"families":[{"params":1}]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, _ := newSession()
		if cases, _, err := readRetrieval(s, grid, text); err == nil {
			assert.Len(t, cases, needles)
		}
		if checks, err := readVerdict(text, &engine.ExitError{Code: 1}); err == nil {
			assert.Equal(t, evidence.Fail, checks[0].Outcome)
		}
		if inspection, err := parseInspection(text); err == nil {
			assert.True(t, finite(inspection.Model().BitsPerWeight))
		}
		var object pplObject
		if _, err := decodeObject("ppl", text, &object); err == nil {
			_, _ = readPassages(object.Ref.Worst, make([]evidence.Position, 3))
		}
		_ = newLogReader(s).read(text)
		readHealth(strings.NewReader(text))
	})
}

func FuzzHeaders(f *testing.F) {
	f.Add([]byte(syntheticDump()))
	f.Add(standin.Weights{OwnTable: true}.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		if dump, err := parseDumpHeader(bytes.NewReader(data), int64(len(data))); err == nil {
			assert.Less(t, dump.Positions, uint64(len(data)), "a header must not cause an allocation beyond its file")
		}
		assert.LessOrEqual(t, len(parseHeader(bytes.NewReader(data)).modelID), 64)
	})
}
