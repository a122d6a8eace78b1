// Package libllama calls the llama.cpp library of the image that it runs in. It needs no cgo
// and knows no struct's whole layout, so one binary serves builds that are years apart.
// All calls must come from one locked thread.
package libllama

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ebitengine/purego"

	"census/harness/evidence"
)

// Library is a loaded libllama. Its pointers are opaque.
type Library struct {
	// Path is the library's file, with symlinks resolved.
	Path   string
	handle uintptr

	loadBackends, initBackend func()
	deviceCount               func() uint64
	device                    func(index uint64) uintptr
	deviceName, deviceText    func(device uintptr) string
	deviceType                func(device uintptr) int32
	systemInfo                func() string

	loadModel  func(path string, p params) uintptr
	vocabulary func(model uintptr) uintptr
	tokenCount func(vocabulary uintptr) int32
	addsBOS    func(vocabulary uintptr) bool
	bos        func(vocabulary uintptr) int32
	tokenize   func(vocabulary uintptr, text []byte, length int32, tokens []int32, room int32, addSpecial, parseSpecial bool) int32

	newContext  func(model uintptr, p params) uintptr
	setThreads  func(context uintptr, threads, batchThreads int32)
	memory      func(context uintptr) uintptr
	clearMemory func(memory uintptr, data bool)
	run         runner
	logits      func(context uintptr, index int32) *float32
}

func unsupported(format string, args ...any) *evidence.Problem {
	return evidence.Problemf(evidence.CauseUnsupported, format, args...).
		Then("use a stock llama.cpp image of build 5649 or newer, or set stages.ppl.scorer to llama-perplexity")
}

// Programs are those of llama.cpp's that census runs, or finds a build by.
var Programs = []string{"llama-server", "llama-perplexity", "llama-quantize", "llama"}

// Open loads the library of the programs in a folder, and its back ends.
// Without a folder, it looks where an image may keep them. A process loads one library, once.
func Open(programs string) (*Library, error) {
	if opened != nil {
		return opened, nil
	}
	var elsewhere []string
	if programs == "" {
		programs = programDir()
		elsewhere = append(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), systemFolders...)
	} else {
		programs, _ = filepath.EvalSymlinks(programs) // no library is found in a folder that is gone
	}
	path := findLibrary(programs, elsewhere)
	if path == "" {
		return nil, unsupported("the image has no libllama.so, so it is a static build or not llama.cpp")
	}
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, unsupported("cannot load %s: %v", path, err)
	}
	l := &Library{Path: path, handle: handle}
	if err := l.bind(); err != nil {
		return nil, err
	}
	// ggml looks for plug-in back ends in a folder fixed when it was built, beside the running
	// program, and in the working folder. Only the last can be made to fit census.
	if programs == "" {
		programs = filepath.Dir(path)
	}
	if err := os.Chdir(programs); err != nil {
		return nil, err
	}
	l.loadBackends()
	l.initBackend()
	opened = l
	return l, nil
}

var opened *Library

func programDir() string {
	for _, name := range append(slices.Clone(Programs), "llama-cli") {
		if path, err := exec.LookPath(name); err == nil {
			path, _ = filepath.EvalSymlinks(path)
			return filepath.Dir(path)
		}
	}
	return ""
}

var systemFolders = []string{"/usr/local/lib*", "/usr/lib*", "/usr/lib/*-linux-gnu", "/usr/lib/*-linux-gnu/llama"}

// findLibrary looks beside the programs, then in their prefix, and then in some other folders, which may be patterns.
func findLibrary(programs string, elsewhere []string) string {
	var found []string
	if programs != "" {
		prefix := filepath.Dir(programs)
		found = slices.Concat(match(programs, "libllama.*"), match(prefix, "lib*/libllama.*"),
			match(prefix, "lib/*-linux-gnu/libllama.*"), match(prefix, "lib/*-linux-gnu/llama/libllama.*"))
	}
	for _, folder := range elsewhere {
		found = append(found, match("/", strings.TrimPrefix(filepath.Join(folder, "libllama.*"), "/"))...)
	}
	return cmp.Or(found...)
}

