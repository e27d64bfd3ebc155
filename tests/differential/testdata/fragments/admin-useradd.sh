#: needs writable
id dev >/dev/null 2>&1 || useradd -m -u 2000 dev
