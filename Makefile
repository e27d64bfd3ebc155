VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# Every target compiles with the same flags, so that they share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false
LDFLAGS := -s -w -X github.com/gpuhook/gpuhook/cmd/internal/version.Version=$(VERSION)

PROGRAMS := $(filter-out internal,$(notdir $(wildcard cmd/*)))

.PHONY: build help $(PROGRAMS:%=bin/%)

build: $(PROGRAMS:%=bin/%) ## Build the four programs into bin/

bin/gpuhook-nvml: CGO_ENABLED := 1
$(PROGRAMS:%=bin/%): bin/%:
	go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/$*

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
