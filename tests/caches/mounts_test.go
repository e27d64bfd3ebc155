package caches

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func usualFolders() map[string]string {
	return map[string]string{
		"cuda": "/home/u/.nv/ComputeCache", "cupy": "/home/u/.cupy/kernel_cache", "flashinfer": "/home/u/.cache/flashinfer",
		"inductor": "/tmp/torchinductor_u", "numba": "/home/u/.cache/numba", "torch-extensions": "/home/u/.cache/torch_extensions",
		"torch-kernels": "/home/u/.cache/torch/kernels", "triton": "/home/u/.triton/cache", "vllm": "/home/u/.cache/vllm",
	}
}

func TestCodeOutlivesItsContainer(t *testing.T) {
	t.Parallel()
	type options = simhost.BundleOptions
	const userStore = "/home/" + simhost.User + "/.local/share/gpuhook/caches"
	for name, c := range map[string]struct {
		via     simhost.Via
		options options
		store   string
		uid     int
	}{
		"prestart":        {via: simhost.Via{Door: simhost.Prestart}},
		"createContainer": {via: inside},
		"shim":            {via: simhost.Via{Door: simhost.Shim, Runtime: simhost.RuncCurrent}},
		"any user":        {via: hookAlone, options: options{UID: 12345}, uid: 12345},
		"user namespace":  {via: hookAlone, options: options{UID: 7, UserNamespace: true}, uid: 100007},
		"rootless":        {via: shim, options: options{Rootless: true}, store: userStore, uid: simhost.UserID},
		"read-only root":  {via: shim, options: options{UID: 7, ReadOnlyRoot: true}, uid: 7},
		"read-only mount": {via: shim, options: options{UID: 7, ReadOnlyMount: true, ReadOnlyRoot: true}, uid: 7},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, want := newHost(t), usualFolders()
			if c.store == "" {
				c.store = store
			}
			each := "for d in " + strings.Join(slices.Collect(maps.Values(want)), " ") + "; do "
			first := look(t, sharing(h, "a", c.options), c.via, each+`printf '#!/bin/sh\necho -n .' >$d/kernel; chmod +x $d/kernel; done
				mkdir ~/.cache/huggingface ~/.triton/dump; echo secret >~/.cache/huggingface/token`)
			equal(t, "mounts", first.folders, want)
			equal(t, "warnings", first.warnings, "")
			second := look(t, sharing(h, "a", c.options), c.via, each+"$d/kernel; done; test ! -e ~/.cache/huggingface/token")
			equal(t, "kernels that ran", second.output, strings.Repeat(".", len(want)))

			kernel := fmt.Sprintf("%s/caches/%d._.a.%s/tools/triton/kernel", c.store, c.uid, arch)
			equal(t, "owner", h.Sh("stat -c %u "+kernel), fmt.Sprintln(c.uid))
			refused(t, h.Run(simhost.Cmd{UID: 12345, Args: []string{"cat", kernel}}), 1, "Permission denied")
			equal(t, "tokens in the store", h.Sh("find "+c.store+" -name token"), "")
			if mounts := h.Sh("cat /proc/self/mountinfo"); strings.Contains(mounts, "/tools/") {
				t.Errorf("a mount reached the host:\n%s", mounts)
			}
		})
	}
}

func TestWithAGPU(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	h.WriteConfig(allowAll + `folder = "/var/tmp/store"`)
	s := look(t, plain(h, "a", "NVIDIA_VISIBLE_DEVICES=0", "CUDA_CACHE_PATH=/usr/local/include"), hookAlone, "ls /usr/local/include/nvtx3/nvToolsExt.h /dev/nvidia2")
	want := usualFolders()
	delete(want, "cuda")
	equal(t, "mounts", s.folders, want)
	contains(t, s.warnings, `the cuda cache is not shared: "/usr/local/include" would hold files that gpuhook adds`)
	equal(t, "caches", h.Sh("ls /var/tmp/store/caches"), "0._.a."+arch+"\n")
}

