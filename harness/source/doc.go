// Package source turns what a config says of its checkpoints and texts into local
// files: globs into rows, hf:// addresses into the Hub's cache, URLs into census's own.
//
// # Globs
//
// A backslash escapes a character, but a path that exists is never read as a pattern. A local file is known by its
// first bytes, so it needs no extension. Under engine openai, any folder with a config.json is a model too. With
// several globs, each row's name starts with its entry's.
//
// A glob leaves out a file that has an entry of its own under the same knobs. It also leaves out backups, hidden
// files, and pieces such as m.gguf.part1of2. A draft head is known by a name that starts with mtp-, dflash-,
// eagle3- or dspark-, by its architecture, or by a missing first layer. On the Hub, one of those words anywhere in
// a name marks a draft head, and so does a folder called MTP.
//
// A file is still being written in any of these cases:
//   - It was written in the last 5 minutes, and is shorter than its header says, lacks a shard or is open for
//     writing.
//   - It is short and open for writing, however old.
//   - It changes within a second of its last write.
//
// # What is downloaded
//
// llama.cpp needs the file or all its shards. halogen also needs the files that it picks up from beside it, and any
// that a knob asks for. The Python engines need the safetensors, JSON, template, tokenizer and .py files at the top
// of the folder, and no other format of the weights. Engine openai gets a file, or everything in a folder.
package source
