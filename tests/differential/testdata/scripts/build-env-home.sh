# HOME is set before the account exists. useradd copies no skeleton into a home that is already there.
#: env HOME=/home/app
#: build 0
useradd -m -d "$HOME" app
#: build 1001
use-caches
echo 'export PATH=$HOME/bin:$PATH' >>~/.bashrc
#: check 1001
find ~ -type f | sort