func TestFoldersAreWhereToolsLook(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const huggingFace = "would hold Hugging Face's files"
	for _, c := range []struct {
		name, env, image, volume string
		options                  simhost.BundleOptions
		// moved holds the folders that are not the usual ones; "" is one that is not shared.
		moved                   map[string]string
		script, output, warning string
	}{
		{
			name: "variables",
			env: "CUDA_CACHE_PATH=/1 CUPY_CACHE_DIR=/2 FLASHINFER_WORKSPACE_BASE=/3 FLASHINFER_CUBIN_DIR=/4 TORCHINDUCTOR_CACHE_DIR=/5 NUMBA_CACHE_DIR=/6 " +
				"TORCH_EXTENSIONS_DIR=/7 PYTORCH_KERNEL_CACHE_PATH=/8 TRITON_HOME=/unused TRITON_CACHE_DIR=/9 VLLM_CACHE_ROOT=/10/ JAX_COMPILATION_CACHE_DIR=/11 HF_HOME=/12",
			moved: map[string]string{
				"cuda": "/1", "cupy": "/2", "flashinfer": "/3/.cache/flashinfer", "flashinfer-cubins": "/4", "inductor": "/5", "numba": "/6",
				"torch-extensions": "/7", "torch-kernels": "/8", "triton": "/9", "vllm": "/10", "jax": "/11",
			},
		},
		{
			name: "bases", env: "XDG_CACHE_HOME=/x TRITON_HOME=/t TMPDIR=/missing TEMP=/scratch LOGNAME=dom\\../me", image: "mkdir scratch",
			moved: map[string]string{
				"numba": "/x/numba", "torch-extensions": "/x/torch_extensions", "torch-kernels": "/x/torch/kernels", "vllm": "/x/vllm",
				"triton": "/t/.triton/cache", "inductor": "/scratch/torchinductor_dom_.._me",
			},
		},
		{name: "name from passwd", env: "USER=", image: "echo ann:x:0:0::/:/bin/sh >etc/passwd", moved: map[string]string{"inductor": "/tmp/torchinductor_ann"}},
		{name: "no name", env: "USER=", options: simhost.BundleOptions{UID: 555}, moved: map[string]string{"inductor": "/tmp/torchinductor_uid_555"}},
		{name: "link", image: "ln -s ../../opt/t home/u/.triton", moved: map[string]string{"triton": "/opt/t/cache"}, script: "touch ~/.triton/cache/x"},
		{
			name: "empty base on a read-only mount", image: "mkdir home/u/.cache; touch home/u/file; mkdir home/u/.nv home/u/.cupy home/u/.triton home/u/.config",
			env: "TORCHINDUCTOR_CACHE_DIR=/home/u/.cache/i", options: simhost.BundleOptions{ReadOnlyMount: true, ReadOnlyRoot: true},
			moved: map[string]string{"inductor": "/home/u/.cache/i"}, script: "touch ~/.cache/x",
		},
		{
			name: "one in another", env: "TORCHINDUCTOR_CACHE_DIR=/c TRITON_CACHE_DIR=/c/triton VLLM_CACHE_ROOT=/c PYTORCH_KERNEL_CACHE_PATH=/c/k",
			moved: map[string]string{"inductor": "/c", "triton": "", "vllm": "", "torch-kernels": ""}, script: "ls /c", output: "k\n",
		},
		{
			name: "files of the image's", image: "mkdir -p home/u/.triton/cache; echo baked >home/u/.triton/cache/k",
			moved: map[string]string{"triton": ""}, script: "cat ~/.triton/cache/k", output: "baked\n", warning: "would hide files",
		},
		{name: "in a volume", volume: "/home/u/.triton", moved: map[string]string{"triton": ""}, warning: "is in a mount of the user's"},
		{name: "an empty volume", volume: "/home/u/.triton/cache", moved: map[string]string{"triton": ""}, warning: "is in a mount of the user's"},
		{name: "above a volume", volume: "/home/u/.triton/cache/v", moved: map[string]string{"triton": ""}, warning: "would hide files"},
		{name: "relative", env: "CUPY_CACHE_DIR=here", moved: map[string]string{"cupy": ""}, warning: "not an absolute path"},
		{name: "all of /tmp", env: "CUPY_CACHE_DIR=/tmp", moved: map[string]string{"cupy": ""}, warning: "would hold the temporary"},
		{name: "proc", env: "CUPY_CACHE_DIR=/proc/sys/x", moved: map[string]string{"cupy": ""}, warning: "is no place"},
		{name: "loop", image: "ln -s .cupy home/u/.cupy", moved: map[string]string{"cupy": ""}, warning: "is no place"},
		{name: "HF_HOME equal", env: "HF_HOME=/c VLLM_CACHE_ROOT=/c", moved: map[string]string{"vllm": ""}, warning: huggingFace},
		{name: "HF_HOME inside", env: "HF_HOME=~/.cache/vllm/hf", moved: map[string]string{"vllm": ""}, warning: huggingFace},
		{name: "HF_TOKEN_PATH", env: "BASE=/home/u HF_TOKEN_PATH=${BASE}/.cache/vllm/t", moved: map[string]string{"vllm": ""}, warning: huggingFace},
		{name: "above its default", env: "CUPY_CACHE_DIR=/home/u/.cache", moved: map[string]string{"cupy": ""}, warning: huggingFace},
		{name: "linked into a tool's", image: "mkdir home/u/.cache; ln -s vllm/hf home/u/.cache/huggingface", moved: map[string]string{"vllm": ""}, warning: huggingFace},
		{name: "a tool's linked to it", image: "mkdir -p home/u/.cache/huggingface; ln -s huggingface home/u/.cache/vllm", moved: map[string]string{"vllm": ""}, warning: huggingFace},
		{name: "beside its files", env: "HF_HOME=/c VLLM_CACHE_ROOT=/c/vllm", moved: map[string]string{"vllm": "/c/vllm"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			h := h.With(t)
			c.options.Env = strings.Fields(c.env)
			b := sharing(h, "x", c.options)
			b.Spec.Process.Env = append(b.Spec.Process.Env, "GPUHOOK_CACHE=shared:"+b.ID)
			if c.image != "" {
				h.Sh("cd " + b.Rootfs + "; " + c.image)
			}
			if c.volume != "" {
				volume(h, b, "/volumes/"+b.ID, c.volume)
			}
			want := usualFolders()
			maps.Copy(want, c.moved)
			maps.DeleteFunc(want, func(_, dir string) bool { return dir == "" })
			s := look(t, b, hookAlone, c.script)
			equal(t, "mounts", s.folders, want)
			equal(t, "output", s.output, c.output)
			if c.warning == "" {
				equal(t, "warnings", s.warnings, "")
			} else {
				contains(t, s.warnings, "cache-not-shared", c.warning)
			}
		})
	}
}

func TestRestartKeepsNothingInTheImage(t *testing.T) {
	t.Parallel()
	b := plain(newHost(t), "a")
	look(t, b, shim, "echo 1 >~/.triton/cache/k")
	equal(t, "after a restart", look(t, b, shim, "cat ~/.triton/cache/k").output, "1\n")
	for _, file := range b.Changes() {
		if !strings.HasSuffix(file, "/") {
			t.Errorf("%s stayed in the image", file)
		}
	}
}

func TestWorksWhereTmpfsIsForbidden(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.WriteConfig(allowAll + "tmpfs-size = 0")
	for _, o := range []simhost.BundleOptions{{ReadOnlyRoot: true}, {ReadOnlyRoot: true, ReadOnlyMount: true}} {
		o.Env = []string{"TORCHINDUCTOR_CACHE_DIR=/tmp/torchinductor_u"}
		equal(t, "mounts", look(t, sharing(h, "a", o), hookAlone, "touch ~/.triton/cache/k").folders, usualFolders())
	}
}
