name: gpuhook-nvidia-compat
license: Apache-2.0
description: |
  Program names of NVIDIA's container toolkit, for gpuhook
  Links that let gpuhook answer wherever an engine or a script looks for the
  toolkit. "docker run --gpus" and "ctr run --gpus" need them.
provides: [nvidia-container-toolkit]
# Each of these has owned one of the names below, in some release.
conflicts: &toolkit
  - nvidia-container-toolkit
  - nvidia-container-toolkit-base
  - libnvidia-container-tools
  - nvidia-container-runtime
  - nvidia-container-runtime-hook
replaces: *toolkit
contents:
  - {type: symlink, src: gpuhook-prestart, dst: /usr/bin/nvidia-container-runtime-hook}
  - {type: symlink, src: gpuhook-runtime, dst: /usr/bin/nvidia-container-runtime}
  - {type: symlink, src: gpuhook, dst: /usr/bin/nvidia-container-cli}
  - {type: symlink, src: gpuhook, dst: /usr/bin/nvidia-ctk}
  - {type: symlink, src: gpuhook-prestart, dst: /usr/bin/nvidia-cdi-hook}
  - {src: licenses/copyright, dst: /usr/share/doc/gpuhook-nvidia-compat/copyright, packager: deb}
  - {src: changelog.Debian.gz, dst: /usr/share/doc/gpuhook-nvidia-compat/changelog.Debian.gz, packager: deb}
scripts:
  postinstall: scripts/compat-postinstall
  preremove: scripts/compat-preremove
overrides:
  deb:
    depends: ["gpuhook (>= ${VERSION})"]
  rpm:
    depends: ["gpuhook >= ${VERSION}", /bin/sh]
