package doctor

import (
	"slices"

	"golang.org/x/mod/semver"
	"gopkg.in/yaml.v3"

	"census/harness/evidence"
)

const (
	// nvidia-ctk writes version 0.7 of CDI from its release 1.19 on, and podman reads that from 5.1 on.
	newCDI, firstPodmanForNewCDI = "v0.7.0", "v5.1.0"
	oldCDIFlag                   = " --feature-flag no-additional-gids-for-device-nodes"
)

// checkCDI looks for a description of the NVIDIA GPUs that this podman can read. It ignores one that it cannot.
func (e *examination) checkCDI() {
	version := e.podmanVersion()
	oldPodman := semver.IsValid("v"+version) && semver.Compare(semver.MajorMinor("v"+version), firstPodmanForNewCDI) < 0
	var tooNew, itsVersion string
	for _, file := range slices.Concat(e.Root.Glob("etc/cdi/*"), e.Root.Glob("var/run/cdi/*")) {
		var spec struct {
			Kind    string `yaml:"kind"`
			Version string `yaml:"cdiVersion"`
		}
		if yaml.Unmarshal([]byte(e.Root.Read(file)), &spec) != nil || spec.Kind != "nvidia.com/gpu" {
			continue
		}
		if !oldPodman || semver.Compare("v"+spec.Version, newCDI) < 0 {
			e.pass("devices", "/%s describes the NVIDIA GPUs to podman", file)
			return
		}
		tooNew, itsVersion = file, spec.Version
	}
	if tooNew != "" {
		const refresh = "; if nvidia-cdi-refresh.service writes that file, put " +
			"NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS=no-additional-gids-for-device-nodes in " +
			"/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env too"
		e.fail("devices", evidence.CauseGPUUnused,
			"`sudo nvidia-ctk cdi generate"+oldCDIFlag+" --output=/"+tooNew+"`"+refresh,
			"/%s has cdiVersion %s, which podman %s cannot read", tooNew, itsVersion, version)
		return
	}
	fix := "install the NVIDIA Container Toolkit, then run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
	if oldPodman {
		fix += "; from its release 1.19 on, add" + oldCDIFlag
	}
	// containers.conf may name other folders, so this is not certain.
	e.warn("devices", fix, "no file in /etc/cdi or /var/run/cdi describes the NVIDIA GPUs to podman")
}

// podmanVersion is empty where podman is not used or did not start.
func (e *examination) podmanVersion() string {
	if e.Runtime == nil {
		return ""
	}
	return e.Runtime.Version()
}
