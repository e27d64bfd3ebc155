package caches

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// tool says where a tool keeps its files.
type tool struct {
	// shared is its directory's name in a shared cache, or "" if it is never shared.
	// Of two rows with one name, the first that gives a directory counts.
	shared string
	// variable names the directory, or with below, one above it.
	variable, below string
	// usual is the directory without the variable, if there is one. It starts with inHome or inCacheHome.
	usual string
	// code is set if compiled code is loaded from it.
	code bool
}

const (
	inHome      = "~/"
	inCacheHome = "$XDG_CACHE_HOME/"
	// inductor's usual directory depends on the image: see inductorDefault.
	inductor         = "inductor"
	inductorVariable = "TORCHINDUCTOR_CACHE_DIR"
	torchKernels     = "torch-kernels"
)

// The names in the first column are part of the store's layout.
var tools = [...]tool{
	{"cuda", "CUDA_CACHE_PATH", "", inHome + ".nv/ComputeCache", false},
	{"cupy", "CUPY_CACHE_DIR", "", inHome + ".cupy/kernel_cache", false},
	{"flashinfer", "FLASHINFER_WORKSPACE_BASE", ".cache/flashinfer", inHome + ".cache/flashinfer", true},
	{"flashinfer-cubins", "FLASHINFER_CUBIN_DIR", "", "", false},
	{inductor, inductorVariable, "", "", true},
	{"jax", "JAX_COMPILATION_CACHE_DIR", "", "", false},
	{"numba", "NUMBA_CACHE_DIR", "", inCacheHome + "numba", false},
	{model.TorchExtensions, "TORCH_EXTENSIONS_DIR", "", inCacheHome + "torch_extensions", true},
	{torchKernels, "PYTORCH_KERNEL_CACHE_PATH", "", inCacheHome + "torch/kernels", false},
	{"triton", "TRITON_CACHE_DIR", "", "", true},
	{"triton", "TRITON_HOME", ".triton/cache", inHome + ".triton/cache", true},
	{"vllm", "VLLM_CACHE_ROOT", "", inCacheHome + "vllm", true},
	{"", "VLLM_CONFIG_ROOT", "", inHome + ".config/vllm", false},
	{"", "HF_HOME", "", inCacheHome + "huggingface", false},
	{"", "HF_HUB_CACHE", "", "", false},
}

// cacheHome is XDG_CACHE_HOME or its default.
func (p *Planner) cacheHome() string {
	if dir := p.tree.Getenv("XDG_CACHE_HOME"); path.IsAbs(dir) {
		return path.Clean(dir)
	}
	return path.Join(p.user.home, ".cache")
}

// toolDefault returns a tool's directory when its variable is unset, or "".
func (p *Planner) toolDefault(t tool) string {
	if dir, ok := strings.CutPrefix(t.usual, inHome); ok {
		return path.Join(p.user.home, dir)
	}
	if dir, ok := strings.CutPrefix(t.usual, inCacheHome); ok {
		return path.Join(p.cacheHome(), dir)
	}
	return ""
}

// toolDir returns the directory in which a tool will look, or "" if it has none.
func (p *Planner) toolDir(t tool) (string, error) {
	switch value := p.tree.Getenv(t.variable); {
	case path.IsAbs(value):
		return path.Join(value, t.below), nil
	case value != "":
		return "", fmt.Errorf("%s=%.100q is not an absolute path", t.variable, value)
	case t.shared == inductor:
		return p.inductorDefault()
	}
	return p.toolDefault(t), nil
}

// inductorDefault names the user as Python's getpass does, and failing that, as PyTorch does.
func (p *Planner) inductorDefault() (string, error) {
	name := cmp.Or(p.userFromEnv(), p.user.name, fmt.Sprint("uid_", p.user.uid))
	name = strings.Map(func(c rune) rune {
		if strings.ContainsRune(`\/:*?"<>|`, c) {
			return '_'
		}
		return c
	}, name)
	if dir := cmp.Or(p.tempDir, p.ownTempDir()); dir != "" {
		return path.Join(dir, "torchinductor_"+name), nil
	}
	return "", errors.New("no temporary folder is writable; set TORCHINDUCTOR_CACHE_DIR")
}
