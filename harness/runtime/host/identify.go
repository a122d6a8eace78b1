package host

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/redact"
	"census/harness/runtime"
)

// pathOf is the PATH of an image's processes.
func pathOf(image string) []string {
	path := filepath.SplitList(os.Getenv("PATH"))
	if image == config.OnPath {
		return path
	}
	return slices.Insert(path, 0, image)
}

// Identify hashes an engine's programs and libraries. The name is their folder, or config.OnPath.
func (r *Runtime) Identify(ctx context.Context, name string, parts runtime.Parts) (runtime.Image, error) {
	searched := []string{name}
	if name == config.OnPath {
		searched = pathOf(name)
	}
	files, err := parts(searched)
	if err != nil {
		return runtime.Image{}, err
	}
	versions, stamps := evidence.Fields{}, map[string]store.Stamp{}
	for _, file := range files {
		hashed, known := r.cache.KnownHash(file)
		if !known {
			if hashed, err = r.cache.Hash(ctx, file); err != nil {
				return runtime.Image{}, fmt.Errorf("hash the engine's programs: %w", err)
			}
		}
		stamps[file] = hashed.Stamp
		addVersion(versions, partName(file), hashed.SHA256.Short())
	}
	records, err := packageRecords(ctx, files, pathOf(name))
	if err != nil {
		return runtime.Image{}, err
	}
	for _, record := range records {
		if stamps[record], err = store.StampOf(record); err != nil {
			return runtime.Image{}, fmt.Errorf("list the engine's Python packages: %w", err)
		}
		name, version, _ := strings.Cut(strings.TrimSuffix(filepath.Base(record), filepath.Ext(record)), "-")
		addVersion(versions, "python:"+name, version)
	}
	return runtime.Image{
		ID: name, Digest: evidence.ProgramsField(versions), Files: files, Stamps: stamps, State: stateOf(ctx, files),
	}, nil
}

// addVersion keeps every version of a part that is there more than once, since any of them may be
// the one that is loaded.
func addVersion(versions evidence.Fields, part, version string) {
	if earlier, known := versions[part]; !known {
		versions[part] = version
	} else if !slices.Contains(strings.Split(earlier, ","), version) {
		versions[part] = earlier + "," + version
	}
}

var libraryVersion = regexp.MustCompile(`(\.\d+)+(\.dylib)?$`)

// partName leaves out a library's version, so that two builds' libraries of one name can be set side by side.
func partName(file string) string { return libraryVersion.ReplaceAllString(filepath.Base(file), "$2") }

var linkedLibrary = regexp.MustCompile(`(?m)=> (/.*) \(0x[0-9a-f]+\)$`)

// stateOf is what else on this host can move the numbers: the libraries that the files load, such as
// cuBLAS, and the variables that are passed on. Like a new driver, a change in them ends reuse.
func stateOf(ctx context.Context, files []string) evidence.Fields {
	state := evidence.Fields{}
	for _, name := range gpuVariables {
		// Slurm sets these anew for each job, and census then chooses the GPU itself.
		overruled := strings.HasSuffix(name, "_VISIBLE_DEVICES") && machine.AssignedDevices() != nil
		if value, set := os.LookupEnv(name); set && !overruled {
			state[name] = redact.Home(strconv.Quote(value))
		}
	}
	libraries := evidence.Fields{}
	// Asking takes time for each file, and the first program's answer covers most of the others.
	linked := linkedBy(ctx, files[:1])
	others := slices.DeleteFunc(slices.Clone(files[1:]), func(file string) bool {
		return slices.Contains(linked, file)
	})
	for _, library := range append(linked, linkedBy(ctx, others)...) {
		if stamp, err := store.StampOf(library); err == nil && !slices.Contains(files, library) {
			libraries[filepath.Base(library)] = fmt.Sprint(stamp.Bytes, stamp.Modified)
		}
	}
	if len(libraries) > 0 {
		state["libraries"] = store.DigestOf(fmt.Append(nil, libraries)).Short()
	}
	return state
}

// linkedBy lists the libraries that some files load, with symlinks resolved.
func linkedBy(ctx context.Context, files []string) (libraries []string) {
	// It fails for a script or no file, and macOS has none.
	listing, _ := exec.CommandContext(ctx, "ldd", files...).Output()
	for _, match := range linkedLibrary.FindAllStringSubmatch(string(listing), -1) {
		if library, err := filepath.EvalSymlinks(match[1]); err == nil {
			libraries = append(libraries, library)
		}
	}
	return libraries
}
