// Package halogen drives the halogen-flash-server image, which verifies, scores
// and tests retrieval by itself. Its exit codes prove little and its JSON is known
// only from its manual, so every result is held to a second source before it counts.
//
// The package follows the vendor's manual and scripts, and is tested on published output and a stand-in image.
// These count as a result:
//   - For verify, a PASS line with exit code 0, or a FAIL line with exit code 1.
//   - For ref and cand, a JSON object, a per-position file and a dump that all agree, with every number finite.
//   - For niah, three cases for each depth and position, whose hits add up to the engine's total.
//
// The engine's raw output is stored privately with each result, as <mode>.stdout. Of its known failure messages,
// only a bad checkpoint makes a job failed, and the others make it an error.
//
// Besides the files that docs/halogen.md lists, a GGUF's other shards and repack cache are hashed, and so is any
// file that a knob names under /models.
package halogen
