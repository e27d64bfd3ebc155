// Package spec reads what an OCI runtime hands to a hook or a wrapper: the
// container's state, its bundle, and the request for GPUs that the bundle
// holds. It also edits a bundle without losing JSON that it does not know.
//
// It knows nothing of the host, so it can say what was asked but not whether
// it can be had.
package spec
