package standin

import (
	"cmp"
	"encoding/binary"
	"flag"
	"math"
	"os"
	"slices"
	"strings"
)

type dumpHeader struct {
	Magic                     [4]byte
	Version, TopK, Vocabulary uint32
	Positions, Seq            uint64
}

type dumpRecord struct {
	NLL    float32
	Best   int32
	Tail   float64
	IDs    [topK]int32
	Chance [topK]float64
}

type scored struct{ KL, DP, Top1, NLL float32 }

func (j *job) ppl() error {
	flags := flag.NewFlagSet("ppl", flag.ExitOnError)
	corpus, refOut := flags.String("corpus", "", ""), flags.String("ref-out", "", "")
	ref, perPosition, worst := flags.String("ref", "", ""), flags.String("per-pos", "", ""), flags.Int("worst", 0, "")
	chunk, seq := flags.Uint64("chunk", 1024, ""), flags.Uint64("seq", 262144, "")
	flags.Bool("json", false, "")
	_ = flags.Parse(j.args) // exits 2
	m, err := j.load()
	if err != nil {
		return err
	}
	m.noises = append(m.noises, noise{*chunk << 32, 0.01}) // the chunk moves the result a little
	words, err := m.words(*corpus)
	if err != nil || len(words) < 2 {
		return cmp.Or(err, exitf(1, "ppl: %s tokenizes to %d ids; need at least 2", *corpus, len(words)))
	}
	logf("ppl: %s -> %d ids (the mounted tokenizer, no special tokens)", *corpus, len(words))
	header := dumpHeader{[4]byte([]byte("HREF")), 2, topK, vocabulary, uint64(len(words) - 1), *seq}
	var reference []dumpRecord
	if *ref != "" {
		if reference, err = readDump(*ref, header); err != nil {
			return err
		}
	}
	records, scores := make([]dumpRecord, header.Positions), make([]scored, header.Positions)
	for i := range records {
		target := tokenOf(words[i+1])
		logs := m.predict(i, target)
		scores[i].NLL = float32(-logs[target])
		if reference != nil {
			scores[i] = compare(reference[i], logs, target)
		} else {
			records[i] = record(logs, target)
		}
	}
	j.work(20, func(step int) { logf("  %7d tokens  mean NLL 1.00000  PPL 2.7183  0.1 s", len(scores)*step/20) })

	nll := mean(scores, func(s scored) float32 { return s.NLL })
	object := map[string]any{
		"file": j.file, "engine": map[string]any{"stand_in": true}, "chunk": *chunk, "path": "prefill kernels",
		"tokens": len(scores), "nll": nll, "ppl": math.Exp(nll), "seconds": j.Takes.Seconds(), "bands": []any{},
	}
	if reference != nil {
		object["ref"] = summary(*ref, scores, words, *worst)
	}
	switch nan := float32(math.NaN()); j.Fault {
	case NaN:
		records[0].NLL, scores[0].NLL, object["nll"], object["ppl"] = nan, nan, nil, nil
	case WrongTotal:
		object["nll"] = nll * 1.01
	case ShortFile:
		records, scores = records[1:], scores[1:]
	case IgnoresSeq:
		header.Seq++
	}
	if *refOut != "" {
		err = os.WriteFile(*refOut, encode(encode(nil, header), records), 0o644)
		logf("reference dump (top-%d, %d positions, mean tail mass 0.001) -> %s", topK, len(records), *refOut)
	} else if *perPosition != "" {
		err = os.WriteFile(*perPosition, encode(nil, scores), 0o644)
	}
	if err != nil {
		return err
	}
	return j.print(object)
}

func readDump(path string, want dumpHeader) ([]dumpRecord, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var header dumpHeader
	n, err := binary.Decode(data, binary.LittleEndian, &header)
	switch {
	case err != nil || header.Magic != want.Magic:
		return nil, failures[NotADump]
	case header.Positions != want.Positions:
		return nil, exitf(1, "%s: %d positions, this corpus has %d", path, header.Positions, want.Positions)
	case header.Seq != want.Seq:
		return nil, failures[OtherSeq]
	}
	records := make([]dumpRecord, header.Positions)
	if _, err := binary.Decode(data[n:], binary.LittleEndian, records); err != nil {
		return nil, failures[DumpDoesNotFit]
	}
	return records, nil
}

func record(logs [vocabulary]float64, target int) dumpRecord {
	ids := make([]int32, vocabulary)
	for i := range ids {
		ids[i] = int32(i)
	}
	slices.SortFunc(ids, func(a, b int32) int { return cmp.Compare(logs[b], logs[a]) })
	r, tail := dumpRecord{NLL: float32(-logs[target]), Best: ids[0], IDs: [topK]int32(ids)}, 1.0
	for k, id := range r.IDs {
		r.Chance[k] = logs[id]
		tail -= math.Exp(logs[id])
	}
	r.Tail = math.Log(tail)
	return r
}

// compare takes KL over the reference's top tokens and one bucket for the rest.
func compare(reference dumpRecord, logs [vocabulary]float64, target int) scored {
	kl, tail := 0.0, 1.0
	for k, id := range reference.IDs {
		kl += math.Exp(reference.Chance[k]) * (reference.Chance[k] - logs[id])
		tail -= math.Exp(logs[id])
	}
	kl += math.Exp(reference.Tail) * (reference.Tail - math.Log(tail))
	s := scored{
		KL: float32(kl), DP: float32(math.Exp(logs[target]) - math.Exp(-float64(reference.NLL))),
		NLL: float32(-logs[target]),
	}
	if logs[reference.Best] == slices.Max(logs[:]) {
		s.Top1 = 1
	}
	return s
}

func mean(scores []scored, field func(scored) float32) (sum float64) {
	for _, s := range scores {
		sum += float64(field(s))
	}
	return math.Round(sum/float64(len(scores))*1e6) / 1e6
}

func summary(dump string, scores []scored, words []string, worst int) map[string]any {
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b].KL, scores[a].KL) })
	passages := []any{}
	for _, i := range order[:min(worst, len(order))] {
		p, target := math.Exp(-float64(scores[i].NLL)), " "+words[i+1]
		passages = append(passages, map[string]any{
			"pos": i, "kl": scores[i].KL, "dp": scores[i].DP, "ctx_text": strings.Join(words[max(0, i-11):i+1],
				" "), "target_text": target,
			"ref_top_text": [][]any{{target, p - float64(scores[i].DP)}}, "this_top_text": [][]any{{target, p}},
		})
	}
	return map[string]any{
		"path": dump, "topk": topK, "worst": passages, "top1_agreement": mean(scores, func(s scored) float32 {
			return s.Top1
		}),
		"kl": map[string]any{"mean": mean(scores, func(s scored) float32 { return s.KL }), "max": scores[order[0]].KL},
		"dp": map[string]any{"mean": mean(scores, func(s scored) float32 { return s.DP })},
	}
}
