package containment

import (
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// An old kernel answers ENOSYS, and an old seccomp profile EPERM.
var errnos = []string{"ENOSYS", "EPERM"}

func TestMainJobWithoutNewCalls(t *testing.T) {
	t.Parallel()
	// The whole result must be that of a new kernel.
	script := simhost.OpenScript("/dev/nvidia2") + `ldconfig -p | grep libcuda; test -s /usr/local/include/nvtx3/nvToolsExt.h
		touch ~/.cache/torch/kernels/k /vol/cache/k; cat /dev/gpuhook/report.json; readlink -f /usr/lib/x86_64-linux-gnu/libcuda.so || true
		echo "binds that follow the host's mounts: $(grep /.gpuhook/lib64/ /proc/self/mountinfo | grep -c master: || true)"
		cut -d' ' -f5,6 /proc/self/mountinfo | grep -v ^/dev/nvidia | grep -E 'nvidia|nvtx|gpuhook|cache' | sort`
	h := simtest.New(t, simhost.Options{})
	installWrapper(t, h)
	for name, options := range map[string]simhost.BundleOptions{
		"user": {UID: 1000}, "read-only root": {ReadOnlyRoot: true}, "user namespace": {UserNamespace: true}, "rootless": {Rootless: true},
	} {
		options.Env = []string{gpu0, allCaches, "CUDA_CACHE_PATH=/vol/cache", "TORCHINDUCTOR_CACHE_DIR=/i"}
		run := func(prefix ...string) string {
			h.Sh("rm -rf /run/gpuhook")
			b := h.NewBundle(options)
			h.Sh("mkdir -m777 " + b.Dir + "/vol")
			bind(b, b.Dir+"/vol", "/vol")
			b.Spec.Process.Args = []string{"sh", "-ec", script}
			simtest.Check(t, b.WriteSpec(viaShim))
			command := b.Command(viaShim, "run", "--bundle", b.Dir, b.ID)
			command.Args[0] = simhost.BinDir + "/gpuhook-runtime"
			if slices.Contains(prefix, "EPERM") {
				// runc itself does not start under EPERM, so only the hook is filtered.
				hook := []specs.Hook{{Path: wrapper, Args: append(prefix, hookProgram, "createRuntime"), Env: []string{"A=1"}}}
				if b.Spec.Hooks = (&specs.Hooks{CreateRuntime: hook}); options.Rootless {
					hook[0].Args[3], b.Spec.Hooks = "createContainer", &specs.Hooks{CreateContainer: hook}
				}
				return b.Sh(plain, script)
			}
			command.Args = append(prefix, command.Args...)
			r := h.Run(command)
			simtest.Check(t, r.Err())
			return r.Stdout
		}
		want := strings.TrimSpace(run())
		if !strings.HasPrefix(want, "allowed\n") || !strings.Contains(want, "host's mounts: 0\n") {
			t.Errorf("%s: %s", name, want)
		}
		for _, errno := range errnos {
			equal(t, name+" under "+errno, run(wrapper, errno), want)
		}
	}
}

func TestOddFilesWithoutNewCalls(t *testing.T) {
	t.Parallel()
	simtest.Each(t, errnos, func(t *testing.T, errno string) {
		s := newScene(t, profiles[0])
		installWrapper(t, s.Host)
		paths := s.trace()
		s.prefix = []string{wrapper, errno}
		// After the first failed call the code is the same, so the two share the work.
		var half []oddity
		for i, o := range oddities {
			if errnos[i%2] == errno {
				half = append(half, o)
			}
		}
		s.cross(half, group(slices.DeleteFunc(paths, func(p touched) bool {
			return !p.exists || within(p.path, "/dev") && !p.folder && p.path != "/dev/nvidia2"
		}), false))
	})
}

// Without SELinux a label is a plain attribute, and a mount refuses the option.
func TestLabelsWithoutSELinux(t *testing.T) {
	t.Parallel()
	const attribute, label = "security.selinux", "system_u:object_r:container_file_t:s0:c1,c2"
	s := newScene(t, profile{options: simhost.BundleOptions{Env: []string{gpu0}}})
	s.prefix = []string{"strace", "-fs200", "-o/tmp/trace", "-etrace=mount"}
	s.hold(func(state []byte) {
		s.bundle.Spec.Linux.MountLabel = label
		simtest.Check(t, s.bundle.WriteSpec(plain))
		cache := s.rootfs + "/etc/ld.so.cache"
		s.Do(func() error { return unix.Setxattr(cache, attribute, []byte(label), 0) })
		if r, faults := s.prepare(state); r.ExitCode != 0 || len(faults) > 0 {
			t.Fatalf("%q\n%s", faults, r)
		}
		if !strings.Contains(s.ReadFile(cache), "libcuda.so.1") {
			t.Error("the loader cache was not replaced")
		}
		s.Do(func() error {
			got := make([]byte, len(label))
			_, err := unix.Getxattr(cache, attribute, got)
			equal(t, "the new cache's label", string(got), label)
			return err
		})
		mounted := s.Sh(`grep '"tmpfs"' /tmp/trace | grep -c ' = 0$'`)
		labelled := s.Sh(`grep '"tmpfs"' /tmp/trace | grep -cF ',context=\"` + label + `\""'`)
		equal(t, "each tmpfs is asked for with the label first", labelled, strings.TrimSpace(mounted))
	})
}
