#: env TORCH_EXTENSIONS_DIR=/tmp/extensions
#: start 1000 12345
python3 -S - <<'END'
import os
try:
    os.makedirs(os.environ["TORCH_EXTENSIONS_DIR"], mode=0o700)
    print("made")
except FileExistsError:
    print("found")
END
