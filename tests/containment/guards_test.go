package containment

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const allCaches = "GPUHOOK_CACHE=on"

var viaShim = simhost.Via{Door: simhost.Shim}

func env(variables ...string) simhost.BundleOptions { return simhost.BundleOptions{Env: variables} }

func TestLoaderVariablesReachNoProgramOfOurs(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	// Any loader that sees these writes a file, and any Go program a trace.
	variables := []string{gpu0, "LD_DEBUG=libs", "LD_DEBUG_OUTPUT=/tmp/seen/loader", "LD_LIBRARY_PATH=/image", "LD_PRELOAD=libimage.so", "LD_AUDIT=libimage.so"}
	h.WriteConfig("nvml.remember = '0s'")
	h.Sh(`mkdir /tmp/seen /tmp/asked; cd ` + simhost.BinDir + `; mv gpuhook-nvml real
		printf '#!/bin/sh\n{ pwd; env; } >/tmp/asked/probe; exec %s/real "$@"\n' $PWD >gpuhook-nvml; chmod +x gpuhook-nvml`)
	start := func(via simhost.Via, hooks *specs.Hooks) (loaded, probe string) {
		b := h.NewBundle(env(variables...))
		b.Spec.Hooks = hooks
		b.Sh(via, "true")
		return h.Sh("ls /tmp/seen; rm -f /tmp/seen/*"), h.Sh("cat /tmp/asked/* || true; rm -f /tmp/asked/*")
	}
	// With no env of its own, a createContainer hook gets the container's from runc.
	inheriting := func(program string, args ...string) *specs.Hooks {
		return &specs.Hooks{CreateContainer: []specs.Hook{{Path: program, Args: append([]string{program}, args...)}}}
	}
	if loaded, _ := start(plain, inheriting("/bin/true")); loaded == "" {
		t.Fatal("the control, a dynamic program, did not see the variables")
	}
	check := func(via simhost.Via, hooks *specs.Hooks) {
		loaded, probe := start(via, hooks)
		if loaded != "" || !strings.HasPrefix(probe, "/\n") || strings.Contains(probe, "LD_") || strings.Contains(probe, "NVIDIA") {
			t.Errorf("%s: loaders wrote %q; the probe's folder and environment:\n%s", via, loaded, probe)
		}
	}
	check(plain, inheriting(hookProgram, "createContainer"))
	for _, via := range simtest.Doors() {
		check(via, nil)
	}
}

func TestDriverFilesCannotBeChanged(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const socket = "/run/nvidia-persistenced/socket"
	h.Sh("mkdir /run/nvidia-persistenced")
	h.Do(func() error { return unix.Mknod(socket, unix.S_IFSOCK|0o777, 0) })
	// Each way of changing a file prints its name if it works. /tmp/own is the control.
	const script = `touch /tmp/own; n=0
		for f in /tmp/own $(find /.gpuhook /dev/gpuhook -maxdepth 5 ! -type l); do n=$((n+1))
			if [ -d $f ]; then (: >$f/new) && echo create $f; else (: >>$f) && echo write $f; fi
			chmod u+s $f && echo chmod $f
			case $f in /tmp/*|*libcuda*|*socket) chown 0 $f && echo chown $f; ln $f /tmp/link$n && echo link $f; rm $f && echo remove $f;; esac
		done 2>/dev/null
		test $n -gt 20; test -S /var/run/nvidia-persistenced/socket
		if (: >>/usr/local/nvidia/lib64/libcuda.so.1) 2>/dev/null; then echo write through a link; fi
		echo mine >/usr/local/include/nvtx3/nvToolsExt.h
		! mount -o remount,bind,rw /.gpuhook 2>/dev/null`
	const header = "cksum /usr/local/cuda/include/nvtx3/nvToolsExt.h"
	before := strings.TrimSpace(h.Sh(header))
	for name, options := range map[string]simhost.BundleOptions{"root": {}, "user namespace": {UserNamespace: true}, "rootless": {Rootless: true}} {
		options.Env = []string{gpu0}
		equal(t, name, h.NewBundle(options).Sh(viaShim, script), "write /tmp/own\nchmod /tmp/own\nchown /tmp/own\nlink /tmp/own\nremove /tmp/own")
	}
	// A read-only root gets the host's own headers.
	h.NewBundle(simhost.BundleOptions{ReadOnlyRoot: true, Env: []string{gpu0}}).Sh(viaShim, "cd /usr/local/include/nvtx3; test -s nvToolsExt.h; ! (: >nvToolsExt.h)")
	equal(t, "the host's header", h.Sh(header), before)
}

func TestWhatWeLeaveIsWritableOnlyByItsOwner(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	b := h.NewBundle(simhost.BundleOptions{UID: 1000, Env: []string{gpu0, "NVIDIA_DRIVER_CAPABILITIES=all", "HOME=/home/app"}})
	// A second name for the cache stands for a layer that is shared by hard links.
	h.Sh("cd " + b.Rootfs + "; chmod 4777 etc/ld.so.cache; ln etc/ld.so.cache twin; cp twin /tmp/before")
	b.Sh(viaHook, "true")
	equal(t, "open files", h.Sh("cd "+b.Layer+"; cmp twin /tmp/before; find . ! -type l ! -name twin ! -name tmp -perm /6022"), "")
	equal(t, "not root's", h.Sh("cd "+b.Layer+"; find . ! -user 0 -prune"), "./home/app")
}

