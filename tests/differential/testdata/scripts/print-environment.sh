#: roots writable read-only
#: start 0 12345
env | sort
id
umask
