# The archive's content is compared, so an extra directory in the home shows.
#: volume /backup 0 777
#: start 0 1000
save ~/notes/today.txt
tar -C ~ --sort=name --mtime=@0 --one-file-system -cvf /backup/home.tar .
