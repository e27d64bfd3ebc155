package core

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	appHome = "echo app:x:1000:1000::/home/app:/bin/sh >>etc/passwd; install -d -o 1000 -g 1000 home/app; install -d -m 1777 tmp; "
	// cacheMounts prints where the caches' tmpfs is mounted.
	cacheMounts = `awk '$1 == "gpuhook" && $2 !~ /gpuhook|ld.so.cache/ { print $2 }' /proc/mounts`
)

func asApp(readOnly bool, variables ...string) simhost.BundleOptions {
	return simhost.BundleOptions{UID: 1000, ReadOnlyRoot: readOnly, Env: append([]string{gpu0}, variables...)}
}

func TestOnlyNeededCacheDirectoriesAreMade(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	for name, c := range map[string]struct{ variables, image, want string }{
		"no variable":               {},
		"what the tools can make":   {variables: "HF_HOME=/home/app/hf TRITON_CACHE_DIR=/home/app/a/b"},
		"a base that exists":        {variables: "XDG_CACHE_HOME=/home/app"},
		"a base that is missing":    {variables: "XDG_CACHE_HOME=/home/app/c", want: "./c\n./c/torch\n./c/torch/kernels"},
		"the kernel cache":          {variables: "XDG_CACHE_HOME=/home/app/c PYTORCH_KERNEL_CACHE_PATH=/home/app/k", want: "./k"},
		"the kernel cache when off": {variables: "PYTORCH_KERNEL_CACHE_PATH=/home/app/k USE_PYTORCH_KERNEL_CACHE=0"},
		"an empty one of root's":    {image: "mkdir home/app/.triton", want: "./.triton"},
		"a full one of root's":      {image: "mkdir home/app/.nv; touch home/app/.nv/x", want: "./.nv/ComputeCache"},
		"one that another variable outranks": {
			variables: "TRITON_CACHE_DIR=/home/app/t TRITON_HOME=/home/app/closed", image: "mkdir home/app/closed",
		},
		"one that its tool has left": {
			variables: "CUDA_CACHE_PATH=/home/app/cuda", image: "mkdir home/app/.nv",
		},
		"the kernel cache of a step as root": {
			variables: "XDG_CACHE_HOME=/home/app", image: "mkdir -p home/app/torch/kernels", want: "./torch\n./torch/kernels",
		},
	} {
		eachImage(t, h, name, asApp(false, strings.Fields(c.variables)...), appHome+c.image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "the user's directories, and tmpfs", b.Sh(via, "cd; find . -mindepth 1 -user 1000 | sort; "+cacheMounts), c.want)
			warned(t, b, via)
		})
	}
}

func TestHostChoosesTheCacheDirectories(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const nothing, needed, all = "", "/k", "/hf /k"
	for setting, want := range map[string][3]string{
		// The container sets nothing, "needed" and "on".
		"needed": {needed, needed, all},
		"all":    {all, needed, all},
		"off":    {nothing, needed, all},
		"never":  {nothing, nothing, nothing},
	} {
		h.WriteConfig("request.cache = '" + setting + "'")
		for i, value := range []string{"", "needed", "on"} {
			b := h.NewBundle(env(gpu0, "GPUHOOK_CACHE="+value, "HF_HOME=/hf", "PYTORCH_KERNEL_CACHE_PATH=/k"))
			equal(t, setting+" and "+value, b.Sh(twoDoors[i%2], "echo $(ls -d /hf /k 2>/dev/null)"), want[i])
		}
	}
	h.WriteConfig("request.cache = 'never'\ncache.allow-shared = true")
	b := h.NewBundle(asApp(true, "GPUHOOK_CACHE=shared:a"))
	contains(t, warned(t, b, viaHook, "request-ignored"), `[request] cache is "never"`)
	equal(t, "mounts", b.Sh(viaHook, "grep -e /tools/ /proc/self/mountinfo || true; "+cacheMounts), "")
}

