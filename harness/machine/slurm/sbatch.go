package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/display"
)

// The commands of census that Slurm runs.
const (
	JobCommand    = "slurm-job"
	GatherCommand = "slurm-gather"
)

// Options are what a submission asks of Slurm.
type Options struct {
	Partition, Time, Account string
	// Gres goes to the jobs that load a model. It defaults to one GPU, unless the config has none.
	Gres string
	// Sbatch holds further options for every job.
	Sbatch []string
}

func (o Options) gres(cfg *config.Config) string {
	if cfg.GPU == config.NoGPU {
		return o.Gres
	}
	return cmp.Or(o.Gres, "gpu:1")
}

// sbatch is the arguments that submit a job, whose parents have their IDs.
func (s *Submission) sbatch(job *Job) []string {
	args := []string{
		"--parsable", "--job-name=census " + job.Title, "--export=ALL", "--chdir=" + s.plan.Config.Dir,
		"--output=" + strings.ReplaceAll(s.Dir, "%", "%%") + "/%j.log", "--open-mode=append",
	}
	option := func(name, value string) {
		if value != "" {
			args = append(args, "--"+name+"="+value)
		}
	}
	option("partition", s.options.Partition)
	option("time", s.options.Time)
	option("account", s.options.Account)
	if job.gpu {
		option("gres", s.options.gres(s.plan.Config))
	}
	var conditions []string
	for kind, parents := range map[string][]*Job{"afterok": job.needs, "afterany": job.follows} {
		if len(parents) > 0 {
			conditions = append(conditions, kind+":"+strings.Join(ids(parents), ":"))
		}
	}
	slices.Sort(conditions)
	if len(conditions) > 0 {
		args = append(args, "--dependency="+strings.Join(conditions, ","), "--kill-on-invalid-dep=yes")
	}
	// With exec, the signal of scancel reaches census and not a shell.
	return slices.Concat(args, s.options.Sbatch, []string{"--wrap=exec " + display.Shell(s.command(job)...)})
}

func (s *Submission) command(job *Job) []string {
	if job == s.Gather {
		return []string{s.binary, GatherCommand, s.Dir}
	}
	words := slices.Concat([]string{s.binary, JobCommand, s.Dir}, job.words,
		[]string{"--only=" + job.Planned[0].Checkpoint})
	for _, corpus := range job.corpora {
		words = append(words, "--corpus="+corpus)
	}
	if job.feeds != "" {
		words = append(words, "--feeds="+string(job.feeds))
	}
	return words
}

func ids(jobs []*Job) []string {
	list := make([]string, len(jobs))
	for i, job := range jobs {
		list[i] = job.ID
	}
	return list
}

// call runs one of Slurm's commands and returns its output.
func call(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	// Jobs must not inherit the GPUs of an allocation that submits them, nor squeue the user's filters.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"SLURM_STEP_GPUS=", "SLURM_JOB_GPUS=", "SQUEUE_"},
			func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("there is no %s on the PATH; submit from a Slurm login node, or use `census run` here",
			program)
	case err != nil:
		return "", errors.New(cmp.Or(strings.TrimSpace(stderr.String()), program+": "+err.Error()))
	}
	return strings.TrimSpace(string(output)), nil
}
