# The package's trigger runs ldconfig.
#: start 0
dpkg --log=/dev/null -i /usr/src/greet.deb
greet
ldconfig -p | grep greet