func TestWritableRootKeepsWhatIsWrittenToACache(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	for _, mode := range []string{"needed", "on"} {
		// With "on", the first step makes HF_HOME for root, and the second has to hand it over.
		options := env(gpu0, "GPUHOOK_CACHE="+mode, "HF_HOME=/home/app/.cache/hf")
		eachImage(t, h, mode, options, "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			b.Sh(via, "mkdir -p /home/app; chown 1000:1000 /home/app; echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd")
			b.Spec.Process.User = specs.User{UID: 1000, GID: 1000}
			equal(t, "tmpfs", b.Sh(via, "mkdir -p $HF_HOME; echo weights >$HF_HOME/model; "+cacheMounts), "")
			equal(t, "the model, without gpuhook", b.Sh(plain, "cat $HF_HOME/model"), "weights")
		})
	}
}

func TestWhatIsMadeForRootIsLikeItsParent(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const image = appHome + "install -d -m 777 ../v ../v/open; install -d -m 2770 -o 7 -g 8 ../v/team"
	variables := []string{gpu0, allCaches, "HOME=/home/app", "TRITON_CACHE_DIR=/tmp/tc", "HF_HOME=/v/open/a/hf", "CUDA_CACHE_PATH=/v/team/cuda"}
	eachImage(t, h, "a writable root", env(variables...), image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		bind(b, b.Dir+"/v", "/v")
		equal(t, "owners and modes", b.Sh(via, "stat -c '%u:%g %a' /tmp/tc /v/open/a /v/open/a/hf /v/team/cuda ~/.cache/torch"),
			"0:0 1777\n0:0 777\n0:0 777\n7:8 2770\n1000:1000 755")
	})
	options := simhost.BundleOptions{ReadOnlyRoot: true, Env: []string{gpu0, "HOME=/home/app"}}
	eachImage(t, h, "a read-only root", options, image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		for _, start := range []string{"first start", "restart"} {
			equal(t, start, b.Sh(via, "touch ~/.triton/k; stat -c '%u:%g %a' ~/.triton /tmp"), "1000:1000 755\n0:0 1777")
		}
	})
	options = simhost.BundleOptions{UserNamespace: true, Env: []string{gpu0, allCaches, "HOME=/home/app", "HF_HOME=/models"}}
	eachImage(t, h, "a user namespace", options, "install -d -o 101000 -g 101000 home/app models", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		equal(t, "owners", b.Sh(via, "stat -c %u:%g ~/.cache /models"), "1000:1000\n1000:1000")
	})
}

func TestNoVariableOpensAProtectedDirectory(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.WriteConfig("cache.allow-shared = true")
	const image = appHome + `mkdir -p usr/local/sbin etc/profile.d opt/tools/bin mnt ../v; ln -s /usr/local/sbin alias; ln -s /usr/local/sbin ../v/alias
		ln -s /etc/new dangling; echo /opt/listed >etc/ld.so.conf.d/listed.conf
		echo include /opt/conf/*.conf >>etc/ld.so.conf; mkdir opt/conf; echo /opt/included >opt/conf/a.conf`
	dirs := []string{
		"/usr/local/sbin", "/alias", "/v/alias", "/dangling", "/etc/profile.d", "/usr/lib/python3/site", "/mnt",
		"/opt/tools/bin", "/opt/conda", "/opt/lib", "/opt/lib/glibc-hwcaps", "/opt/listed", "/opt/included", "/opt/second", "/opt/multi/lib", "/opt/preload",
	}
	keys := []string{"HF_HOME", "TRITON_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH"}
	for i, dir := range dirs {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			h := h.With(t)
			for j, readOnly := range []bool{true, false} {
				key := keys[(i+j)%len(keys)]
				b := h.NewBundle(asApp(readOnly, key+"="+dir, "GPUHOOK_CACHE="+[]string{"", "on", "shared:a"}[(i+j)%3],
					"PATH=/opt/tools/bin:/opt/conda/bin:/usr/local/sbin:/usr/bin:/bin", "LD_LIBRARY_PATH=/opt/lib;/opt/second:/opt/multi/$LIB", "LD_AUDIT=/opt/preload/a.so"))
				h.Sh("cd " + b.Rootfs + "; " + image)
				bind(b, b.Dir+"/v", "/v")
				got := b.Sh(twoDoors[j], "touch "+dir+"/sh 2>/dev/null || echo closed; cat /dev/gpuhook/report.json")
				contains(t, got, "closed\n")
				if key != "XDG_CACHE_HOME" {
					contains(t, got, `"cache-`)
				}
			}
		})
	}
	eachImage(t, h, "a directory that is made above it", asApp(false, "HF_HOME=/opt/conda/hf", "PATH=/opt/conda/bin:/usr/bin:/bin"), appHome,
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "owners", b.Sh(via, "stat -c %u /opt/conda /opt/conda/hf"), "0\n1000")
		})
	eachImage(t, h, "as a temporary directory", asApp(true, "TMPDIR=/usr/local/sbin"), image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		b.Sh(via, "touch /tmp/x; ! touch /usr/local/sbin/sh")
	})
}

