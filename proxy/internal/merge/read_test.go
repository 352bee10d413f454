package merge

import (
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"testing"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// newRead returns alice's read of ConfigMaps, with a slice for each namespace.
func newRead(verb, query string, namespaces ...string) *Read {
	values, _ := url.ParseQuery(query)
	r := &Read{
		Request: &authz.Request{Verb: verb, APIVersion: "v1", Resource: "configmaps"},
		Query:   values, Header: http.Header{"User-Agent": {"controller"}},
		Caller: "corp:alice", Address: netip.MustParseAddr("192.0.2.1"), Key: []byte("key"),
		Hold: func(page io.Reader) io.Reader { return page }, Release: func() {},
	}
	for _, namespace := range namespaces {
		r.Slices = append(r.Slices, authz.Slice{Namespace: namespace})
	}
	return r
}

func wantRefusal(t *testing.T, err error, code int) {
	t.Helper()
	if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Code != code {
		t.Fatalf("got %v, want a refusal with %d", err, code)
	}
}
