#: needs home private no-kernel-variable
ls -A ~
