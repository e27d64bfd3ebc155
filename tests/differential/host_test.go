package differential

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

//go:embed testdata/image.sh
var imageScript string

// steadyEnv keeps the time out of /etc/shadow and of Python's compiled files.
var steadyEnv = []string{"SOURCE_DATE_EPOCH=1700000000", "PYTHONDONTWRITEBYTECODE=1"}

// A host is a simulated host with the image that all scripts start from.
type host struct {
	*simtest.Host
	// layers are the image's, topmost first.
	layers []string
}

func newHost(t *testing.T) *host {
	h := &host{Host: simtest.New(t, simhost.Options{})}
	h.WriteConfig("[cache]\nallow-shared = true\n")
	h.layers = []string{simtest.AssetDir(t, assets.EntryTools), simtest.AssetDir(t, assets.DevImage)}
	b := h.newBundle(t, &script{})
	b.Spec.Process.Env = append(b.Spec.Process.Env, steadyEnv...)
	b.Sh(simhost.Via{}, imageScript)
	h.Do(func() error { return unix.Unmount(b.Rootfs, 0) })
	h.layers = slices.Insert(h.layers, 0, b.Layer)
	return h
}

// A bundle is one side of a comparison.
type bundle struct {
	*simtest.Bundle
	// fresh is the process as simhost made it: root's, with only PATH set.
	fresh specs.Process
}

// newBundle makes a bundle with an empty layer and empty volumes.
func (h *host) newBundle(t *testing.T, s *script) *bundle {
	b := &bundle{Bundle: h.With(t).NewBundle(simhost.BundleOptions{Image: assets.DevImage})}
	b.fresh, b.Spec.Hostname = *b.Spec.Process, "container"
	for _, dir := range s.tmpfs {
		b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: dir, Options: []string{"nosuid", "nodev", "noexec", "mode=1777"}})
	}
	h.With(t).Do(func() error {
		// simhost takes an image of one layer, so its overlay is replaced.
		work := b.Dir + "/work"
		options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", strings.Join(h.layers, ":"), b.Layer, work)
		err := errors.Join(unix.Unmount(b.Rootfs, 0), os.Mkdir(work, 0o700), unix.Mount("overlay", b.Rootfs, "overlay", 0, options))
		for i, v := range s.volumes {
			dir := b.volumeDir(i)
			err = errors.Join(err, os.Mkdir(dir, 0o700), os.Chown(dir, int(v.uid), int(v.uid)), unix.Chmod(dir, v.mode))
			b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "bind", Source: dir, Destination: v.path, Options: []string{"rbind"}})
		}
		return err
	})
	return b
}

// remove frees a bundle. Every start copies the host's mounts, so those left behind would slow the rest.
func (h *host) remove(t *testing.T, b *bundle) {
	h.With(t).Do(func() error { return errors.Join(unix.Unmount(b.Rootfs, unix.MNT_DETACH), os.RemoveAll(b.Dir)) })
}

func (b *bundle) volumeDir(i int) string { return fmt.Sprint(b.Dir, "/volume", i) }

// run runs a step after a prelude. It returns what the prelude printed apart from the step's result.
func (b *bundle) run(t *testing.T, via simhost.Via, st step, readOnly bool, prelude string) (string, simhost.Result) {
	t.Helper()
	process := b.fresh
	process.User = specs.User{UID: st.uid, GID: st.uid}
	process.Env = slices.Concat(process.Env, steadyEnv, st.env)
	if st.uid != 0 {
		process.Capabilities = &specs.LinuxCapabilities{Bounding: process.Capabilities.Bounding}
	}
	b.Spec.Process, b.Spec.Root.Readonly = &process, readOnly

	const marker = "-- the step begins --\n"
	r := b.Run(via, "sh", "-ec", "(:\n"+prelude+"\n); printf %s '"+marker+`'; exec sh -ec "$1" entry`, "prelude", st.body)
	before, after, began := strings.Cut(r.Stdout, marker)
	if r.Args = []string{st.kind, "through", via.String()}; !began {
		t.Fatalf("the step did not begin: %s", r)
	}
	r.Stdout = after
	return before, r
}
