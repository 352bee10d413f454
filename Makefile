# One set of flags for builds, tools and lint, so that they share the build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath

# A cache shared between checkouts replays findings with the paths of the other one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

MODULES := . test

# Most end-to-end tests wait on other processes, so more run at once than there are cores.
# `make lint` runs go vet.
TESTFLAGS ?= -timeout=25m -parallel=6 -vet=off

.DEFAULT_GOAL := help
.PHONY: help build tools test test-unit test-e2e lint fmt check demo clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/gatehouse
	go build -o bin/gatehouse ./cmd/gatehouse

tools: ## Fetch the testbed's programs into .tools
	@hack/tool etcd kube-apiserver kube-controller-manager kubectl >/dev/null

demo: build tools ## Tour Gatehouse with real kubectl and a real apiserver
	@go build -C test -o ../bin/demo ./demo
	@GATEHOUSE_BINARY=bin/gatehouse bin/demo

test: test-unit test-e2e ## Run all tests

test-unit: ## Run the tests that need no cluster
	CGO_ENABLED=1 go test -race $(TESTFLAGS) ./...
	go test -run TestNoHistoryLosesAnEvent $(TESTFLAGS) ./proxy/internal/merge

# -count=1, because the test cache cannot see the binary change.
test-e2e: build tools ## Run the end-to-end tests; TESTFLAGS='-run Name -v' picks some
	CGO_ENABLED=1 go build -race -o bin/race/gatehouse ./cmd/gatehouse
	GATEHOUSE_BINARY=$(CURDIR)/bin/gatehouse GATEHOUSE_RACE_BINARY=$(CURDIR)/bin/race/gatehouse go test -C test -count=1 $(TESTFLAGS) ./...

lint: ## Check format, lint, vet and go.mod, tests included
	go run ./hack/folded ./...
	@lint=$$(hack/tool golangci-lint) && for module in $(MODULES); do \
		(set -x && cd $$module && go vet ./... && "$$lint" run ./...) || exit; \
	done
	@for module in $(MODULES) test/tools; do (set -x && go mod tidy -C $$module -diff) || exit; done

fmt: ## Format the code and tidy go.mod
	@lint=$$(hack/tool golangci-lint) && for module in $(MODULES); do \
		(cd $$module && "$$lint" fmt ./... && go mod tidy) || exit; \
	done

check: lint test ## Run what CI runs

clean: ## Remove what was built; fetched tools stay in .tools
	rm -rf bin dist

-include hack/*.mk
