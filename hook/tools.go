package hook

import (
	"path"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
)

// cacheTool says where a tool keeps its files.
type cacheTool struct {
	// shared is its folder's name in a shared cache, or "" if it is never shared.
	// Of two rows with one name, the first that gives a folder counts.
	shared string
	// variable names the folder, or with below, one above it.
	variable, below string
	// usual is the folder without the variable, if there is one. It starts with inHome or inCacheHome.
	usual string
	// code is set if compiled code is loaded from it.
	code bool
}

const (
	inHome      = "~/"
	inCacheHome = "$XDG_CACHE_HOME/"
	// inductor's usual folder depends on the image: see inductorDefault.
	inductor     = "inductor"
	torchKernels = "torch-kernels"
)

// The names in the first column are part of the store's layout.
var cacheTools = [...]cacheTool{
	{"cuda", "CUDA_CACHE_PATH", "", inHome + ".nv/ComputeCache", false},
	{"cupy", "CUPY_CACHE_DIR", "", inHome + ".cupy/kernel_cache", false},
	{"flashinfer", "FLASHINFER_WORKSPACE_BASE", ".cache/flashinfer", inHome + ".cache/flashinfer", true},
	{"flashinfer-cubins", "FLASHINFER_CUBIN_DIR", "", "", false},
	{inductor, inductorVariable, "", "", true},
	{"jax", "JAX_COMPILATION_CACHE_DIR", "", "", false},
	{"numba", "NUMBA_CACHE_DIR", "", inCacheHome + "numba", false},
	{cachestore.TorchExtensions, "TORCH_EXTENSIONS_DIR", "", inCacheHome + "torch_extensions", true},
	{torchKernels, "PYTORCH_KERNEL_CACHE_PATH", "", inCacheHome + "torch/kernels", false},
	{"triton", "TRITON_CACHE_DIR", "", "", true},
	{"triton", "TRITON_HOME", ".triton/cache", inHome + ".triton/cache", true},
	{"vllm", "VLLM_CACHE_ROOT", "", inCacheHome + "vllm", true},
	{"", "VLLM_CONFIG_ROOT", "", inHome + ".config/vllm", false},
	{"", "HF_HOME", "", inCacheHome + "huggingface", false},
	{"", "HF_HUB_CACHE", "", "", false},
}

// cacheHome is XDG_CACHE_HOME or its default.
func (p *planner) cacheHome() string {
	if dir := p.bundle.Getenv("XDG_CACHE_HOME"); path.IsAbs(dir) {
		return path.Clean(dir)
	}
	return path.Join(p.image.home, ".cache")
}

// toolDefault returns a tool's folder when its variable is unset, or "".
func (p *planner) toolDefault(t cacheTool) string {
	if dir, ok := strings.CutPrefix(t.usual, inHome); ok {
		return path.Join(p.image.home, dir)
	}
	if dir, ok := strings.CutPrefix(t.usual, inCacheHome); ok {
		return path.Join(p.cacheHome(), dir)
	}
	return ""
}
