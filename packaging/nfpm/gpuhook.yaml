name: gpuhook
license: Apache-2.0
description: |
  NVIDIA GPUs for OCI containers
  An OCI hook and a wrapper for runc and crun that give a container its NVIDIA
  devices, driver libraries, NVTX headers and writable cache directories, under
  Docker, containerd, Podman and CRI-O. Installing changes no engine: run
  "gpuhook configure" for that.
suggests: [gpuhook-nvtx, gpuhook-nvidia-compat]
scripts:
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/reload
overrides:
  deb:
    depends: [libc6 (>= 2.17)]
  rpm:
    depends: ["libc.so.6(GLIBC_2.17)(64bit)", /bin/sh, coreutils, grep, sed]
# build.sh appends the man pages and documents, since rpm wants each marked as such.
contents:
  - {src: bin/*, dst: /usr/bin}
  - {src: files/config.toml, dst: /etc/gpuhook/config.toml, type: config|noreplace}
  - {src: files/lib/systemd/system/gpuhook-*, dst: /usr/lib/systemd/system}
  - {type: symlink, src: ../gpuhook-cache-prune.timer, dst: /usr/lib/systemd/system/timers.target.wants/gpuhook-cache-prune.timer}
  - {src: files/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions}
  - {src: files/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d}
  - {src: files/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions, packager: deb}
  - {src: files/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions, packager: rpm}
  - {src: files/share/containers/oci/hooks.d/*, dst: /usr/share/containers/oci/hooks.d}
  - {src: files/share/gpuhook/deregister, dst: /usr/share/gpuhook/deregister}
  - {dst: /usr/share/doc/gpuhook, type: dir}
  - {dst: /etc/gpuhook, type: dir}
  - {dst: /usr/share/gpuhook, type: dir}
  - {src: licenses/copyright, dst: /usr/share/doc/gpuhook/copyright, packager: deb}
  - {src: changelog.Debian.gz, dst: /usr/share/doc/gpuhook/changelog.Debian.gz, packager: deb}
  - {src: lint/lintian-overrides, dst: /usr/share/lintian/overrides/gpuhook, packager: deb}
  - {src: files/LICENSE, dst: /usr/share/licenses/gpuhook/LICENSE, type: license, packager: rpm}
  - {dst: /usr/share/licenses/gpuhook, type: dir, packager: rpm}
