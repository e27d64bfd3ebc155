VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# Every target compiles with the same flags, so that they share Go's build cache.
export CGO_ENABLED := 0
# gRPC's debug pages would bring text/template, and with it 7 MB of unused methods.
export GOFLAGS := -trimpath -buildvcs=false -tags=grpcnotrace
# go-nvml wraps NVML's deprecated functions too.
export CGO_CFLAGS ?= -O2 -Wno-deprecated-declarations
LDFLAGS := -s -w -X github.com/gpuhook/gpuhook/cmd/internal/version.Version=$(VERSION)

PROGRAMS := gpuhook gpuhook-nvml gpuhook-prestart gpuhook-runtime

# $(call packages,yes) lists the packages that need cgo, $(call packages,no) the others.
packages = $(shell CGO_ENABLED=1 go list -f '{{$$c := "no"}}{{range .Deps}}{{if eq . \
	"github.com/NVIDIA/go-nvml/pkg/nvml"}}{{$$c = "yes"}}{{end}}{{end}}{{if eq $$c "$(1)"}}{{.Dir}}{{end}}' ./...)

export GPUHOOK_TEST_CACHE ?= $(CURDIR)/.cache

# Go compiles as the user; only the programs that it then runs get root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,-exec 'sudo --preserve-env env "PATH=$(PATH)"')

# For e2e: the suites under tests/, and flags for go test.
SUITES ?= ./...
TESTFLAGS ?=

.PHONY: record-release soak fuzz build programs unit e2e test vet lint assets demo bench gpu-check image help root $(PROGRAMS:%=bin/%)

build: programs files ## Build the four programs into bin/, and all else that install needs

programs: $(PROGRAMS:%=bin/%)

# NVML is loaded at run time, so its symbols cannot be bound at start, as some linkers prefer.
%/gpuhook-nvml: LDFLAGS += -extldflags=-Wl,-z,lazy
%/gpuhook-nvml: CGO_ENABLED := 1
$(PROGRAMS:%=bin/%): bin/%:
	go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/$*

include packaging/packaging.mk

test: unit assets e2e ## Run all tests, fetching what they need (root)

unit: ## Run the unit tests (quick, no root)
	@go test $(call packages,no)
	@CGO_ENABLED=1 go test $(call packages,yes)

# Go's test cache knows nothing of bin/, hence -count=1. A suite's own flags count only after the packages.
e2e: root programs $(if $(filter ./... ./packages%,$(SUITES)),test-packages) ## Run the suites under tests/; narrow with SUITES= and TESTFLAGS= (root)
	go -C tests test $(AS_ROOT) -count=1 $(SUITES) $(TESTFLAGS)

soak: root build ## Start 1,000 containers, 32 at a time (root)
	go -C tests test $(AS_ROOT) -count=1 -v -timeout 1h ./soak -starts=1000

# The release is built by its own Makefile. Its fixtures are written by root, and then given to the user.
record-release: root ## Record the tag or commit RELEASE for tests/released, which keeps later changes from breaking it (root)
	@[ -n '$(RELEASE)' ] || { echo 'Name a tag or a commit: make record-release RELEASE=v1.0.0' >&2; exit 1; }
	rm -rf .build/release && mkdir -p .build/release
	git archive -o .build/release.tar '$(RELEASE)' && tar -xf .build/release.tar -C .build/release
	$(MAKE) -C .build/release programs VERSION='$(RELEASE)'
	go -C tests test $(AS_ROOT) -count=1 -run '^TestRecord$$' ./released -source '$(CURDIR)/.build/release' -record '$(RELEASE)'
	$(if $(AS_ROOT),sudo) chown -R "$$(id -u):$$(id -g)" 'tests/released/testdata/releases/$(RELEASE)'
	go -C tests test $(AS_ROOT) -count=1 -run '^Test(GoAPI|CommandsAndFlags|Transcripts)$$/^$(RELEASE)$$' ./released -source '$(CURDIR)/.build/release'

