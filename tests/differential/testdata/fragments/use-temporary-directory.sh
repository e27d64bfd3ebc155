# Python and gcc go on to /var/tmp, which a read-only root gets if an earlier step left something in /tmp.
scratch=$(mktemp -d || mktemp -dp /var/tmp)
rmdir "$scratch"
