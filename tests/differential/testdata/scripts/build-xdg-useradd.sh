# The variable names a directory in a home that a later step makes.
#: env XDG_CACHE_HOME=/home/app/.cache
#: build 0
useradd --create-home --uid 1001 app
#: build 1001
save /home/app/notes "$XDG_CACHE_HOME/torch/hub/resnet.pth"
#: check 1001
cat /home/app/.cache/torch/hub/resnet.pth
