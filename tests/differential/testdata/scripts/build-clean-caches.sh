# Builds remove caches to keep the image small. Later steps must not bring them back.
#: build 0
use-caches
save ~/.cache/pip/wheel.whl
rm -rf ~/.cache ~/.triton ~/.nv /tmp/*
#: build 1000
echo built >~/stamp
#: check 0
ls -A /root /home/user /tmp
