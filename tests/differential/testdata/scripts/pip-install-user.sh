#: caches private shared
#: start 1000
site=~/.local/lib/python3.11/site-packages
save ~/.cache/pip/wheels/trainer.whl ~/.config/pip/pip.conf
mkdir -p $site
cp -r /usr/src/wheel/trainer $site/
python3 -c 'import trainer'
