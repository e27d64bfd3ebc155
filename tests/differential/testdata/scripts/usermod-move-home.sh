# Notebook images rename the account and move its home, which fails if the new one exists.
#: env HOME=/home/alice
#: start 0
id alice >/dev/null 2>&1 || usermod -l alice -d /home/alice -m user
exec gosu alice use-caches