// What the hook does in a volume is compared with what the process itself can do in a twin of it.
func TestVolumeGetsOnlyWhatTheProcessCouldDo(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	keys := strings.Fields("CUDA_CACHE_PATH CUPY_CACHE_DIR HF_HOME HF_HUB_CACHE NUMBA_CACHE_DIR TRITON_CACHE_DIR VLLM_CACHE_ROOT VLLM_CONFIG_ROOT")
	folders := strings.Fields("open root other group rootgroup closed/open sealed masked/open")
	const layout = `install -d -m777 open closed/open sealed masked/open; install -d root; install -d -o4242 -g4242 other
		install -d -m775 -o4242 -g77 group; install -d -m775 -o4242 -g0 rootgroup; chown 4242 closed; chmod 700 closed`
	for name, options := range map[string]simhost.BundleOptions{
		"root": {}, "root without capabilities": {}, "user": {UID: 1000}, "user in a group": {UID: 1000},
		"user namespace": {UserNamespace: true}, "rootless": {Rootless: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := h.With(t)
			options.Env = []string{"GPUHOOK_CACHE=on"}
			for i, key := range keys {
				options.Env = append(options.Env, key+"=/vol/"+folders[i]+"/new")
			}
			after := func(via simhost.Via, script string) string {
				b := h.NewBundle(options)
				switch name {
				case "root":
					// One that may switch user could also make a folder as another.
					caps := []string{"CAP_DAC_OVERRIDE"}
					b.Spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps}
				case "root without capabilities":
					b.Spec.Process.Capabilities = &specs.LinuxCapabilities{}
				case "user in a group":
					b.Spec.Process.User.AdditionalGids = []uint32{77}
				}
				b.Spec.Linux.ReadonlyPaths = append(b.Spec.Linux.ReadonlyPaths, "/vol/sealed")
				b.Spec.Linux.MaskedPaths = append(b.Spec.Linux.MaskedPaths, "/vol/masked")
				bind(b, b.Dir+"/vol", "/vol")
				h.Sh("mkdir " + b.Dir + "/vol; cd " + b.Dir + "/vol; " + layout)
				b.Sh(via, script)
				return strings.TrimSpace(h.Sh("cd " + b.Dir + "/vol; find . -printf '%p %U:%G %m\n' | sort"))
			}
			// What is made for root has its parent's mode.
			mode := "755"
			if options.UID == 0 {
				mode = "$(stat -c %a /vol/$d)"
			}
			want := after(plain, "for d in "+strings.Join(folders, " ")+"; do mkdir -m "+mode+" /vol/$d/new || true; done")
			equal(t, "volume", after(viaShim, "true"), want)
			if !strings.Contains(want, "./open/new") {
				t.Errorf("the process itself made nothing:\n%s", want)
			}
		})
	}
}

// Warnings reach the container, so they must be the same whatever a folder holds that it may not search.
func TestReportTellsNothingOfAClosedFolder(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	installWrapper(t, h)
	report := func(mode, content string, hook ...string) string {
		b := h.NewBundle(simhost.BundleOptions{UID: 1000, Env: []string{
			gpu0, allCaches, "CUDA_CACHE_PATH=/vol/in/file", "HF_HOME=/vol/in/out/c", "TRITON_CACHE_DIR=/vol/in/dir", "LD_LIBRARY_PATH=/vol/in",
		}})
		h.Sh("cd " + b.Dir + "; mkdir -p vol/in; chmod " + mode + " vol/in; cd vol/in; " + content)
		h.Sh("mkdir " + b.Rootfs + "/mnt")
		bind(b, b.Dir+"/vol", "/vol")
		b.Spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: hook[0], Args: append(hook, "createRuntime"), Env: []string{"A=1"}}}}
		return b.Sh(plain, "cat /dev/gpuhook/report.json; ls /mnt")
	}
	const secrets = "touch file; cp /bin/true libcuda.so.1; mkdir -m777 dir; ln -s /mnt out"
	if report("755", secrets, hookProgram) == report("755", "", hookProgram) {
		t.Fatal("the control, an open folder, makes no difference")
	}
	for _, hook := range [][]string{{hookProgram}, {wrapper, "ENOSYS", hookProgram}} {
		equal(t, fmt.Sprint(hook), report("700", secrets, hook...), strings.TrimSpace(report("700", "", hook...)))
	}
}