FUZZTIME ?= 3m
fuzz: ## Run each fuzz target in turn, for FUZZTIME
	@failed=; for target in $$(git grep --untracked -oE '^func Fuzz\w+' -- '*_test.go' | sed 's,/[^/]*:func ,:,'); do echo "$$target"; \
		go test -run '^$$' -fuzz "^$${target#*:}\$$" -fuzztime '$(FUZZTIME)' -fuzzminimizetime 5s "./$${target%:*}" || failed="$$failed $$target"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

assets: root ## Fetch what the tests need into the cache (root)
	go -C tests run $(AS_ROOT) ./assets/fetch

demo: root programs ## Run one container without and with gpuhook (root)
	@go -C tests run $(AS_ROOT) ./demo

# For bench: the build to compare with, as a Git revision or a directory of built programs.
# The default is the release that was recorded last; without Git's history, the last by name.
recorded := tests/released/testdata/releases/*/api.txt
AGAINST ?= $(notdir $(patsubst %/api.txt,%,$(lastword $(sort $(wildcard $(recorded))) \
	$(shell git log -1 --diff-filter=A --no-renames --name-only --format= -- '$(recorded)' 2>/dev/null))))

bench: root programs ## Measure the start-up cost beside the last release, or AGAINST=revision or directory; PEER=directory adds NVIDIA's toolkit, BENCHFLAGS=-help lists more (root)
	@set -e; against='$(AGAINST)'; \
	if [ -d "$$against" ]; then against=$$(realpath "$$against"); \
	elif [ -n "$$against" ]; then against=$$(tests/bench/build-revision.sh "$$against"); fi; \
	go -C tests run $(AS_ROOT) ./bench -against "$$against" -peer '$(abspath $(PEER))' $(BENCHFLAGS)

gpu-check: build ## Make dist/gpu-check.tar.gz, a kit that checks gpuhook on a real GPU host
	rm -rf dist/gpu-check
	tests/gpucheck/build.sh dist/gpu-check
	tar -C dist --owner=0 --group=0 -czf dist/gpu-check.tar.gz gpu-check

IMAGE_ARCH ?= amd64
image: files $(PROGRAMS:%=.build/$(IMAGE_ARCH)/%) ## Write the DaemonSet's OCI image to dist/; IMAGE_ARCH=arm64 for the other, NVTX_DIR= adds headers
	NVTX_DIR='$(NVTX_DIR)' packaging/kubernetes/image.sh .build/$(IMAGE_ARCH) $(IMAGE_ARCH) '$(VERSION)' '$(DIST)/gpuhook-image-$(IMAGE_ARCH).tar' \
		.build/files/share/doc/gpuhook/third-party.txt.gz

vet: ## Type-check both modules, tests too, with go vet
	@go vet $(call packages,no)
	@CGO_ENABLED=1 go vet $(call packages,yes)
	go -C tests vet ./...

# golangci-lint caches findings with absolute paths, and would show them in any checkout with the same code.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.build/lint-cache
lint: vet ## Run go vet and golangci-lint on both modules, and shellcheck
	@set -e; linters=$$(go -C tests run ./assets/fetch linters); PATH=$$linters:$$PATH; status=0; \
	golangci-lint run $(call packages,no) || status=1; \
	CGO_ENABLED=1 golangci-lint run $(call packages,yes) || status=1; \
	(cd tests && golangci-lint run ./...) || status=1; \
	git grep --untracked -lE '^#!.*[/ ](ba)?sh$$' -- ':!*.go' ':!*.md' | xargs -r shellcheck || status=1; \
	exit $$status

root:
	@mkdir -p '$(GPUHOOK_TEST_CACHE)'
	@[ "$$(id -u)" = 0 ] || sudo true || \
		{ echo 'This target starts containers and needs root: run it as root, or set up sudo.' >&2; exit 1; }

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
