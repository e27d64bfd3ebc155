# Root drops to the user who owns the home, with no chown.
#: caches private shared
#: env HOME=/home/user
#: start 0
exec gosu user sh -ec 'use-caches; save ~/.cache/pip/wheel.whl ~/.triton/dump/kernel.ttir ~/.cache/torch/hub/resnet.pth'
