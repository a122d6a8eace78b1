// Package store keeps evidence and the cache on disk. Every file is written once,
// under a name that no other writer can choose, so folders can be shared between
// hosts and merged with rsync.
//
// Each file is written by a synced rename. Artifacts are written before the result that names them, so a crash
// leaves nothing half-written to be read.
//
// There is no index. Reading the files is fast enough, as docs/performance.md shows, and nothing can go stale.
package store
