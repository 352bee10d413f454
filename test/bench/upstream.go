package main

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"

	"gatehouse.dev/gatehouse/test/testbed"
)

const objectBytes = 2 << 10

// upstream is a mutual-TLS server that costs far less than an apiserver, so
// that the proxy is what is measured.
type upstream struct {
	server      *httptest.Server
	connections atomic.Int64
	// object is one answer, and items many of them, each followed by a comma.
	object, items []byte
}

func startUpstream(ca *testbed.CA) *upstream {
	const frame = `{"metadata":{"name":"x"},"data":{"text":"%s"}}`
	u := &upstream{object: fmt.Appendf(nil, frame, strings.Repeat("x", objectBytes-len(frame)+1))}
	u.items = bytes.Repeat(append(bytes.Clone(u.object), ','), 64)
	u.server = httptest.NewUnstartedServer(u)
	u.server.EnableHTTP2 = true
	u.server.TLS = &tls.Config{
		Certificates: []tls.Certificate{ca.Server().TLS}, NextProtos: []string{"h2", "http/1.1"},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool(), MinVersion: tls.VersionTLS12,
	}
	u.server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 100} // as kube-apiserver
	u.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	u.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		u.connections.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	u.server.StartTLS()
	return u
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-cache, private")
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/configmaps/x"):
		w.Header().Set("Content-Length", strconv.Itoa(len(u.object)))
		_, _ = w.Write(u.object)
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case strings.HasSuffix(path, "/configmaps"):
		mebibytes, _ := strconv.Atoi(r.URL.Query().Get("mebibytes"))
		_, _ = io.WriteString(w, `{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"7"},"items":[`)
		for range mebibytes << 20 / len(u.items) {
			_, _ = w.Write(u.items)
		}
		_, _ = io.WriteString(w, `{}]}`)
	case strings.HasSuffix(path, "/clusterroles"):
		name := cmp.Or(strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name="), "view")
		fmt.Fprintf(w, `{"metadata":{"resourceVersion":"7"},"items":[{"metadata":{"name":%q},"rules":[{"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch"]}]}]}`, name)
	case strings.HasSuffix(path, "/selfsubjectaccessreviews"):
		_, _ = io.WriteString(w, `{"status":{"allowed":true}}`)
	case path == "/api/v1":
		_, _ = io.WriteString(w, `{"resources":[{"name":"configmaps","namespaced":true}]}`)
	case path != "/readyz":
		w.WriteHeader(http.StatusNotFound)
	}
}
