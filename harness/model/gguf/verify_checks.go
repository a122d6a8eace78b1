package gguf

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"census/harness/evidence"
	"census/harness/model"
)

// shard is a file whose header could be read.
type shard struct {
	*Header
	number  int
	weights *WeightScan
}

// split is a checkpoint's files. Findings name them by number, since a result outlives their names.
type split struct {
	// count is how many files there should be, by the first one's header.
	count   int
	shards  []shard
	missing []int
	// broken says, by number, why a header could not be read.
	broken map[int]*FormatError
}

// checkScans takes the scans by role. The error of any is a *FormatError.
func checkScans(scans map[string]*scan) model.Verification {
	s := gather(scans)
	checks := []evidence.Check{
		s.checkHeaders().Check("header"),
		s.checkShards().Check("shards"),
		s.checkTables().Check("tensor table"),
		s.checkLengths().Check("length"),
		s.checkWeights().Check("finite weights"),
	}
	zeros := s.zeros()
	checks = append(checks, model.Check(zeros))
	if !s.whole() {
		return model.WithoutPasses(checks)
	}
	totals, _ := Sum(s.headers()...)
	return model.Verification{Checks: checks, Zeros: zeros, Model: &evidence.Model{
		Architecture: s.shards[0].Metadata.Architecture(), Parameters: totals.Parameters,
		BitsPerWeight: totals.BitsPerWeight(),
		Recipe:        recipeOf(s.headers()),
	}}
}

func gather(scans map[string]*scan) split {
	s := split{count: 1, broken: map[int]*FormatError{}}
	if first := scans[evidence.RoleWeights]; first.err != nil {
		s.count = len(scans)
	} else if count, _ := first.header.Metadata[KeySplitCount].Int(); count > 1 {
		s.count = int(min(count, math.MaxUint16)) // llama.cpp keeps it in 16 bits
	}
	for number := 1; number <= s.count || len(s.shards)+len(s.broken) < len(scans); number++ {
		switch one := scans[model.ShardRole(number)]; {
		case one != nil && one.err != nil:
			s.broken[number], _ = errors.AsType[*FormatError](one.err)
		case one != nil:
			s.shards = append(s.shards, shard{one.header, number, one.weights})
		case number <= s.count:
			s.missing = append(s.missing, number)
		}
	}
	return s
}

func (s split) zeros() []evidence.Zeros {
	var tensors []model.Tensor
	for _, shard := range s.shards {
		for _, tensor := range shard.Tensors {
			tensors = append(tensors,
				model.Tensor{Name: tensor.Name, Dimensions: len(tensor.Shape), Zeros: shard.weights.Zeros[tensor.Name]})
		}
	}
	return model.Zeros(tensors)
}

func (s split) whole() bool { return len(s.missing)+len(s.broken) == 0 }

func (s split) headers() []*Header {
	headers := make([]*Header, len(s.shards))
	for i, shard := range s.shards {
		headers[i] = shard.Header
	}
	return headers
}

func (s split) name(number int) string {
	if s.count == 1 && number == 1 {
		return "the file"
	}
	return fmt.Sprintf("shard %d", number)
}

func (s split) checkReadable() model.Findings {
	f := model.Findings{}
	for _, number := range slices.Sorted(maps.Keys(s.broken)) {
		f.Add(evidence.Fail, "%s: %v: %s", s.name(number), s.broken[number].Reason, s.broken[number].Detail)
	}
	return f
}

func (s split) checkHeaders() model.Findings {
	f := s.checkReadable()
	if s.broken[1] == nil && s.shards[0].Metadata.Architecture() == "" {
		f.Add(evidence.Fail, "%s names no architecture", s.name(1))
	}
	return f
}

func (s split) checkShards() model.Findings {
	f := model.Findings{}
	for _, number := range s.missing {
		f.Add(evidence.Fail, "shard %d of %d is missing", number, s.count)
	}
	for _, shard := range s.shards {
		index, _ := shard.Metadata[KeySplitNo].Int()
		count, _ := shard.Metadata[KeySplitCount].Int()
		count = max(count, 1)
		if index+1 != int64(shard.number) || count != int64(s.count) && s.broken[1] == nil {
			f.Add(evidence.Fail, "%s calls itself shard %d of %d, not %d of %d", s.name(shard.number), index+1, count,
				shard.number, s.count)
		}
	}
	if s.whole() && s.count > 1 {
		declared, _ := s.shards[0].Metadata[KeySplitTensors].Int()
		if totals, _ := Sum(s.headers()...); int64(totals.Tensors) != declared {
			f.Add(evidence.Fail, "the shards hold %d tensors, and the first declares %d", totals.Tensors, declared)
		}
	}
	return f
}

func (s split) checkTables() model.Findings {
	f, holder := model.Findings{}, map[string]int{}
	for _, shard := range s.shards {
		for _, fault := range shard.TableFaults() {
			f.Add(evidence.Fail, "%s", fault)
		}
		for _, tensor := range shard.Tensors {
			if other := holder[tensor.Name]; other != 0 && other != shard.number {
				f.Add(evidence.Fail, "tensor %.80q is in shards %d and %d", tensor.Name, other, shard.number)
			}
			holder[tensor.Name] = shard.number
		}
	}
	if s.whole() && len(holder) == 0 {
		f.Add(evidence.Fail, "there are no tensors")
	}
	return f
}

func (s split) checkLengths() model.Findings {
	f := model.Findings{}
	for _, shard := range s.shards {
		name, end := s.name(shard.number), shard.End()
		switch {
		case shard.FileBytes < end:
			f.Add(evidence.Fail, "%s has %d bytes and its tensors need %d", name, shard.FileBytes, end)
		case shard.FileBytes >= end+shard.Alignment:
			f.Add(evidence.Warning, "%s has %d bytes after its last tensor", name, shard.FileBytes-end)
		case len(shard.Tensors) > 0 && !shard.Tensors[len(shard.Tensors)-1].Type.Known():
			f.Add(evidence.Unchecked, "%s ends with a tensor of a type whose size census does not know", name)
		}
	}
	return f
}

func (s split) checkWeights() model.Findings {
	f := model.Findings{}
	for _, shard := range s.shards {
		for _, tensor := range shard.weights.Spoiled {
			f.Add(evidence.Fail, "tensor %.80q (%s) has NaN or infinity in %d of its numbers",
				tensor.Name, tensor.Type, tensor.Count)
		}
		if shard.FileBytes < shard.End() {
			f.Add(evidence.Unchecked, "%s is cut short", s.name(shard.number))
		}
	}
	_, byType := Sum(s.headers()...)
	for _, tensorType := range slices.Sorted(maps.Keys(byType)) {
		if !tensorType.Known() {
			f.Add(evidence.Unchecked, "census does not know %s (%d of the tensors)",
				tensorType, byType[tensorType].Tensors)
		}
	}
	return f
}