func TestEveryProcessHasATemporaryDirectory(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const script = `d=$(python3 -c 'import tempfile; print(tempfile.mkdtemp())'); cp /bin/true $d; $d/true; dirname $d`
	options := simhost.BundleOptions{Image: assets.DevImage, UID: 12345, ReadOnlyRoot: true, Env: []string{gpu0}}
	failsPlain(t, h.NewBundle(options), script, "No usable temporary directory")
	for name, c := range map[string]struct {
		image, cwd, want string
		writable         bool
	}{
		"a read-only root":         {want: "/tmp"},
		"files in /tmp":            {image: "touch tmp/left", want: "/var/tmp"},
		"a volume to fall back on": {image: "install -d -m 777 ../v", cwd: "/v", want: "/v"},
		"a writable root":          {image: "rm -rf tmp var/tmp", writable: true, want: "/tmp"},
	} {
		options.ReadOnlyRoot = !c.writable
		eachImage(t, h, name, options, c.image, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			if c.cwd != "" {
				b.Spec.Process.Cwd = c.cwd
				bind(b, b.Dir+c.cwd, c.cwd)
			}
			equal(t, "directory", b.Sh(via, script), c.want)
			warned(t, b, via)
			if mounts := strings.Fields(b.Sh(via, cacheMounts)); slices.Contains(mounts, c.want) != (c.cwd == "" && !c.writable) {
				t.Errorf("tmpfs at %v", mounts)
			}
		})
	}
	options.ReadOnlyRoot = true
	eachImage(t, h, "no room for one", options, "mkdir -p usr/tmp var/tmp; touch tmp/a var/tmp/a usr/tmp/a", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		contains(t, warned(t, b, via, "cache-unwritable"), "no temporary directory")
	})
}

// An access ACL decides here, against what the permission bits say.
func TestKernelSaysWhatTheProcessMayWrite(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	setACL := func(h *simtest.Host, dir string, user1000, others uint16) {
		const version, owner, user, group, mask, other = 2, 0x01, 0x02, 0x04, 0x10, 0x20
		acl := binary.LittleEndian.AppendUint32(nil, version)
		for _, entry := range [][2]uint16{{owner, 7}, {user, user1000}, {group, 5}, {mask, 7}, {other, others}} {
			acl = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(acl, entry[0]), entry[1])
			acl = binary.LittleEndian.AppendUint32(acl, 1000)
		}
		h.Do(func() error { return unix.Setxattr(dir, "system.posix_acl_access", acl, 0) })
	}
	options := asApp(false, "HF_HOME=/allowed/hf", "CUDA_CACHE_PATH=/denied/cuda")
	eachImage(t, h, "ACLs", options, appHome+"mkdir allowed denied", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		setACL(h.With(t), b.Rootfs+"/allowed", 7, 5)
		setACL(h.With(t), b.Rootfs+"/denied", 5, 7)
		equal(t, "made", b.Sh(via, "find /allowed /denied -mindepth 1; mkdir /allowed/hf /denied/cuda/x"), "/denied/cuda")
	})
}
