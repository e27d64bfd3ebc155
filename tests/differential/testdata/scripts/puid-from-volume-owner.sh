# The entry point makes an account for whoever owns the volume.
#: caches private shared
#: volume /work 4321 750
#: env HF_HOME=/work/hf
#: start 0
uid=$(stat -c %u /work)
getent passwd "$uid" >/dev/null || useradd -m -u "$uid" worker
exec gosu worker use-caches
