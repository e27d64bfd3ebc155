# PyTorch holds an OS lock on the file, and leaves it behind after a good build.
#: caches private shared
#: start 0 1000
dir=~/.cache/torch_extensions/py311_cu128/fused
mkdir -p $dir
flock -n $dir/lock sh -c "[ -e $dir/fused.so ] && echo cached || save $dir/fused.so"
