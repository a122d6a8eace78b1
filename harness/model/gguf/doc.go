// Package gguf reads, checks and writes GGUF files, llama.cpp's checkpoint format.
// Reading a header decides only whether it can be understood. Whether the file
// behind it is sound is for TableFaults, Header.End and WeightScan to say.
//
// The scan checks every weight of a plain float type, and the scale and any minimum of each quantised block. It has
// nothing to check in NVFP4 and the integer types, where every bit pattern is finite. Verifying does not notice a
// tensor that the architecture needs and the file never had; loading the model does.
package gguf
