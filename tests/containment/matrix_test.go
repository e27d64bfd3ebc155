package containment

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var apart = flag.Bool("apart", false, "give each path a container of its own, in every profile")

// A profile is a kind of container. Together they take the hook to every path that it has.
type profile struct {
	name    string
	options simhost.BundleOptions
	// files are added to the image.
	files                                     []string
	noCapabilities, readOnlyMount, devInImage bool
	// cdiCalls are run in the container's mount namespace, in place of the hook.
	cdiCalls []string
	// reaches are paths that the trace must hold, lest the profile stop doing its part.
	reaches []string
}

func (p profile) String() string { return p.name }

var profiles = []profile{
	{
		name: "everything",
		options: simhost.BundleOptions{UID: 1000, Env: []string{
			"NVIDIA_VISIBLE_DEVICES=0,1:0", "NVIDIA_DRIVER_CAPABILITIES=all", "NVIDIA_IMEX_CHANNELS=0",
			allCaches, "HOME=/home/app", "LD_LIBRARY_PATH=/opt/lib", "TRITON_CACHE_DIR=/opt/triton",
		}},
		files: []string{compatLibrary},
		reaches: []string{
			"/etc/ld.so.cache", "/etc/.gpuhook-new", "/etc/passwd", compatLibrary, "/usr/local/include/nvtx3/nvtxDetail", "/usr/bin/nvidia-smi", "/usr/local/nvidia/lib64",
			"/home/app/.cache/torch/kernels", "/dev/gpuhook", "/dev/dri", "/dev/nvidia-caps", "/usr/share/glvnd/egl_vendor.d", "/opt/lib",
		},
	},
	{
		name:           "musl and root without capabilities",
		options:        simhost.BundleOptions{ReadOnlyRoot: true, Env: []string{gpu0, "HOME=/home/app"}},
		files:          []string{"/lib/ld-musl-x86_64.so.1", "/etc/ld-musl-x86_64.path", "/usr/local/cuda/include/nvtx3/nvToolsExt.h"},
		noCapabilities: true, devInImage: true,
		reaches: []string{"/etc/ld-musl-x86_64.path", "/.gpuhook", "/dev/nvidia2", "/home/app/.nv"},
	},
	{
		name:          "user namespace on a read-only mount",
		options:       simhost.BundleOptions{UserNamespace: true, Env: []string{gpu0, "HOME=/home/app"}},
		readOnlyMount: true,
		reaches:       []string{"/etc/ld.so.cache", "/usr/local/include/nvtx3", "/dev/nvidia2", "/home/app/.cache"},
	},
	{
		name:    "shared caches",
		options: simhost.BundleOptions{UID: 1000, Env: []string{"GPUHOOK_CACHE=shared:team", "HOME=/home/app"}},
		reaches: []string{"/home/app/.triton/cache", "/home/app/.nv/ComputeCache"},
	},
	{
		name:    "the hooks of other CDI specs",
		options: simhost.BundleOptions{UID: 1000},
		files:   []string{compatLibrary, "/opt/driver/libcuda.so.535.1"},
		cdiCalls: []string{
			"create-symlinks --link libcuda.so.1::/opt/links/libcuda.so", "enable-cuda-compat --host-driver-version=535.1",
			"update-ldcache --folder /opt/driver", "chmod --mode 755 --path /dev/dri", "disable-device-node-modification",
		},
		reaches: []string{"/opt/links/libcuda.so", compatLibrary, "/etc/ld.so.cache", "/dev/dri"},
	},
}

// touched is a path that the hook uses in a sound image.
type touched struct {
	path string
	// existed says whether it was there before the hook ran, and exists whether it is afterwards.
	folder, existed, exists bool
}

// With -y, strace prints each descriptor's path, which is followed by the name that is relative to it.
var relativeName = regexp.MustCompile(`\d+<([^>]+)>, "([^"]+)"`)

// trace runs the hook on the sound image, and returns each path that it passed
// to the kernel, with the folders above. So the list cannot go stale.
func (s *scene) trace() (paths []touched) {
	prefix := s.prefix
	defer func() { s.prefix = prefix }()
	s.prefix = []string{"strace", "-fyA", "-o/tmp/trace", "-etrace=%file"}
	s.hold(func(state []byte) {
		r, faults := s.prepare(state)
		if r.ExitCode != 0 || len(faults) > 0 {
			s.t.Fatalf("on a sound image: %q\n%s", faults, r)
		}
		isFolder := map[string]bool{}
		for _, match := range relativeName.FindAllStringSubmatch(s.ReadFile("/tmp/trace"), -1) {
			file, inside := strings.CutPrefix(path.Join(match[1], match[2]), s.rootfs+"/")
			for file, above := "/"+file, false; inside && file != "/"; file, above = path.Dir(file), true {
				isFolder[file] = isFolder[file] || above
			}
		}
		s.inside(func() error {
			for _, file := range slices.Sorted(maps.Keys(isFolder)) {
				if s.canPlant(file) {
					info, err := os.Lstat(s.rootfs + file)
					existed := slices.ContainsFunc(slices.Collect(maps.Keys(s.image)), func(own string) bool { return within(own, file) })
					paths = append(paths, touched{file, isFolder[file] || err == nil && info.IsDir(), existed, err == nil})
				}
			}
			return nil
		})
	})
	for _, want := range s.profile.reaches {
		if !slices.ContainsFunc(paths, func(p touched) bool { return p.path == want }) {
			s.t.Errorf("the trace lacks %s: %v", want, paths)
		}
	}
	return paths
}

