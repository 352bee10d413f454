.PHONY: test-clients

CLIENT_MODULES := test/clients/node_modules/.package-lock.json

$(CLIENT_MODULES): test/clients/package-lock.json
	cd test/clients && npm ci --ignore-scripts

# The test program is built as test-e2e builds it, which saves compiling it again.
test-clients: build tools $(CLIENT_MODULES) ## Drive the Python and JavaScript clients through a token's expiry
	CGO_ENABLED=1 GATEHOUSE_TEST_CLIENTS=1 GATEHOUSE_BINARY=$(CURDIR)/bin/gatehouse go test -C test -race -count=1 -run '^TestOtherClients' $(TESTFLAGS) ./e2e

check: test-clients
