// Package spec reads what an OCI runtime hands to a hook or a wrapper: the
// container's state, its bundle, and the request for GPUs that the bundle
// holds. It also edits a bundle without losing JSON that it does not know.
//
// The only file that it writes is the bundle's configuration, in Bundle.Save. It
// knows nothing of the host, so it can say what was asked for but not whether the
// host can provide it.
package spec
