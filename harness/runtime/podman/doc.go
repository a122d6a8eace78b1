// Package podman runs containers through podman's Go bindings. No other package imports them.
//
// Only the root package of the bindings is used. Its subpackages need C headers or build tags, which would break go
// install.
//
// The private service ends with census, even after SIGKILL, and is restarted if it dies. Its socket is in
// /tmp/census-socket-*. A service at CONTAINER_HOST gives containers its own groups and limits. podman 4.3 shows no
// progress while it pulls an image.
//
// With devices set, a job gets one render node or one CDI device. Rootless ROCm does not start with only some of
// the nodes, so it gets all of them and ROCR_VISIBLE_DEVICES.
package podman
