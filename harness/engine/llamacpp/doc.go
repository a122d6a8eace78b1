// Package llamacpp is the llama.cpp engine. It works with any stock image: the
// official ones, which keep their programs in /app, and those with the tools on PATH.
//
// The built-in scorer mounts census's own binary into the image and calls that image's libllama. llama-perplexity
// is not the default because it writes two bytes per vocabulary entry for each position, gives no per-position
// values, and exits 0 on NaN. Where that program is missing, "llama perplexity" is run in its place. As in that
// tool, the corpus loses one final line end. The tool leaves out tokens whose probability is below exp(-16), so its
// own KL reads 0.2 to 0.3% above the exact one on SmolLM2-135M-Instruct.
//
// Beyond the builds that the tests run, scoring was checked on llama.cpp 1.0.0 with plug-in back ends, laid out as
// the official Dockerfile does, and on build 9222's Vulkan back end with Mesa's software device. With the cache and
// attention knobs, perplexity agrees with llama-perplexity's to a millionth on builds 5649, 6191 and 9222.
//
// llama-server is started once per checkpoint, with one slot. It listens on a unix socket, or on loopback if it
// cannot, as in ik_llama.cpp.
//
// # Comparing settings
//
// Every key of the GGUF header is compared, for any architecture, except for a list of harmless ones. Where the
// headers cannot show whether a difference has an effect, llama-server is tried on small files that census writes.
// Its defaults and its template engine differ by build and architecture, and a reference may be too large to load,
// or deleted. Each trial takes about a second.
//
// To see whether a template, token type or special token matters, a one-layer model with each file's tokenizer
// renders and tokenises a fixed set of conversations, and logs its end tokens.
//
// To see whether a key is read at all, a header with no tensors is loaded with that key of the wrong type.
// llama.cpp refuses it only if it reads the key.
//
// To see whether a key that one file lacks is only a default in the other, the header is loaded with the key,
// without it and with another value, and the logs are compared.
package llamacpp
