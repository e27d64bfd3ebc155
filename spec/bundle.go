package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Bundle is a container's configuration.
type Bundle struct {
	// Dir is the bundle's directory, or "" for a configuration that is not on disk.
	Dir string
	// Config holds the fields that gpuhook reads; Process, Root, Hooks, Linux
	// and Linux.Resources are never nil. Changing it changes no file: see Apply.
	Config specs.Spec
	// Namespace is the pod's Kubernetes namespace, if the engine vouches for one.
	Namespace string
	// Sandbox is set for a pod's pause container.
	Sandbox bool

	file string
	raw  []byte
}

// ReadBundle reads dir/config.json.
func ReadBundle(dir string) (*Bundle, error) {
	return ReadBundleConfig(dir, filepath.Join(dir, "config.json"))
}

// ReadBundleConfig reads a bundle whose configuration is in another file, as
// crun's --config allows. It is exported for gpuhook's own commands.
func ReadBundleConfig(dir, file string) (*Bundle, error) {
	dir, f, err := openBundle(dir, file)
	if err != nil {
		return nil, fmt.Errorf("read bundle: %w", err)
	}
	defer f.Close()
	b := &Bundle{Dir: dir, file: file}
	data, err := readDocument(f)
	if err == nil {
		err = b.parse(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read bundle %s: %w", file, err)
	}
	b.readPodAnnotations()
	return b, nil
}

const (
	podNamespaceAnnotation  = "io.kubernetes.cri.sandbox-namespace"
	containerTypeAnnotation = "io.kubernetes.cri.container-type"
)

func (b *Bundle) readPodAnnotations() {
	// Podman copies an image's annotations into the spec, so these count only
	// where the bundle's place shows that containerd's CRI wrote them.
	if filepath.Base(filepath.Dir(b.Dir)) == "k8s.io" {
		b.Namespace = b.Config.Annotations[podNamespaceAnnotation]
		b.Sandbox = b.Config.Annotations[containerTypeAnnotation] == "sandbox"
	}
}

// openBundle makes dir absolute and opens the configuration. It refuses a pipe: the
// runtime has already taken what it held, so finding it empty would prove nothing.
func openBundle(dir, file string) (string, *os.File, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", nil, err
	}
	// Without O_NONBLOCK, a FIFO in the file's place would hang the start.
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() == os.ModeNamedPipe {
		f.Close()
		return "", nil, cmp.Or(err, fmt.Errorf("%s is a pipe, which is empty once it has been read; write the configuration to a file", file))
	}
	return dir, f, nil
}

// NewBundle wraps a configuration that is not on disk.
func NewBundle(config *specs.Spec) (*Bundle, error) {
	data, err := json.Marshal(config)
	if err != nil {
		return nil, fmt.Errorf("encode spec: %w", err)
	}
	b := &Bundle{}
	if err := b.parse(data); err != nil {
		return nil, fmt.Errorf("read spec: %w", err)
	}
	return b, nil
}

// wanted is the part of a spec that we read. Decoding only this is quicker, and a
// field that a later version of the specification reshapes cannot fail a start.
type wanted struct {
	Process struct {
		User         specs.User
		Args, Env    []string
		Cwd          string
		Capabilities *specs.LinuxCapabilities
	}
	Root        specs.Root
	Mounts      []specs.Mount
	Hooks       struct{ Prestart, CreateRuntime, CreateContainer []specs.Hook }
	Annotations map[string]string
	Linux       struct {
		UIDMappings, GIDMappings   []specs.LinuxIDMapping
		Namespaces                 []specs.LinuxNamespace
		Devices                    []specs.LinuxDevice
		CgroupsPath, MountLabel    string
		MaskedPaths, ReadonlyPaths []string
		Resources                  struct{ Devices []specs.LinuxDeviceCgroup }
	}
}

func (b *Bundle) parse(data []byte) error {
	var v wanted
	if err := decode(data, &v); err != nil {
		return err
	}
	p, l := &v.Process, &v.Linux
	b.raw = data
	b.Config = specs.Spec{
		Process: &specs.Process{User: p.User, Args: p.Args, Env: p.Env, Cwd: p.Cwd, Capabilities: p.Capabilities},
		Root:    &v.Root,
		Mounts:  v.Mounts,
		Hooks: &specs.Hooks{
			Prestart:        v.Hooks.Prestart,
			CreateRuntime:   v.Hooks.CreateRuntime,
			CreateContainer: v.Hooks.CreateContainer,
		},
		Annotations: v.Annotations,
		Linux: &specs.Linux{
			UIDMappings: l.UIDMappings, GIDMappings: l.GIDMappings, Namespaces: l.Namespaces,
			Devices: l.Devices, CgroupsPath: l.CgroupsPath, MountLabel: l.MountLabel,
			MaskedPaths: l.MaskedPaths, ReadonlyPaths: l.ReadonlyPaths,
			Resources: &specs.LinuxResources{Devices: l.Resources.Devices},
		},
	}
	return nil
}

// JSON returns the whole configuration, with the edits made so far.
func (b *Bundle) JSON() []byte { return b.raw }

// Rootfs returns the host path of the container's root.
func (b *Bundle) Rootfs() (string, error) {
	root := b.Config.Root.Path
	if root == "" {
		return "", errors.New(`read bundle: "root.path" is missing`)
	}
	if filepath.IsAbs(root) {
		return root, nil
	}
	return filepath.Join(b.Dir, root), nil
}

// LookupEnv returns a variable of the container's process. As in the runtimes,
// the last entry wins, which Docker's --gpus depends on.
func (b *Bundle) LookupEnv(key string) (string, bool) {
	for _, entry := range slices.Backward(b.Config.Process.Env) {
		if len(entry) > len(key) && entry[len(key)] == '=' && entry[:len(key)] == key {
			return entry[len(key)+1:], true
		}
	}
	return "", false
}

// Getenv is LookupEnv for callers to whom unset and empty are the same.
func (b *Bundle) Getenv(key string) string {
	value, _ := b.LookupEnv(key)
	return value
}

// privileged reports whether the process can gain CAP_SYS_ADMIN, which is what
// NVIDIA's toolkit means by the word.
func (b *Bundle) privileged() bool {
	caps := b.Config.Process.Capabilities
	return caps != nil && slices.Contains(caps.Bounding, "CAP_SYS_ADMIN")
}

// MountAt returns the last of the spec's mounts at a destination.
func (b *Bundle) MountAt(destination string) (specs.Mount, bool) {
	for _, m := range slices.Backward(b.Config.Mounts) {
		if path.Join("/", m.Destination) == destination {
			return m, true
		}
	}
	return specs.Mount{}, false
}

// splitList splits a comma list, dropping spaces, empty items and repeats.
func splitList(value string) []string {
	var items []string
	seen := map[string]bool{}
	for item := range strings.SplitSeq(value, ",") {
		item = strings.TrimSpace(item)
		if key := strings.ToLower(item); item != "" && !seen[key] {
			seen[key] = true
			items = append(items, item)
		}
	}
	return items
}
