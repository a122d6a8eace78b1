// Package chat is census's one client for the OpenAI routes. It bounds every reply,
// and tells a refusal from a server that died.
//
// The served context is read from max_model_len or context_length in /v1/models, from llama-server's /props, or
// from Ollama's /api/ps. Among 5xx codes, only 502, 503 and 504 are retried.
//
// # Which model answers
//
// The last name that the server gave is stored as answered_as. For a server at a URL, or one started for a
// checkpoint with no path, an answer must name the checkpoint's model. For a server started on the checkpoint's
// path, an answer must not name another of the listed models, and any other name is taken as the server's label for
// the file.
//
// Names are compared with allowance for letter case, Ollama's :latest, a date suffix, aliases in the server's list,
// a router's prefix, a file's path, and aprender's back-end name.
//
// A checkpoint with no model takes its name from the server's list. The first choice is the name that {model} stood
// for, then the entry whose name or root is {path}, and then the only model.
package chat