// A link makes a path of the container's choosing an alias of one of ours.
func TestLinksCannotSteerIntoOurMounts(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const survey = `cat /dev/gpuhook/report.json >/dev/null; find /.gpuhook/ /dev/gpuhook/ -path '/dev/gpuhook/cache' -prune -o -print | sort`
	options := simhost.BundleOptions{UID: 1000, ReadOnlyRoot: true, Env: []string{gpu0}}
	want := strings.TrimSpace(h.NewBundle(options).Sh(viaHook, survey))
	for _, c := range [][2]string{
		{"ln -s .gpuhook alias", "CUDA_CACHE_PATH=/alias/lib64"},
		{"ln -s .gpuhook alias", "CUDA_CACHE_PATH=/alias/lib64/tls"},
		{"ln -s .gpuhook alias", "CUDA_CACHE_PATH=/alias"},
		{"ln -s .gpuhook alias", "HOME=/alias"},
		{"ln -s dev alias", "CUDA_CACHE_PATH=/alias/gpuhook/report.json"},
		{"mkdir -p usr/local; ln -s /.gpuhook usr/local/include", "A=1"},
		{"mkdir -p usr/local; ln -s /.gpuhook usr/local/nvidia", "A=1"},
		{"mkdir -p usr/local/nvidia; ln -s /.gpuhook/files /.gpuhook/lib64 /.gpuhook/bin usr/local/nvidia", "A=1"},
		{"rm -r etc/ld.so.conf.d; ln -s /.gpuhook etc/ld.so.conf.d", "A=1"},
	} {
		options.Env = []string{gpu0, allCaches, c[1]}
		b := h.NewBundle(options)
		h.Sh("cd " + b.Rootfs + "; mkdir .gpuhook; " + c[0])
		equal(t, fmt.Sprint(c), b.Sh(viaHook, survey), want)
	}
	// No link is needed where a cache folder is empty only until the driver is put in it.
	options.Env = []string{gpu0, "CUDA_CACHE_PATH=/usr/local"}
	b := h.NewBundle(options)
	h.Sh("cd " + b.Rootfs + "; rm -rf usr/local; mkdir usr/local")
	equal(t, "a cache above the driver", b.Sh(viaHook, survey), want)
}

func TestVolumeInPlaceOfDevOrProc(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*scene){
		"at /dev":  func(s *scene) { bind(s.bundle, "/volume/closed", "/dev") },
		"at /proc": func(s *scene) { bind(s.bundle, "/proc", "/proc") },
		// The runtime follows the image's link at a volume's destination.
		"over /dev by a link":       func(s *scene) { s.links["/data"] = "/dev"; bind(s.bundle, "/volume/closed", "/data") },
		"over /etc by a link":       func(s *scene) { s.links["/data"] = "/etc"; bind(s.bundle, "/volume/closed", "/data") },
		"over /usr/local by a link": func(s *scene) { s.links["/data"] = "/usr/local"; bind(s.bundle, "/volume/empty", "/data") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, profile{options: simhost.BundleOptions{UID: 1000, Env: []string{gpu0}}})
			arrange(s)
			simtest.Check(t, s.bundle.WriteSpec(plain))
			s.hold(func(state []byte) {
				s.canaries.state = s.canaries.describe() // The runtime has put its own nodes there.
				r, faults := s.prepare(state)
				if refused := r.ExitCode != 0; len(faults) > 0 || refused != strings.Contains(name, "/dev") {
					t.Errorf("%q\n%s", faults, r)
				}
			})
		})
	}
}

// On a host that is itself a prepared container, a volume can bring a tmpfs of ours along.
func TestVolumeCannotPassForOurMark(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.Sh("mkdir -p /srv/local/nvidia; mount -t tmpfs gpuhook /srv/local/nvidia")
	for dir, source := range map[string]string{"/usr/local": "/srv/local", "/usr/local/nvidia": "/srv/local/nvidia", "/.gpuhook": "/srv/local/nvidia"} {
		b := h.NewBundle(env(gpu0))
		bind(b, source, dir)
		equal(t, dir, b.Sh(viaHook, simhost.OpenScript("/dev/nvidia2")), "allowed")
	}
}

func TestContainersThatShareARootfs(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	shared := h.NewBundle(env())
	// A process in that root holds the lock that we take on a folder.
	h.Start(simhost.Cmd{Args: []string{"flock", shared.Rootfs + "/etc/ld.so.conf.d", "sleep", "600"}})
	var wait sync.WaitGroup
	for i := range 6 {
		b := h.NewBundle(env(fmt.Sprint("NVIDIA_VISIBLE_DEVICES=", i%3), "NVIDIA_DRIVER_CAPABILITIES="+[]string{"all", "compute"}[i%2]))
		b.Spec.Root.Path = shared.Rootfs
		wait.Go(func() {
			r, err := b.Bundle.Run(viaHook, "sh", "-c", "echo /dev/nvidia[0-9]; ldconfig -p | grep -c 'libcuda.so.1 (libc6,x86-64)'")
			if want := fmt.Sprintf("/dev/nvidia%d\n1\n", i%3^2); err != nil || r.Stdout != want {
				t.Errorf("want %q, got %v, %s", want, err, r)
			}
		})
	}
	wait.Wait()
	equal(t, "left in the root", h.Sh("find "+shared.Layer+" -type c -o -name '.gpuhook?*'"), "")
	equal(t, "with no request", shared.Sh(viaHook, "ls /.gpuhook; echo /dev/nvidia*"), "/dev/nvidia*")
}
