package podman

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/runtime"
)

const (
	// Root in a rootless container is the caller outside it. Any other USER could
	// neither read the caller's private files nor write a dump.
	containerUser = "0:0"
	loopback      = "127.0.0.1"
	// sharedMemoryGiB replaces podman's 64 MiB, which is too little for vLLM's workers and for NCCL.
	// Only what is written there takes memory.
	sharedMemoryGiB = 16
	// keepGroupsAnnotation is what the command line makes of --group-add keep-groups.
	keepGroupsAnnotation = "run.oci.keep_original_groups"
)

// object is part of podman's SpecGenerator, whose own package needs C headers to build.
type object = map[string]any

// setting is one choice about a container, as `podman run` takes it and as the API does.
type setting struct {
	flags   string
	request object
}

// settingsOf lists all that a container gets beside its image, program, variables and mounts.
func settingsOf(spec runtime.Spec) []setting {
	settings := []setting{
		{"--user=" + containerUser, object{"user": containerUser}},
		// The other way to read a mount under SELinux is to relabel the user's files.
		{"--security-opt=label=disable", object{"selinux_opts": []string{"disable"}}},
		// Output may quote the corpus, so it goes to census alone.
		{"--log-driver=none", object{"log_configuration": object{"driver": "none"}}},
		{"--no-healthcheck", object{"healthconfig": object{"Test": []string{"NONE"}}}},
	}
	add := func(flags string, request object) { settings = append(settings, setting{flags, request}) }
	if spec.Port == 0 {
		add("--network=none --http-proxy=false", object{"netns": object{"nsmode": "none"}, "httpproxy": false})
	} else {
		mapping := object{"host_ip": loopback, "container_port": spec.Port}
		add(fmt.Sprintf("-p %s::%d", loopback, spec.Port), object{"portmappings": []object{mapping}, "httpproxy": true})
	}
	if spec.StopTimeout > 0 {
		seconds := int(math.Ceil(spec.StopTimeout.Seconds()))
		add(fmt.Sprint("--stop-timeout=", seconds), object{"stop_timeout": seconds})
	}
	granted := grantsOf(spec, machine.This)
	if len(granted.devices) > 0 {
		var devices []specs.LinuxDevice
		for _, path := range granted.devices {
			devices = append(devices, specs.LinuxDevice{Path: path})
		}
		add("--device "+strings.Join(granted.devices, " --device "), object{"devices": devices})
	}
	if granted.keepGroups {
		add("--group-add keep-groups", object{"annotations": object{keepGroupsAnnotation: "1"}})
	}
	if granted.rocm {
		limit, capped := MemlockCap()
		if !capped {
			limit = math.MaxUint64
		}
		add("--ipc=host", object{"ipcns": object{"nsmode": "host"}})
		add(fmt.Sprintf("--ulimit memlock=%[1]d:%[1]d", int64(limit)), // no limit comes out as -1
			object{"r_limits": []specs.POSIXRlimit{{Type: "memlock", Soft: limit, Hard: limit}}})
		add("--security-opt seccomp=unconfined", object{"seccomp_profile_path": "unconfined"})
	} else {
		add(fmt.Sprintf("--shm-size=%dg", sharedMemoryGiB), object{"shm_size": int64(sharedMemoryGiB) << 30})
	}
	return settings
}

// createRequest says to the API what CommandLine says to the shell.
func createRequest(spec runtime.Spec, name string) (object, error) {
	mounts := make([]specs.Mount, len(spec.Mounts))
	for i, mount := range spec.Mounts {
		source, err := resolve(mount.Source)
		if err != nil {
			return nil, evidence.Problemf(explain("", err).Cause, "cannot mount %s: %v", mount.Source, err).
				Then("check the path and its permissions")
		}
		mounts[i] = specs.Mount{
			Type: "bind", Source: source, Destination: mount.Target, Options: []string{"rbind", modeOf(mount)},
		}
	}
	request := object{
		"name": name, "image": spec.Image, "command": spec.Args, "env": envOf(spec), "mounts": mounts,
		"sdnotifyMode": "ignore",
	}
	if spec.Owner != "" {
		request["labels"] = object{ownerLabel: spec.Owner}
	}
	if spec.Entrypoint != nil {
		request["entrypoint"] = spec.Entrypoint
	}
	for _, setting := range settingsOf(spec) {
		maps.Copy(request, setting.request)
	}
	return request, nil
}

// MemlockCap is the hard limit that a rootless container of the private service cannot exceed.
// Asked for more, podman 5 lowers it without a word and podman 4.3 fails.
func MemlockCap() (bytes uint64, capped bool) {
	var limit unix.Rlimit
	if os.Geteuid() == 0 || !OwnService() || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return 0, false
	}
	return limit.Max, limit.Max != unix.RLIM_INFINITY
}

func resolve(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func modeOf(mount runtime.Mount) string {
	if mount.Writable {
		return "rw"
	}
	return "ro"
}
