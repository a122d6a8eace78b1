package run

import (
	"path/filepath"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/stage"
)

// checkHashes fails a checkpoint whose files are not those that the config or the Hub names. It says so once:
// with verify where the run has that, and otherwise with the checkpoint's first result.
func (l *ledger) checkHashes(j *job) {
	name := j.Checkpoint.Name
	problem := l.filesOf(j).wrongHash()
	if problem == nil || l.wrongHashes[name] {
		return
	}
	verifies := func(job *stage.Job) bool { return job.Stage == evidence.StageVerify && job.Checkpoint.Name == name }
	if !verifies(j.Job) && slices.ContainsFunc(l.Jobs, verifies) {
		return
	}
	l.wrongHashes[name] = true
	j.entry.Status, j.entry.Problem = evidence.Failed, problem
	if _, counted := j.entry.Metrics[evidence.ChecksFailed]; counted {
		j.entry.Metrics[evidence.ChecksFailed]++
	}
}

func (c *checkpointFiles) wrongHash() *evidence.Problem {
	for i, file := range c.files {
		listed, fromHub := c.checkpoint.HubSHA256[file.Path]
		if actual := c.identity[i]; fromHub && evidence.Digest(listed) != actual.SHA256 {
			return evidence.Problemf(evidence.CauseBadCheckpoint,
				"the SHA-256 of %s is %s, but the Hub's is %s", actual.Name, actual.SHA256, listed).
				Then("delete blobs/%s from the Hub's cache, and run again to download it",
					filepath.Base(resolved(file).Path))
		}
	}
	shards := slices.DeleteFunc(slices.Clone(c.identity), func(file evidence.File) bool {
		return !strings.HasPrefix(file.Role, evidence.RoleWeights)
	})
	if pinned := len(c.checkpoint.SHA256); pinned > len(shards) || pinned > 1 && pinned < len(shards) {
		return evidence.Problemf(evidence.CauseBadCheckpoint,
			"sha256 lists %d hashes, and the checkpoint has %d files of weights",
			pinned, len(shards)).Then("list one for each shard, in order")
	}
	for i, pinned := range c.checkpoint.SHA256 {
		if actual := shards[i]; evidence.Digest(pinned) != actual.SHA256 {
			return evidence.Problemf(evidence.CauseBadCheckpoint,
				"the SHA-256 of %s is %s, but the config's sha256 is %s", actual.Name, actual.SHA256, pinned).
				Then("download the file again, or correct sha256")
		}
	}
	return nil
}
