scratch=$(mktemp -d)
rmdir "$scratch"
