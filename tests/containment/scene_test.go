package containment

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A scene is a container that real crun holds at its createRuntime hooks. There
// the test changes its files and runs the hook, so whatever touches a canary
// meanwhile is the hook, and not the runtime. The container never runs, and its
// image has only the files that the hook reads.
type scene struct {
	*simtest.Host
	t        *testing.T
	profile  profile
	bundle   *simtest.Bundle
	canaries *canaries
	rootfs   string
	// image maps a path to its content. A folder's path ends in a slash.
	image map[string]string
	// links are the image's symbolic links, which the runtime sees too.
	links map[string]string
	// prefix goes before the hook's command.
	prefix      []string
	state, gate *os.File

	// pid and mounts describe the container that is being held.
	pid    int
	mounts []*mountinfo.Info
}

const compatLibrary = "/usr/local/cuda/compat/libcuda.so.999.1"

const makeHostFiles = `mkfifo /tmp/state /tmp/gate; ln -s /usr/local/bin/gpuhook-prestart /tmp/nvidia-cdi-hook
gcc -shared -nostdlib -o /tmp/compat.so -xassembler - <<'EOF'
.section .note.cuda.fwd_compatibility,"a",@note
.long 4, 36, 0
.asciz "NVD", "{\"driver\": [535], \"device\": [14]}  "
EOF`

func newScene(t *testing.T, p profile) *scene {
	m := simtest.DefaultMachine(t)
	m.DRI, m.Modeset, m.IMEXChannels = true, true, 1
	m.GPUs[1] = m.GPUs[1].WithMIG(1)
	h := simtest.New(t, simhost.Options{Machine: &m, Layers: []*assets.Asset{assets.Strace}})
	h.Sh(makeHostFiles)
	h.WriteConfig("cache.allow-shared = true")
	s := &scene{Host: h, t: t, profile: p, canaries: newCanaries(t, h), bundle: h.NewBundle(p.options), links: map[string]string{}}
	s.rootfs = s.bundle.Dir + "/small"
	library := h.ReadFile("/tmp/compat.so")
	s.image = map[string]string{
		"/etc/passwd": "app:x:1000:1000::/home/app:/bin/sh\n", "/etc/ld.so.cache": h.ReadFile(s.bundle.Rootfs + "/etc/ld.so.cache"),
		"/bin/sh": library, "/usr/lib/x86_64-linux-gnu/libc.so.6": library,
		"/usr/bin/": "", "/usr/local/include/": "", "/home/app/": "", "/tmp/": "", "/dev/": "", "/proc/": "", "/vol/": "",
	}
	for _, file := range p.files {
		s.image[file] = library
	}

	spec := s.bundle.Spec
	spec.Root.Path = s.rootfs
	spec.Process.Args = []string{"/bin/sh"}
	// These cost time at each start, and the hook does not look at them.
	spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool {
		return ns.Type == specs.NetworkNamespace || ns.Type == specs.IPCNamespace
	})
	spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = nil, nil
	spec.Mounts = spec.Mounts[:2]
	if p.devInImage {
		spec.Mounts = spec.Mounts[:1]
	}
	bind(s.bundle, "/volume", "/vol")
	if p.noCapabilities {
		spec.Process.Capabilities = &specs.LinuxCapabilities{}
	}
	spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: "/bin/sh", Args: []string{"sh", "-c", "cat >/tmp/state; read _ </tmp/gate; exit 1"}, Env: []string{"PATH=/bin"},
	}}}
	if p.cdiCalls != nil {
		bind(s.bundle, simhost.DriverDir+"/libcuda.so.1", "/opt/driver/libcuda.so.535.1", "ro")
	}
	// Each call looks for its own entry. The runtime never gets that far.
	for _, call := range p.cdiCalls {
		spec.Hooks.CreateContainer = append(spec.Hooks.CreateContainer, specs.Hook{Path: "/tmp/nvidia-cdi-hook", Args: strings.Fields("nvidia-cdi-hook " + call)})
	}
	simtest.Check(t, s.bundle.WriteSpec(plain))
	h.Do(func() (err error) {
		if s.state, err = os.OpenFile("/tmp/state", os.O_RDWR, 0); err == nil {
			s.gate, err = os.OpenFile("/tmp/gate", os.O_RDWR, 0)
		}
		return err
	})
	t.Cleanup(func() { s.state.Close(); s.gate.Close() })
	return s
}

