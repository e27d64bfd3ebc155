# As pip does: keep the wheel in the cache, then copy the package, its header and its command.
#: caches private shared
#: start 0
save ~/.cache/pip/wheels/trainer.whl /usr/local/include/python3.11/trainer/api.h
mkdir -p /usr/local/lib/python3.11/dist-packages
cp -r /usr/src/wheel/trainer /usr/local/lib/python3.11/dist-packages/
printf '#!/usr/bin/python3\nimport trainer\n' >/usr/local/bin/trainer
chmod +x /usr/local/bin/trainer
trainer
