#: needs volume no-kernel-variable
[ -n "$(ls -A /data)" ] || { echo seeding; cp -r /opt/app/models /data/seed; }
