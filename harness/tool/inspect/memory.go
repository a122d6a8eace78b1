package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"

	"census/harness/config"
	"census/harness/machine"
	"census/harness/model/gguf"
)

const (
	// runtimeBytes allows for what the GPU's own runtime takes, which the estimator leaves out.
	runtimeBytes = 256 << 20
	leastContext = 512
	// longestArray covers any per-layer value. Of a vocabulary the estimator needs only the length.
	longestArray = 4096
	// mostArrays bounds how many are decoded, since an item then takes up to 16 times its size in the file.
	mostArrays = 256
	// maxBareGiB keeps an amount in MiB, as nvidia-smi prints it, from being taken for GiB.
	maxBareGiB = 1000
)

// GPU is the memory to fit into.
type GPU struct {
	// Name is empty for an amount that the user gave.
	Name  string `json:"name,omitempty"`
	Bytes int64  `json:"bytes"`
}

// HostGPU is all this host's GPUs of a back end together, or nil where none tells its memory.
func HostGPU(backend config.GPU) *GPU {
	facts, err := machine.Detect(backend, nil)
	if err != nil || facts.MemoryBytes == 0 {
		return nil
	}
	return &GPU{facts.GPUModel, facts.MemoryBytes}
}

var vramPattern = regexp.MustCompile(`(?i)^(\d{1,6}(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?$`)

// ParseVRAM reads an amount as GPUs are sold: 24, 24G and 24GB are all 24 GiB.
func ParseVRAM(text string) (*GPU, error) {
	if parts := vramPattern.FindStringSubmatch(text); parts != nil {
		amount, _ := strconv.ParseFloat(parts[1], 64)
		unit := map[string]float64{"m": 1 << 20, "": 1 << 30, "g": 1 << 30, "t": 1 << 40}[strings.ToLower(parts[2])]
		if bytes := int64(amount * unit); bytes > 0 && (parts[2] != "" || amount <= maxBareGiB) {
			return &GPU{Bytes: bytes}, nil
		}
	}
	return nil, fmt.Errorf("--vram %s: write an amount with its unit, such as 24GiB or 7800MiB", text)
}

// Memory is an estimate for llama.cpp with every layer on the GPU, flash attention and an F16 cache.
type Memory struct {
	Context int64 `json:"context"`
	// Bytes is the sum of the next three.
	Bytes        int64 `json:"bytes"`
	WeightBytes  int64 `json:"weight_bytes"`
	KVCacheBytes int64 `json:"kv_cache_bytes"`
	WorkingBytes int64 `json:"working_bytes"`
	// HostBytes is the RAM needed besides.
	HostBytes int64 `json:"host_bytes"`

	GPU  *GPU  `json:"gpu"`
	Fits *bool `json:"fits"`
	// FittingContext is the longest power of two that fits, where Context does not.
	FittingContext int64 `json:"fitting_context,omitempty"`
}

// EstimateMemory asks gguf-parser-go's estimator. The GPU may be nil.
func EstimateMemory(headers []*gguf.Header, context int64, gpu *GPU) (memory *Memory, err error) {
	defer func() {
		if cause := recover(); cause != nil { // as on a key of the wrong type
			memory, err = nil, fmt.Errorf("the estimator cannot follow this header (%v)", cause)
		}
	}()
	file := parserFile(headers)
	switch {
	case context == 0 || context > math.MaxInt32:
		return nil, errors.New("the header gives no usable context length; name one with --ctx")
	case len(file.TensorInfos) == 0:
		return nil, errors.New("the header lists no tensors")
	}
	memory = estimate(file, context)
	memory.GPU = gpu
	if gpu == nil {
		return memory, nil
	}
	memory.Fits = new(memory.Bytes <= gpu.Bytes)
	for shorter := int64(leastContext); !*memory.Fits && shorter < context &&
		estimate(file, shorter).Bytes <= gpu.Bytes; shorter *= 2 {
		memory.FittingContext = shorter
	}
	return memory, nil
}

func estimate(file *parser.GGUFFile, context int64) *Memory {
	run := file.EstimateLLaMACppRun(parser.WithLLaMACppContextSize(int32(context)), parser.WithFlashAttention())
	ram, gpu := run.Devices[0], run.Devices[1]
	memory := &Memory{
		Context:      context,
		WeightBytes:  int64(gpu.Weight.Sum()),
		KVCacheBytes: int64(gpu.KVCache.Sum()),
		WorkingBytes: int64(gpu.Footprint+gpu.Computation.Sum()) + runtimeBytes,
		HostBytes:    int64(ram.Footprint + ram.Weight.Sum() + ram.KVCache.Sum() + ram.Computation.Sum()),
	}
	memory.Bytes = memory.WeightBytes + memory.KVCacheBytes + memory.WorkingBytes
	if min(memory.Bytes, memory.WeightBytes, memory.KVCacheBytes, memory.WorkingBytes, memory.HostBytes) < 0 {
		panic("its sizes overflow")
	}
	return memory
}

// parserFile fills in what the library would have parsed. Its own readers are slower, and send the token to any host.
func parserFile(headers []*gguf.Header) *parser.GGUFFile {
	file, decoded := &parser.GGUFFile{}, 0
	for key, value := range headers[0].Metadata {
		pair := parser.GGUFMetadataKV{Key: key, ValueType: parser.GGUFMetadataValueType(value.Kind)}
		if value.Kind == gguf.Array {
			array := parser.GGUFMetadataKVArrayValue{
				Type: parser.GGUFMetadataValueType(value.ItemKind()), Len: uint64(value.Len()),
			}
			if value.Len() <= longestArray && value.ItemKind() != gguf.Array && decoded < mostArrays {
				array.Array, decoded = value.Any().([]any), decoded+1
			}
			pair.Value = array
		} else {
			pair.Value = value.Any()
		}
		file.Header.MetadataKV = append(file.Header.MetadataKV, pair)
	}
	for _, header := range headers {
		for _, tensor := range header.Tensors {
			file.TensorInfos = append(file.TensorInfos, parserTensor(tensor))
			file.ModelSize += parser.GGUFBytesScalar(tensor.Bytes)
		}
		file.Size += parser.GGUFBytesScalar(header.DataOffset)
	}
	file.Size += file.ModelSize
	return file
}

// parserTensor passes a type that the library may not know as so many bytes a row.
func parserTensor(tensor gguf.Tensor) parser.GGUFTensorInfo {
	info := parser.GGUFTensorInfo{
		Name: tensor.Name, Type: parser.GGMLType(tensor.Type), NDimensions: uint32(len(tensor.Shape)),
	}
	shape := slices.Clone(tensor.Shape)
	if _, known := info.Type.Trait(); (!known || !tensor.Type.Known()) && tensor.Elements() > 0 && len(shape) > 0 {
		info.Type, shape[0] = parser.GGMLTypeI8, cmp.Or(tensor.Bytes/(tensor.Elements()/shape[0]), 1)
	}
	for _, length := range shape {
		info.Dimensions = append(info.Dimensions, uint64(length))
	}
	return info
}