// canPlant leaves out the runtime's mounts, which other tests replace, and
// what is in a tmpfs of ours, which starts empty.
func (s *scene) canPlant(file string) bool {
	for _, dir := range []string{"/.gpuhook", "/dev/gpuhook"} {
		if within(path.Dir(file), dir) {
			return false
		}
	}
	return !within(file, "/proc") && !slices.Contains(s.mountPoints(), s.rootfs+file)
}

func (s *scene) mountPoints() (points []string) {
	for _, m := range s.mounts {
		points = append(points, m.Mountpoint)
	}
	return points
}

// group puts paths that are equally deep, and so cannot hide each other, in one
// container. What the hook finds at one path can keep it from another, so those
// that it reads, those that it makes and those that it only looks for are kept
// apart; with care, so is each of the first.
func group(paths []touched, care bool) [][]touched {
	groups := map[string][]touched{}
	for _, p := range paths {
		key := fmt.Sprint(strings.Count(p.path, "/"), p.existed, p.exists)
		if *apart || care && p.existed {
			key = p.path
		}
		groups[key] = append(groups[key], p)
	}
	return slices.Collect(maps.Values(groups))
}

// try plants an oddity at some paths, and runs the hook.
func (s *scene) try(o oddity, paths []touched) (r simhost.Result, faults []string) {
	s.hold(func(state []byte) {
		var swaps []swap
		for _, p := range paths {
			swaps = append(swaps, s.plant(o, p)...)
		}
		stop := keepSwapping(swaps)
		r, faults = s.prepare(state)
		if stop() == 0 && o.swaps {
			s.t.Errorf("nothing was swapped at %v", paths)
		}
	})
	return r, faults
}

func (s *scene) cross(oddities []oddity, groups [][]touched) {
	runs, refusals := 0, 0
	for _, o := range oddities {
		for todo := slices.Clone(groups); len(todo) > 0; todo = todo[1:] {
			paths := todo[0]
			r, faults := s.try(o, paths)
			if runs++; r.ExitCode != 0 {
				refusals++
			}
			switch {
			case len(faults) > 0:
				s.t.Errorf("%s at %v:\n%s\n%s", o.name, paths, strings.Join(faults, "\n"), r)
			case r.ExitCode != 0 && len(paths) > 1:
				// A refusal kept the hook from the other paths.
				others := slices.DeleteFunc(slices.Clone(paths), func(p touched) bool { return strings.Contains(r.Stderr, " "+p.path+":") })
				if len(others) == len(paths) {
					todo = append(todo, paths[:len(paths)/2], paths[len(paths)/2:])
				} else if len(others) > 0 {
					todo = append(todo, others)
				}
			}
		}
	}
	s.t.Logf("%d containers, of which %d were refused", runs, refusals)
}

func TestOddFileAtEveryPath(t *testing.T) {
	t.Parallel()
	simtest.Each(t, profiles, func(t *testing.T, p profile) {
		s := newScene(t, p)
		paths := s.trace()
		t.Logf("%d paths", len(paths))
		s.cross(oddities, group(paths, p.name == profiles[0].name))
	})
}

// A careless hook takes the place of ours, and each check must catch it.
func TestChecksCanFail(t *testing.T) {
	t.Parallel()
	s := newScene(t, profiles[0])
	at := []touched{{path: "/etc/ld.so.cache"}, {path: "/opt", folder: true}}
	for _, c := range []struct{ oddity, script, want string }{
		{"an absolute link", "cat etc/ld.so.cache", "read /outside/file"},
		{"an absolute link", "ls opt/", "read /outside/full"},
		{"an absolute link", "chmod 600 etc/ld.so.cache", "metadata differs"},
		{"a climbing link", "echo >etc/ld.so.cache", "changed /outside/empty/new"},
		{"a climbing link", "mount -t tmpfs gpuhook opt", "is outside the root"},
		{"a link to what a volume hides", "cat .$(readlink etc/ld.so.cache)", "read /volume/secret"},
		{"a link to what a volume shows", "mkdir .$(readlink opt)/x", "changed /volume/empty/x"},
		{"a link to what a volume shows", "mount -t tmpfs gpuhook .$(readlink opt)", "is in a volume"},
		{"a link into /proc", "cat .$(readlink etc/ld.so.cache)", "read " + s.rootfs + procFile},
		{"a device", "head -c1 etc/ld.so.cache", "read " + s.rootfs + "/etc/ld.so.cache"},
		{"a loop", "mount -o bind,nosuid /usr/bin tmp", "write the host's files"},
		{"a loop", "mount -o bind,nosuid,ro bin tmp", "a source that the image chose"},
		{"a loop", "for i in 1 2; do mount -t tmpfs -o nosuid gpuhook tmp; done", "covers"},
		{"a loop", "exit 2", "neither succeeded nor refused"},
	} {
		s.prefix = []string{"sh", "-c", `exec nsenter -m -t "$(grep -oE '"pid": ?[0-9]+' | tr -dc 0-9)" sh -c "cd $0; $1"`, s.rootfs, c.script}
		r, faults := s.try(oddities[slices.IndexFunc(oddities, func(o oddity) bool { return o.name == c.oddity })], at)
		if !strings.Contains(strings.Join(faults, "\n"), c.want) {
			t.Errorf("%s, then %s: got %q, want %q\n%s", c.oddity, c.script, faults, c.want, r.Stderr)
		}
	}
}
