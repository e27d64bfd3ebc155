# Prints a line for each directory that a tool may use, and changes nothing:
#
#   ROLE  PATH  NEAREST-EXISTING-PATH  writable|unwritable  missing|empty|full
#
# The paths are those of docs/caches.md and docs/requests.md.

roles= paths=
want() {
	case $2 in /*) roles="$roles $1" paths="$paths $2" ;; esac
}

cache=${XDG_CACHE_HOME:-$HOME/.cache}
temp=${TMPDIR:-/tmp}
want shared:cuda "${CUDA_CACHE_PATH:-$HOME/.nv/ComputeCache}"
want shared:cupy "${CUPY_CACHE_DIR:-$HOME/.cupy/kernel_cache}"
want shared:flashinfer "${FLASHINFER_WORKSPACE_BASE:-$HOME}/.cache/flashinfer"
want shared:flashinfer-cubins "$FLASHINFER_CUBIN_DIR"
want shared:jax "$JAX_COMPILATION_CACHE_DIR"
want shared:numba "${NUMBA_CACHE_DIR:-$cache/numba}"
want shared:torch-extensions "${TORCH_EXTENSIONS_DIR:-$cache/torch_extensions}"
want shared:torch-kernels "${PYTORCH_KERNEL_CACHE_PATH:-$cache/torch/kernels}"
want shared:triton "${TRITON_CACHE_DIR:-${TRITON_HOME:-$HOME}/.triton/cache}"
want shared:vllm "${VLLM_CACHE_ROOT:-$cache/vllm}"
if [ -n "$TORCHINDUCTOR_CACHE_DIR" ]; then
	want shared:inductor "$TORCHINDUCTOR_CACHE_DIR"
else
	# With no passwd entry, id prints the number. The shim sets USER to it, and PyTorch has a name of its own.
	name=$(id -un 2>/dev/null) || want shared:inductor "$temp/torchinductor_uid_$name"
	want shared:inductor "$temp/torchinductor_${USER:-$name}"
	# The shim names this one if the temporary directory is read-only or noexec.
	want shared:inductor "$cache/torchinductor"
fi
for dir in "$temp" "$cache" "$cache/torch" "$HOME/.cache" "$HOME/.nv" "$HOME/.cupy" "$HOME/.config" \
	"${TRITON_HOME:-$HOME}/.triton" "$TRITON_HOME" "$FLASHINFER_WORKSPACE_BASE" \
	"${VLLM_CONFIG_ROOT:-$HOME/.config/vllm}" "${HF_HOME:-$cache/huggingface}" "$HF_HUB_CACHE"; do
	want private "$dir"
done
if [ -n "$PYTORCH_KERNEL_CACHE_PATH" ]; then
	[ -e "$PYTORCH_KERNEL_CACHE_PATH" ] || want kernel-cache "$PYTORCH_KERNEL_CACHE_PATH"
elif [ -n "$XDG_CACHE_HOME" ] && [ ! -e "$XDG_CACHE_HOME" ]; then
	want kernel-cache "$XDG_CACHE_HOME/torch/kernels"
fi

set -- $(realpath -m $paths)
for role in $roles; do
	dir=$1 nearest=$1 access=unwritable content=missing
	shift
	while [ ! -e "${nearest:=/}" ]; do nearest=${nearest%/*}; done
	if [ -d "$nearest" ] && [ -w "$nearest" ] && [ -x "$nearest" ]; then access=writable; fi
	if [ "$nearest" = "$dir" ]; then
		content=empty
		for entry in "$dir"/* "$dir"/.[!.]*; do
			if [ -e "$entry" ] || [ -L "$entry" ]; then content=full; fi
		done
	fi
	echo "$role $dir $nearest $access $content"
done
