// Package specopts gives GPUs to containers that a Go program makes with
// containerd's client. It needs no change to containerd's configuration.
//
//	client.NewContainer(ctx, id, containerd.WithNewSnapshot(id, image),
//		containerd.WithNewSpec(oci.WithImageConfig(image), specopts.WithGPUs("0")))
//
// The program must run on containerd's host, where gpuhook is installed. It
// finds gpuhook-prestart on its PATH, or else in /usr/local/bin or /usr/bin.
//
// The options read the spec as it is so far, so put them last. They add device
// numbers, which can change at a reboot: make the container anew after one.
//
// This is a package of its own so that package hook does not link containerd.
package specopts

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// WithGPUs gives a container the driver and exactly these GPUs, whatever its
// image's NVIDIA_VISIBLE_DEVICES says. An id is anything that variable takes,
// such as an index, a UUID or "all". No ids means the driver and no GPU.
// Capabilities and requirements still come from the container's environment.
//
// A request that the host cannot meet is an error that wraps a [*hook.Refusal].
func WithGPUs(ids ...string) oci.SpecOpts {
	if len(ids) == 0 {
		// An empty grant would leave the choice to the image.
		ids = []string{"none"}
	}
	return withGrant(ids)
}

// WithRequestedGPUs gives a container what its environment asks for, as far as
// the host's settings trust it. One that asks for nothing is left as it is.
func WithRequestedGPUs() oci.SpecOpts { return withGrant(nil) }

func withGrant(grant []string) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
		if err := edit(s, grant); err != nil {
			return printableError{fmt.Errorf("gpuhook: %w", err)}
		}
		return nil
	}
}

// printableError bounds and escapes a message that may quote the image.
type printableError struct{ err error }

func (e printableError) Error() string { return spec.Printable(e.err.Error()) }
func (e printableError) Unwrap() error { return e.err }

func edit(s *oci.Spec, grant []string) error {
	dir, missing := programDir()
	host := hook.Load(hook.Options{ProgramDir: dir})
	bundle, unread := spec.NewBundle(s)
	// Neither failure matters to a container that asks for nothing.
	if missing != nil || unread != nil {
		outline, err := spec.NewOutline(s, host.Settings.Request)
		if err != nil {
			return err
		}
		if _, err = host.Screen(outline, cmp.Or(missing, unread), grant...); err == nil {
			return nil
		}
		return cmp.Or(missing, err)
	}
	edits, _, err := host.Edits(bundle, hook.EditOptions{Grant: grant})
	if err != nil || edits.Stage == "" {
		return err
	}
	if err := bundle.Apply(edits); err != nil {
		return err
	}
	// Decoding into s would merge list items with those that were there.
	var edited oci.Spec
	if err := json.Unmarshal(bundle.JSON(), &edited); err != nil {
		return fmt.Errorf("decode edited spec: %w", err)
	}
	*s = edited
	return nil
}

// programDir returns the directory of gpuhook's programs, which is not the caller's.
func programDir() (string, error) {
	for _, name := range []string{spec.HookName, "/usr/local/bin/" + spec.HookName, "/usr/bin/" + spec.HookName} {
		if program, err := exec.LookPath(name); err == nil {
			// The others lie beside the file, and not always beside a link to it.
			program, err = filepath.EvalSymlinks(program)
			return filepath.Dir(program), err
		}
	}
	return "", fmt.Errorf("find %s: it is not on PATH, in /usr/local/bin or in /usr/bin; install gpuhook on this host", spec.HookName)
}
