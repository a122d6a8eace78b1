// Package hub reads from the Hugging Face Hub, and from plain URLs. It shares its
// settings, its cache and that cache's locks with the huggingface_hub client. The
// token goes to the Hub's own origin alone, and no error holds a URL's query.
//
// Downloads go four files at a time, in ranges of at most 1 GiB. A file gets its name only once it matches the
// Hub's SHA-256, or for a small file its git id. Where the cache has a commit to fall back on, the Hub gets only 10
// seconds to answer, apart from any wait that it asks for.
package hub
