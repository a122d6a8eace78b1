// Package gc prunes what is bulky and can be done without: reference dumps, engine logs,
// and the scratch space and orphaned artifacts of killed runs. It removes no other kind of file.
//
// An orphan is a file whose result was never stored. The limit on size counts dumps, logs and orphans together.
// Slurm logs and orphans under a day old are kept, since they may be in use, as by an rsync. If the config is wrong
// or some evidence cannot be read, nothing is removed.
package gc
