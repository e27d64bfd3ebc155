# build.sh puts this in front of each package's file. Both formats use gzip,
# nfpm's default, which every dpkg and rpm can read.
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
priority: optional
maintainer: ${MAINTAINER}
rpm:
  group: Applications/System
  buildhost: gpuhook
homepage: https://github.com/gpuhook/gpuhook
