// Package host runs an engine's processes directly on this machine, with no container.
//
// A mount is a link under a short path in /tmp. Engines then need no second way to name files, shards keep their
// names, and a socket's path stays within its limit.
//
// A process is known by a variable in its environment. A PID may be reused, and a variable also marks the
// descendants that leave the process group.
//
// Its watchdog is a shell that waits on a pipe, which the kernel closes however census dies. A parent-death signal
// would not do, since it exists only on Linux and reaches only one process.
package host
