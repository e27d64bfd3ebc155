# Scratch files that are meant for the volume must not go to memory.
#: roots writable read-only
#: volume /scratch 0 1777
#: env TMPDIR=/scratch
#: start 12345
python3 -Sc 'import tempfile; print(tempfile.gettempdir())'
save "$TMPDIR/checkpoint.pt"
