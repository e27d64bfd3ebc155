# torch.compile, Triton and CuPy all start by making a temporary directory.
#: roots read-only
#: caches private shared
#: start 0 12345
#: unwritable always
python3 -Sc 'import os, tempfile; os.rmdir(tempfile.mkdtemp())'
