#: needs writable
chown -R user: /home/user