func bind(b *simtest.Bundle, source, destination string, options ...string) {
	b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "bind", Source: source, Destination: destination, Options: append([]string{"rbind"}, options...)})
}

// hold starts a container on a new copy of the image, and calls f while it waits.
func (s *scene) hold(f func(state []byte)) {
	s.Do(func() error {
		errs := []error{os.RemoveAll(s.rootfs)}
		for file, content := range s.image {
			errs = append(errs, os.MkdirAll(s.rootfs+path.Dir(file), 0o755))
			if !strings.HasSuffix(file, "/") {
				errs = append(errs, os.WriteFile(s.rootfs+file, []byte(content), 0o755))
			}
		}
		for file, target := range s.links {
			errs = append(errs, os.Symlink(target, s.rootfs+file))
		}
		return errors.Join(errs...)
	})
	runtime, err := s.Host.Host.Start(s.bundle.Command(simhost.Via{Runtime: simhost.Crun}, "create", "--bundle", s.bundle.Dir, s.bundle.ID))
	simtest.Check(s.t, err)
	var state json.RawMessage
	var container struct{ PID int }
	simtest.Check(s.t, s.state.SetReadDeadline(time.Now().Add(time.Minute)))
	if err := json.NewDecoder(s.state).Decode(&state); err != nil {
		s.t.Fatalf("the runtime did not reach its hooks: %v\n%s", err, s.ReadFile(s.bundle.Dir+"/log.json"))
	}
	simtest.Check(s.t, json.Unmarshal(state, &container))
	s.pid = container.PID
	s.mounts = s.readMounts()
	f(state)
	_, err = s.gate.WriteString("\n")
	simtest.Check(s.t, err)
	<-runtime.Done()
}

func (s *scene) readMounts() []*mountinfo.Info {
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(s.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", s.pid))), nil)
	simtest.Check(s.t, err)
	return mounts
}

// inside calls f in the container's mount namespace, where its root is at s.rootfs.
func (s *scene) inside(f func() error) {
	s.Do(func() error {
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", s.pid))
		if err != nil {
			return err
		}
		defer ns.Close()
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS); err != nil {
			return err
		}
		return f()
	})
}

func (s *scene) commands() (commands [][]string) {
	for _, call := range s.profile.cdiCalls {
		commands = append(commands, strings.Fields(fmt.Sprintf("nsenter -m -t %d /tmp/nvidia-cdi-hook %s", s.pid, call)))
	}
	if commands == nil {
		return [][]string{{hookProgram, "createRuntime"}}
	}
	return commands
}

// prepare runs the hook on the container that is held, and returns all that it
// should not have done. A refusal is no fault. A hang fails the test.
func (s *scene) prepare(state []byte) (r simhost.Result, faults []string) {
	s.inside(func() error {
		err := s.canaries.watch(s.rootfs+procFile, unix.IN_ACCESS)
		if err == nil {
			err = s.canaries.watch(s.rootfs+procFolder, unix.IN_ACCESS)
		}
		if err == nil && s.profile.readOnlyMount {
			err = unix.Mount("", s.rootfs, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
		}
		return err
	})
	hostMounts := s.ReadFile("/proc/1/mountinfo")
	faults = s.canaries.during(func() {
		for _, call := range s.commands() {
			if r.ExitCode == 0 {
				r = s.Run(simhost.Cmd{Args: slices.Concat(s.prefix, call), Stdin: bytes.NewReader(state), Timeout: time.Minute})
			}
		}
	})
	if r.ExitCode > 1 || r.ExitCode == 1 && !strings.Contains(r.Stderr, "gpuhook: ") {
		faults = append(faults, "the hook neither succeeded nor refused: "+r.String())
	}
	if s.ReadFile("/proc/1/mountinfo") != hostMounts {
		faults = append(faults, "the host's mounts differ")
	}
	return r, append(faults, judgeMounts(s.rootfs, s.mounts, s.readMounts())...)
}
