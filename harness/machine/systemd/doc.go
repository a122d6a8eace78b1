// Package systemd is census's side of systemd: it reports status to the manager,
// keeps serving units off the GPU during a measurement, and installs timers.
//
// The units to start again are noted in $XDG_STATE_HOME/census/units before they are stopped. They include any that
// systemd stops because they depend on those. When two of one user's censuses name the same unit, the last to
// finish starts it.
//
// The paths in a timer's units may hold no control characters, and the program's path no quote or backslash.
package systemd
