# The nearest tag and, past it, the commit: v1.2.3, or v1.2.3+4.gabcdef0.
VERSION ?= $(shell { git describe --tags --match 'v[0-9]*' --dirty=+dirty 2>/dev/null || \
	echo v0.0.0$$(git describe --always --exclude '*' --dirty=.dirty 2>/dev/null | sed 's/^/+g/'); } | \
	sed -E 's/-([0-9]+)-g([0-9a-f]+)/+\1.g\2/; s/(\+.*)\+dirty/\1.dirty/')
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST ?= dist

# The module that the Go toolchain lists as certified.
FIPS_MODULE ?= v1.0.0
FIPS_TESTS ?= ^TestKubectl

.PHONY: dist build-fips test-dist test-fips lint-downloads

dist: ## Build archives, .debs and SHA256SUMS into dist; VERSION and PLATFORMS choose
	hack/dist '$(DIST)' '$(VERSION)' $(PLATFORMS)

build-fips: ## Build bin/fips/gatehouse on Go's FIPS 140-3 module
	GOFIPS140=$(FIPS_MODULE) go build -ldflags '-X main.version=$(VERSION)' -o bin/fips/gatehouse ./cmd/gatehouse

test-dist: build tools ## Test this platform's packages, the image, the chart, the unit and the alerts
	GATEHOUSE_TEST_DIST=1 GATEHOUSE_BINARY=$(CURDIR)/bin/gatehouse go test -C test -count=1 $(TESTFLAGS) ./dist

test-fips: build-fips tools ## Run kubectl's end-to-end tests on the FIPS build
	bin/fips/gatehouse version | grep 'FIPS 140-3: enabled, module $(FIPS_MODULE)'
	GATEHOUSE_BINARY=$(CURDIR)/bin/fips/gatehouse go test -C test -count=1 -run '$(FIPS_TESTS)' $(TESTFLAGS) ./e2e

lint: lint-downloads
lint-downloads:
	hack/lint-downloads

check: test-dist test-fips
