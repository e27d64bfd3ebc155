# This leaves whiteouts, and a directory that hides the image's.
#: caches private shared
#: env HF_HOME=/opt/app/models
#: start 0
rm -rf "$HF_HOME" /opt/app/defaults /home/user/.bashrc
save "$HF_HOME/tuned.bin"
ls -R /opt/app
