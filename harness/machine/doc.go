// Package machine reads the machine that census runs on: its GPUs, their memory and
// the state that decides reuse. It also keeps two censuses off one GPU.
//
// An AMD GPU's model is its instruction set, PCI ID and revision, and its driver and firmware come from sysfs. For
// NVIDIA, all of these come from nvidia-smi. Memory counts as freed once its use is within 1 GiB of the level
// before the stage.
package machine
