save "${VLLM_CACHE_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/vllm}/graph.py" ~/.config/vllm/usage.json
