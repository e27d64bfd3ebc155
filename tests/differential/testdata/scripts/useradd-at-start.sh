#: env HOME=/home/dev XDG_CONFIG_HOME=/home/dev/.config HF_HOME=/home/dev/.cache/huggingface
#: start 0
id dev >/dev/null 2>&1 || useradd -m -s /bin/bash dev
stat -c '%U %a' ~dev
gosu dev use-caches
ls -A ~dev
