package machine

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"census/harness/evidence"
)

// querySMI returns nvidia-smi's rows for one GPU. Memory is in MiB, and a value that the GPU lacks is "[N/A]".
func querySMI(gpu GPU, subject string, columns ...string) ([][]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nvidia-smi", "--id="+gpu.Address,
		"--query-"+subject+"="+strings.Join(columns, ","), "--format=csv,noheader,nounits")
	cmd.WaitDelay = time.Second
	output, err := cmd.Output()
	var rows [][]string
	for line := range strings.Lines(string(output)) {
		if row := strings.SplitN(strings.TrimSpace(line), ", ", len(columns)); len(row) == len(columns) {
			rows = append(rows, row)
		}
	}
	if err != nil || subject == "gpu" && len(rows) != 1 {
		return nil, evidence.Problemf(evidence.CauseGPUFault, "nvidia-smi cannot read the GPU at %s: %s",
			gpu.Address, words(string(output), errorText(err))).
			Then("make `nvidia-smi` work; after a driver upgrade that takes a reboot")
	}
	return rows, nil
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// describeNVIDIA does not read /proc, whose firmware fields are blank while the GPU is unused.
func describeNVIDIA(gpu GPU) (description, error) {
	rows, err := querySMI(gpu, "gpu", "driver_version", "vbios_version", "memory.total", "name")
	if err != nil {
		return description{}, err
	}
	row := rows[0]
	return description{row[3], "nvidia " + row[0], row[1], mebibytes(row[2])}, nil
}

func mebibytes(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n << 20
}

// UUID names an NVIDIA GPU to CUDA.
func (gpu GPU) UUID() (string, error) {
	rows, err := querySMI(gpu, "gpu", "uuid")
	if err != nil {
		return "", err
	}
	return rows[0][0], nil
}
