package gguf

import (
	"census/harness/evidence"
	"census/harness/model"
)

// Incomplete says, from their headers alone, why some shards in order are not one whole model.
func Incomplete(headers []*Header) []string {
	scans := map[string]*scan{}
	for i, header := range headers {
		scans[model.ShardRole(i+1)] = &scan{header: header, weights: &WeightScan{}}
	}
	s := gather(scans)
	var reasons []string
	for _, check := range []evidence.Check{s.checkShards().Check("shards"), s.checkLengths().Check("length")} {
		if check.Outcome == evidence.Fail {
			reasons = append(reasons, check.Detail)
		}
	}
	return reasons
}
