.PHONY: test-clients

CLIENT_MODULES := test/clients/node_modules/.package-lock.json

$(CLIENT_MODULES): test/clients/package-lock.json
	cd test/clients && npm ci --ignore-scripts

test-clients: build tools $(CLIENT_MODULES) ## Drive the Python and JavaScript clients through a token's expiry
	GATEHOUSE_TEST_CLIENTS=1 GATEHOUSE_BINARY=$(CURDIR)/bin/gatehouse go test -C test -count=1 -run '^TestOtherClients' $(TESTFLAGS) ./e2e

check: test-clients
