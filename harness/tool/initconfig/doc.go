// Package initconfig writes a first config: a preset as it is, or one fitted to some
// checkpoints and this host's GPU. It never replaces a file.
//
// For safetensors it takes the first Python under --programs or on PATH that has an engine, or else vLLM's image.
// MLX weights go to mlx, and other quantised ones to vllm if it is there. Unquantised ones go to the same engine as
// those, or else to transformers.
//
// The runtime is podman, unless --programs names a llama.cpp, or this host has one and no podman. The GPU is then
// what that llama.cpp finds. The reference gets n-gpu-layers if it would not fit the GPU. Gates on absolute numbers
// depend on the model, so they are left as comments.
package initconfig
