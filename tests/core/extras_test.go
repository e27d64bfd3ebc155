package core

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestWhichHeadersAreOffered(t *testing.T) {
	t.Parallel()
	const show = "cat /usr/local/include/nvtx3/nvToolsExt.h 2>/dev/null || echo none"
	header := func(dir, text string) string {
		return "mkdir -p " + dir + "/nvtx3; echo " + text + " >" + dir + "/nvtx3/nvToolsExt.h; "
	}
	packaged, toolkit := header("/usr/share/gpuhook/include", "packaged"), header("/usr/local/cuda/include", "toolkit")
	for name, c := range map[string]struct {
		script, settings, variable, want string
		warns                            []string
	}{
		"the compiler has its own":  {script: toolkit + header("usr/include", "own"), want: "none"},
		"the image's CUDA":          {script: toolkit + header("usr/local/cuda/include", "image"), want: "image"},
		"over an old mount point":   {script: "mkdir -p usr/local/include/nvtx3; " + header("usr/local/cuda/include", "image"), want: "image"},
		"the configured folder":     {script: toolkit + header("/srv/nvtx", "set"), settings: "nvtx.folder = '/srv/nvtx'", want: "set"},
		"the host's toolkit":        {script: toolkit + packaged, want: "toolkit"},
		"the package":               {script: packaged, want: "packaged"},
		"switched off":              {script: toolkit, variable: "GPUHOOK_NVTX=off", want: "none"},
		"none anywhere":             {want: "none", warns: []string{"nvtx"}},
		"a wrong configured folder": {script: toolkit, settings: "nvtx.folder = '/etc'", want: "none", warns: []string{"nvtx"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := simtest.New(t, simhost.Options{NoNVTX: true})
			h.WriteConfig(c.settings)
			for _, via := range twoDoors {
				b := h.NewBundle(env(gpu0))
				if c.variable != "" {
					b.Spec.Process.Env = append(b.Spec.Process.Env, c.variable)
				}
				h.Sh("cd " + b.Rootfs + "; " + c.script)
				equal(t, "header", b.Sh(via, show), c.want)
				warned(t, b, via, c.warns...)
			}
		})
	}
}

func TestCacheFolders(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	user := func(readOnly bool, variables ...string) simhost.BundleOptions {
		return simhost.BundleOptions{UID: 1000, ReadOnlyRoot: readOnly, Env: append([]string{"GPUHOOK_CACHE=on"}, variables...)}
	}
	const home = "echo app:x:1000:1000::/home/app:/bin/sh >>etc/passwd; install -d -o 1000 home/app; "

	eachImage(t, h, "a home of its own gets little", user(false), home, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		equal(t, "folders", b.Sh(via, `cd; find . -mindepth 1 -user 1000; echo "${USER-unset}"`), "./.cache\n./.cache/torch\n./.cache/torch/kernels\nunset")
	})
	eachImage(t, h, "named folders", user(false, "PYTORCH_KERNEL_CACHE_PATH=/a/b", "TRITON_HOME=/t", "JAX_COMPILATION_CACHE_DIR=gs://bucket"), home,
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			b.Sh(via, "touch /a/b/x /t/.triton/x; test ! -e /gs:")
			warned(t, b, via)
		})
	eachImage(t, h, "baked models stay visible", user(true, "TORCHINDUCTOR_CACHE_DIR=/i"), home+"mkdir -p home/app/.cache/huggingface; echo weights >home/app/.cache/huggingface/m",
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			equal(t, "model", b.Sh(via, "cd ~/.cache; touch torch/kernels/k vllm/k; cat huggingface/m"), "weights")
			contains(t, warned(t, b, via, "cache-unwritable"), "huggingface")
		})
	eachImage(t, h, "what holds files keeps its owner", user(false, "HF_HOME=/models", "CUDA_CACHE_PATH=/empty"), "mkdir models empty; touch models/m",
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			b.Sh(via, "touch /empty/x; test -e /models/m")
			equal(t, "owners", h.With(t).Sh("cd "+b.Rootfs+"; stat -c %u models empty; ls empty"), "0\n1000\nx")
			contains(t, warned(t, b, via, "cache-unwritable"), "/models")
		})
	eachImage(t, h, "a volume keeps its rules", user(false, "XDG_CACHE_HOME=/v/open/c", "CUDA_CACHE_PATH=/v/closed/c"), home+"mkdir -p ../v/closed; install -d -o 1000 ../v/open",
		func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
			bind(b, b.Dir+"/v", "/v")
			contains(t, warned(t, b, via, "cache-unwritable"), "/v/closed/c")
			equal(t, "volume", h.With(t).Sh("cd "+b.Dir+"/v; find closed -mindepth 1; stat -c %u open/c/torch/kernels"), "1000")
		})
	eachImage(t, h, "noexec is reported, not lifted", user(false, "TRITON_CACHE_DIR=/dev/shm/t"), home, func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		contains(t, warned(t, b, via, "cache-noexec"), "/dev/shm/t")
		b.Sh(via, "cp /bin/busybox /dev/shm/t/true; ! /dev/shm/t/true")
	})
	eachImage(t, h, "switched off", env(gpu0, "GPUHOOK_CACHE=off"), "", func(t *testing.T, b *simtest.Bundle, via simhost.Via) {
		b.Sh(via, "test ! -e ~/.cache")
	})
}

func TestCacheTmpfsFollowsItsSetting(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	options := simhost.BundleOptions{UID: 12345, ReadOnlyRoot: true, Env: []string{gpu0}}
	h.WriteConfig("cache.tmpfs-size = '8MiB'")
	equal(t, "sizes and file systems", h.NewBundle(options).Sh(viaHook, "df -k /.nv | awk 'END { print $2 }'; stat -c %d /.nv /.cache | uniq | wc -l"), "8192\n1")
	h.WriteConfig("cache.tmpfs-size = 0")
	b := h.NewBundle(options)
	b.Sh(viaHook, "test ! -e /.cache")
	warned(t, b, viaHook, "cache-unwritable")
}

func TestShimServesTorchInductor(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	const script = `python3 -c 'import getpass; print(getpass.getuser())'; d=$TORCHINDUCTOR_CACHE_DIR; cp /bin/true $d; $d/true; echo $d`
	b := h.NewBundle(simhost.BundleOptions{Image: assets.DevImage, UID: 12345, ReadOnlyRoot: true, Env: []string{gpu0, allCaches}})
	failsPlain(t, b, script, "getpwuid")
	equal(t, "read-only /tmp", b.Sh(viaShim, script), "12345\n/.cache/torchinductor")
	warned(t, b, viaShim)
	// The hook alone can set no variable, but it provides a temporary directory.
	warned(t, b, viaHook)

	b.Spec.Mounts = append(b.Spec.Mounts, specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: "/tmp", Options: []string{"noexec"}})
	b.Spec.Process.Env = append(b.Spec.Process.Env, "USER=mine")
	equal(t, "noexec /tmp", b.Sh(viaShim, script), "mine\n/.cache/torchinductor")
	contains(t, warned(t, b, viaHook, "cache-noexec"), "set TORCHINDUCTOR_CACHE_DIR=/.cache/torchinductor")
}
