name: gpuhook-nvtx
license: Apache-2.0 WITH LLVM-exception
description: |
  NVTX headers for gpuhook to offer to containers
  With these, code that includes nvtx3/nvToolsExt.h compiles in a container even
  if neither its image nor the host has a CUDA toolkit.
contents:
  - {src: include, dst: /usr/share/gpuhook/include, type: tree}
  - {dst: /usr/share/gpuhook, type: dir}
  - {src: licenses/copyright-nvtx, dst: /usr/share/doc/gpuhook-nvtx/copyright, packager: deb}
  - {src: changelog.Debian.gz, dst: /usr/share/doc/gpuhook-nvtx/changelog.Debian.gz, packager: deb}
  - {src: include/nvtx3/LICENSE.txt, dst: /usr/share/licenses/gpuhook-nvtx/LICENSE.txt, type: license, packager: rpm}
  - {dst: /usr/share/licenses/gpuhook-nvtx, type: dir, packager: rpm}
