# The Makefile's targets for installing and packaging. docs/install.md describes them.

PREFIX ?= /usr/local
DESTDIR ?=
DIST ?= dist
ARCHES ?= amd64 arm64
NVTX_DIR ?=
NVIDIA_COMPAT ?=

# $(call fetch,NAME,VARIABLES) is the directory of a pinned tool, which is fetched on first use.
fetch = $(or $(shell GPUHOOK_TEST_CACHE='$(GPUHOOK_TEST_CACHE)' CGO_ENABLED=0 GOFLAGS='$(GOFLAGS)' \
	go -C tests run ./assets/fetch $(1)),$(error $(1) could not be fetched: to use your own, set $(2)))
NFPM ?= $(call fetch,nfpm,NFPM)/nfpm
# These link against glibc 2.17, whatever the machine has.
CC_amd64 ?= $(call fetch,gcc,CC_amd64 and CC_arm64)/x86_64-conda-linux-gnu-gcc
CC_arm64 ?= $(call fetch,gcc,CC_amd64 and CC_arm64)/aarch64-conda-linux-gnu-gcc

PACKAGED := $(foreach arch,$(ARCHES),$(PROGRAMS:%=.build/$(arch)/%))

.PHONY: files install uninstall packages package-programs package-tools test-packages $(PACKAGED)

files:
	go build -ldflags '-s -w' -o .build/manual ./cmd/gpuhook/internal/manual
	packaging/files.sh .build/manual .build/files

# Under sudo, root installs what the user has built: it may have no Go, and would leave files that only it can replace.
can_build = $(shell command -v go)
is_built = $(and $(wildcard bin/gpuhook),$(wildcard .build/files/install.sh))
install: $(if $(can_build),$(if $(and $(SUDO_USER),$(is_built)),,build)) ## Install under PREFIX (/usr/local) and DESTDIR
	@[ -e .build/files/install.sh ] || { echo 'Nothing is built, and go is not on PATH: run "make" first, as a user who has Go.' >&2; exit 1; }
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' NVTX_DIR='$(NVTX_DIR)' NVIDIA_COMPAT='$(NVIDIA_COMPAT)' PROGRAMS_DIR=bin .build/files/install.sh

uninstall: ## Undo install, and take gpuhook out of the engines' settings
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' packaging/install.sh uninstall

packages: package-programs files ## Write deb, rpm and tar files to dist/; NVTX_DIR= adds gpuhook-nvtx
	VERSION='$(VERSION)' ARCHES='$(ARCHES)' NVTX_DIR='$(NVTX_DIR)' NFPM='$(NFPM)' packaging/build.sh .build '$(DIST)'

package-programs: $(PACKAGED)

package-tools:
	@ls '$(NFPM)'

$(filter %-nvml,$(PACKAGED)): COMPILER = CC='$(CC_$(notdir $(@D)))'
$(PACKAGED):
	GOOS=linux GOARCH=$(notdir $(@D)) GOAMD64=v1 GOARM64=v8.0 $(COMPILER) go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/$(@F)

# What the suite tests/packages installs.
test-packages:
	nvtx=$$(go -C tests run ./assets/fetch nvtx) && $(MAKE) packages DIST=.build/dist NVTX_DIR="$$nvtx"
