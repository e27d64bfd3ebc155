#: needs home private
if [ -d ~/.nv ]; then rm -rf ~/.nv.old; mv ~/.nv ~/.nv.old; fi
