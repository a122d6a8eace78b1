// Package api checks from outside that a server keeps the promises of the OpenAI routes.
//
// docs/api.md lists the checks. Checks 13 to 25 run on both generation routes and take the worse outcome. They
// start from a control of 48 greedy tokens, sent twice. Stop strings are cut from the control's own text, so
// nothing depends on the model obeying.
//
// What a server is known to lack is listed in its preset's accept. The user can then see and edit the list, and
// census holds no table of other programs' bugs.
//
// # Details of the checks
//
// These departures are only warnings: a width that is not the GGUF's embedding_length (check 3), a batch that is
// out of order (4), a batch whose tokens are not the sum of its texts' (8), an empty stop string that changes the
// text (17), an unknown model name that is not refused (27), and an error without type, param and code (28).
//
// On aprender, check 5 also compares each element, to 1e-6. Check 7 needs the paraphrase to be nearer in 4 of 5
// trials, and does not apply to a model of under a million parameters. Its 15 texts also give cosine_drift. On
// llama.cpp, a model that declares no pooling is pooled by the mean. Check 11 can recompute only SHA-256, but
// notices a placeholder under any algorithm. Check 23 sends the temperatures -1, 1e40, "hot" and NaN. The files of
// reload_to are part of the protocol.
//
// Bad input runs last. After each, a valid request goes to every route that has worked, since the health path can
// outlive the model. The server has stopped if that request hangs, or if three tries over a second each fail with
// anything but a 401, 403 or 429. The remaining checks are then not applicable.
//
// # Where the tolerances come from
//
// With SmolLM2-135M-Instruct on llama-server build 9222, on a CPU, vector lengths were within 3e-8 of 1. The least
// cosine of check 4, with --embeddings --pooling mean, was:
//   - 1.0000 for Q8_0 under --parallel 1, which is how census starts the server.
//   - 1.0000, 0.9998, 0.9998 and 0.9994 for F16, Q8_0, Q4_0 and Q4_K_M under --parallel 4 --kv-unified. That is
//     rounding, and passes.
//   - 0.968 and 0.969 for F16 and Q4_K_M under --parallel 4 alone. That is a fault, in which a text's vector
//     depends on its batch.
package api
