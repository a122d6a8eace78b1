package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/run"
)

// Submission is a census in Slurm's hands. Its folder is in the cache, since logs may quote the corpus:
//
//	submission.json   this
//	<job id>.log      a job's output
//	<job id>.json     its run's record
//	census.json       the record of the whole census
type Submission struct {
	Dir     string    `json:"-"`
	Started time.Time `json:"started"`
	// ConfigText is the config as it was submitted, so that an edit cannot reach jobs that are still pending.
	ConfigPath string   `json:"config_path"`
	ConfigText []byte   `json:"config_text"`
	Fresh      bool     `json:"fresh"`
	Quick      bool     `json:"quick"`
	Notices    []string `json:"notices"`
	// KillWait is the time that Slurm leaves between SIGTERM and SIGKILL.
	KillWait time.Duration `json:"kill_wait"`
	Jobs     []*Job        `json:"jobs"`
	Gather   *Job          `json:"-"`

	plan    *run.Plan
	options Options
	binary  string
}

const (
	cacheFolder  = "slurm"
	manifestName = "submission.json"
	wholeName    = "census.json"
)

// New splits a plan into jobs, and writes and submits nothing.
func New(plan *run.Plan, options Options) (*Submission, error) {
	cfg, now := plan.Config, time.Now()
	if strings.Contains(string(cfg.Cache), `\`) {
		cfg.Problemf("cache", "Slurm cannot write logs to a path with a backslash; name another folder")
		return nil, cfg.Err()
	}
	s := &Submission{
		Started: now.UTC(), ConfigPath: filepath.Join(cfg.Dir, filepath.Base(cfg.File)),
		Fresh: plan.Options.Fresh, Quick: plan.Options.Quick, Notices: plan.Notices,
		Jobs: split(plan), plan: plan, options: options,
	}
	s.Dir, s.Gather = filepath.Join(string(cfg.Cache), cacheFolder, store.NewID(now)),
		&Job{Title: "gather", follows: s.Jobs}
	var textErr, binaryErr error
	s.ConfigText, textErr = os.ReadFile(s.ConfigPath)
	s.binary, binaryErr = os.Executable()
	return s, errors.Join(textErr, binaryErr)
}

// Open reads a submission's folder, and the config as it was.
func Open(dir string) (*Submission, *config.Config, error) {
	s := &Submission{Dir: dir}
	if err := s.read(manifestName, s); err != nil {
		return nil, nil, fmt.Errorf("%w; the cache must be on a file system that all nodes share", err)
	}
	cfg, err := config.Parse(s.ConfigPath, s.ConfigText)
	return s, cfg, err
}

// All is the measuring jobs and then the one that gathers them.
func (s *Submission) All() []*Job { return append(slices.Clone(s.Jobs), s.Gather) }

// Lines are the sbatch commands, each under a comment. JOB1, JOB2 and so on stand for the IDs that Slurm would give.
func (s *Submission) Lines() string {
	var text strings.Builder
	for i, job := range s.All() {
		job.ID = "JOB" + strconv.Itoa(i+1)
		fmt.Fprintf(&text, "# %s: %s\nsbatch %s\n", job.ID, display.Line(job.Title),
			display.Line(display.Shell(s.sbatch(job)...)))
	}
	return text.String()
}

// Submit submits every job or, if Slurm refuses one, takes back the others.
func (s *Submission) Submit(ctx context.Context) (err error) {
	if s.KillWait, err = killWait(ctx); err != nil {
		return err
	}
	if _, err := store.Cache(s.plan.Config.Cache).Dir(cacheFolder); err != nil {
		return err
	}
	if err := errors.Join(store.Results(s.plan.Config.Results).Check(), s.write(manifestName, s)); err != nil {
		return err
	}
	all := s.All()
	for i, job := range all {
		if err := s.submit(ctx, job); err != nil {
			return errors.Join(fmt.Errorf("submit %s: %w", job.Title, err),
				s.withdraw(context.WithoutCancel(ctx), all[:i]))
		}
	}
	return nil
}

var jobID = regexp.MustCompile(`(?m)^(\d+)(;.*)?$`)

func (s *Submission) submit(ctx context.Context, job *Job) error {
	if job == s.Gather { // which needs the IDs of the others
		if err := s.write(manifestName, s); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// An sbatch that is cut short may leave a job whose ID nobody knows.
	output, err := call(context.WithoutCancel(ctx), "sbatch", s.sbatch(job)...)
	if err != nil {
		return err
	}
	id := jobID.FindStringSubmatch(output)
	if id == nil {
		return fmt.Errorf("sbatch gave no job ID, but %q; check the --sbatch options", output)
	}
	job.ID = id[1]
	return nil
}

func (s *Submission) withdraw(ctx context.Context, submitted []*Job) error {
	if len(submitted) == 0 {
		return os.RemoveAll(s.Dir)
	}
	slices.Reverse(submitted) // or a child could start when its parent is cancelled
	if _, err := call(ctx, "scancel", ids(submitted)...); err != nil {
		return fmt.Errorf("take back the jobs so far: %w; run `scancel %s`", err, strings.Join(ids(submitted), " "))
	}
	return nil
}

// CancelLine is the command that cancels the whole census.
func (s *Submission) CancelLine() string {
	children := ids(s.All())
	slices.Reverse(children)
	return "scancel " + strings.Join(children, " ")
}

var killWaitLine = regexp.MustCompile(`(?m)^KillWait\s*=\s*(\d+) sec`)

func killWait(ctx context.Context) (time.Duration, error) {
	settings, err := call(ctx, "scontrol", "show", "config")
	if err != nil {
		return 0, err
	}
	seconds := killWaitLine.FindStringSubmatch(settings)
	if seconds == nil {
		return 0, errors.New("`scontrol show config` gave no KillWait; check that it is Slurm's own scontrol")
	}
	return time.ParseDuration(seconds[1] + "s")
}

func (s *Submission) write(name string, value any) error {
	content, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return err
	}
	return store.WriteFile(filepath.Join(s.Dir, name), content, store.Private)
}

func (s *Submission) read(name string, into any) error {
	content, err := os.ReadFile(filepath.Join(s.Dir, name))
	if err != nil {
		return err
	}
	return json.Unmarshal(content, into)
}

// record is a job's own run, or nil if it left none.
func (s *Submission) record(job *Job) *evidence.Run {
	whole := new(evidence.Run)
	if s.read(job.ID+".json", whole) != nil {
		return nil
	}
	return whole
}