// Near lists the libraries of the programs in a folder: libllama, what it rests on, and the plug-in back ends.
func Near(programs string) (libraries []string) {
	library := findLibrary(programs, nil)
	if library == "" {
		return nil
	}
	for _, pattern := range []string{"libllama*", "libmtmd*", "libggml*", "ggml/*/libggml*"} {
		libraries = slices.Concat(libraries, match(programs, pattern), match(filepath.Dir(library), pattern))
	}
	// Homebrew has ggml and its back ends in a package of their own, which is upgraded separately.
	if homebrew, _, found := strings.Cut(library, "/Cellar/llama.cpp/"); found {
		libraries = append(libraries, match(homebrew, "opt/ggml/lib*/libggml*")...)
	}
	libraries = slices.DeleteFunc(libraries, func(other string) bool { return other == library })
	return append([]string{library}, slices.Compact(slices.Sorted(slices.Values(libraries)))...)
}

// plainLibraryName allows for the dots in the names of back ends, such as libggml-cpu-armv8.2_1.so.
var plainLibraryName = regexp.MustCompile(`(\.so(\.\d+)?|^[^.]+(\.\d+)?\.dylib)$`)

// match gives the shared libraries that a pattern names within a folder, with symlinks resolved. It goes by
// the names that programs load, since earlier builds may have left files behind under full version numbers.
func match(folder, pattern string) (libraries []string) {
	names, _ := fs.Glob(os.DirFS(folder), pattern) // a bad pattern matches nothing
	for _, name := range names {
		if library, err := filepath.EvalSymlinks(filepath.Join(folder, name)); err == nil &&
			plainLibraryName.MatchString(filepath.Base(name)) {
			libraries = append(libraries, library)
		}
	}
	return libraries
}

// binding is a function of the library, and a pointer to the Go function that will call it.
type binding struct {
	name string
	into any
}

func (l *Library) bind() (err error) {
	if l.run, err = l.bindRunner(); err != nil {
		return err
	}
	return l.bindAll([]binding{
		{"ggml_backend_load_all", &l.loadBackends},
		{"ggml_backend_dev_count", &l.deviceCount},
		{"ggml_backend_dev_get", &l.device},
		{"ggml_backend_dev_name", &l.deviceName},
		{"ggml_backend_dev_description", &l.deviceText},
		{"ggml_backend_dev_type", &l.deviceType},
		{"llama_backend_init", &l.initBackend},
		{"llama_print_system_info", &l.systemInfo},
		{"llama_model_load_from_file", &l.loadModel},
		{"llama_model_get_vocab", &l.vocabulary},
		{"llama_vocab_n_tokens", &l.tokenCount},
		{"llama_vocab_get_add_bos", &l.addsBOS},
		{"llama_vocab_bos", &l.bos},
		{"llama_tokenize", &l.tokenize},
		{"llama_init_from_model", &l.newContext},
		{"llama_set_n_threads", &l.setThreads},
		{"llama_get_memory", &l.memory},
		{"llama_memory_clear", &l.clearMemory},
		{"llama_get_logits_ith", &l.logits},
	}...)
}

func (l *Library) bindAll(functions ...binding) error {
	for _, function := range functions {
		address, err := l.symbol(function.name)
		if err != nil {
			return err
		}
		purego.RegisterFunc(function.into, address)
	}
	return nil
}

func (l *Library) symbol(name string) (uintptr, error) {
	address, err := purego.Dlsym(l.handle, name)
	if err != nil {
		return 0, unsupported("%s has no %s, so it is a fork, or too old or too new", l.Path, name)
	}
	return address, nil
}

// Device is something that ggml can compute on.
type Device struct {
	// Name is the back end's and a number, such as ROCm0.
	Name, Description string
	GPU               bool
}

// Devices lists the devices of the back ends that loaded. ggml skips a broken one in silence.
func (l *Library) Devices() []Device {
	const discrete, integrated = 1, 2
	devices := make([]Device, l.deviceCount())
	for i := range devices {
		device := l.device(uint64(i))
		kind := l.deviceType(device)
		devices[i] = Device{l.deviceName(device), l.deviceText(device), kind == discrete || kind == integrated}
	}
	return devices
}

// GGML gives ggml's version and the commit that it was built from, which is usually llama.cpp's.
// libllama has no build number of its own. It is empty for a build too old to say.
func (l *Library) GGML() string {
	var version, commit func() string
	if l.bindAll(binding{"ggml_version", &version}, binding{"ggml_commit", &commit}) != nil {
		return ""
	}
	return version() + ", commit " + commit()
}

// SystemInfo lists the back ends' features.
func (l *Library) SystemInfo() string { return l.systemInfo() }
