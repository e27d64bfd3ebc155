#: needs home
save ~/.cache/pip/wheel.whl
