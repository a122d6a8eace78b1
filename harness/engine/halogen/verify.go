package halogen

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
)

const checkVerify = "halogen verify"

func (halogen) VerifyProtocol() (evidence.Fields, bool) {
	return evidence.Fields{"verifier": "halogen/1 or " + gguf.VerifierName}, true
}

func (halogen) Verify(ctx context.Context, s *engine.Session) (model.Verification, error) {
	found, err := readHeader(s.Weights())
	if err != nil {
		return model.Verification{}, err
	}
	if found.gguf { // which halogen cannot verify
		return new(gguf.Verifier).Verify(ctx, model.Shards(s.Files), s.Progress)
	}
	s.Progress("verifying", 0, 0)
	spec := fileSpec(s, "verify")
	stdout, err := runTool(ctx, s, spec)
	checks, err := readVerdict(strings.ReplaceAll(stdout, spec.Env[envCheckpoint], "FILE"), err)
	if err != nil {
		return model.Verification{}, err
	}
	zeros, err := zeroTensors(s.Weights())
	if err != nil {
		return model.Verification{}, err
	}
	verification := model.Verification{Checks: append(checks, model.Check(zeros)), Zeros: zeros}
	// A file that fails may still be accepted and need its size in a table, so inspect is asked either way.
	if inspection, err := Inspect(ctx, s); err == nil {
		verification.Model = inspection.Model()
	} else if ctx.Err() != nil {
		return model.Verification{}, err
	} else if checks[0].Outcome == evidence.Pass {
		s.Noticef("bits per weight are unknown, because `inspect` failed: %v", err)
	}
	return verification, nil
}

// zeroTensors finds the tensors that were written as zeros. halogen's checksums catch any that became zeros later.
// Such a tensor's checksum is zero, so hardly any other is read.
func zeroTensors(path string) ([]evidence.Zeros, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var tensors []model.Tensor
	for entry := range table(file) {
		tensor := model.Tensor{Name: entry.name, Dimensions: entry.dimensions}
		if entry.checksum == 0 && entry.bytes > 0 && allZero(io.NewSectionReader(file, entry.offset, entry.bytes)) {
			tensor.Zeros.Share = 1
		}
		tensors = append(tensors, tensor)
	}
	return model.Zeros(tensors), nil
}

func allZero(payload *io.SectionReader) bool {
	piece := make([]byte, 64<<10)
	for left := payload.Size(); left > 0; {
		n, _ := payload.Read(piece) // halogen's own check reports a file that ends early
		if n == 0 || bytes.Count(piece[:n], []byte{0}) < n {
			return false
		}
		left -= int64(n)
	}
	return true
}

var (
	// A verdict goes on in indented lines.
	verdictPattern  = regexp.MustCompile(`(?m)^(PASS|FAIL) (?:(cannot open) .*|.*?: (.*(?:\n  .*)*))`)
	problemsPattern = regexp.MustCompile(`^(\d+) (problems?); the first: (.*)`)
)

// readVerdict needs the text and the exit code to agree: exit 1 alone also means that the entrypoint gave up.
func readVerdict(stdout string, runErr error) ([]evidence.Check, error) {
	verdict := verdictPattern.FindStringSubmatch(stdout)
	var exit *engine.ExitError
	failed := verdict != nil && verdict[1] == "FAIL" && errors.As(runErr, &exit)
	switch {
	case failed && verdict[2] != "":
		return nil, evidence.Problemf(evidence.CausePermission, "the verifier cannot open the checkpoint").
			Then("check that you may read it, and its SELinux label")
	case failed && exit.Code == 1:
		return []evidence.Check{{Name: checkVerify, Outcome: evidence.Fail, Detail: describeFailure(verdict[3])}}, nil
	case runErr != nil:
		return nil, runErr
	case verdict == nil:
		return nil, badOutput(stdout, "`verify` printed neither PASS nor FAIL")
	case verdict[1] == "FAIL":
		return nil, badOutput(stdout, "`verify` printed FAIL but ended with exit code 0")
	}
	checks := []evidence.Check{
		{Name: checkVerify, Outcome: evidence.Pass, Detail: strings.ReplaceAll(verdict[3], "\n  ", " ")},
	}
	if strings.Contains(checks[0].Detail, "geometry checked on 0 tensors") {
		checks = append(checks, evidence.Check{
			Name: "geometry", Outcome: evidence.Unchecked, Detail: "halogen knows the shape of none of these tensors",
		})
	}
	return checks, nil
}

// describeFailure keeps the count and the first few problems. The stored output has the rest.
func describeFailure(text string) string {
	const shown = 3
	lines := strings.Split(text, "\n  ")
	counted := problemsPattern.FindStringSubmatch(lines[0])
	if counted == nil {
		return lines[0]
	}
	problems := []string{counted[3]}
	for _, line := range lines[1:] {
		if len(problems) < shown && line != counted[3] && !strings.HasPrefix(line, "...") {
			problems = append(problems, line)
		}
	}
	if more := count(counted[1]) - int64(len(problems)); more > 0 {
		problems = append(problems, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("%s %s: %s", counted[1], counted[2], strings.Join(problems, "; "))
}
