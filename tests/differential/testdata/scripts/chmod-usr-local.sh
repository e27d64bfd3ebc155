#: start 0
chgrp -R user /usr/local
chmod -R g+w /usr/local
gosu user save /usr/local/share/app/data
