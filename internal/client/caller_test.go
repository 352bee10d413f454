package client

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// Requesters choose the text, and must not be able to blind their approvers with it.
func TestATenantsLongestListOfRequestsIsRead(t *testing.T) {
	text := strings.Repeat("<", 1024)
	longest := protocol.AccessRequest{AccessAsk: protocol.AccessAsk{Reason: text}, Note: text}
	sent := protocol.AccessList{Requests: slices.Repeat([]protocol.AccessRequest{longest}, 2000)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(sent) }))
	defer server.Close()
	list, err := (&Caller{url: server.URL, client: server.Client()}).AccessRequests(t.Context())
	if err != nil || len(list.Requests) != len(sent.Requests) {
		t.Errorf("the list was not read whole: %v", err)
	}
}
