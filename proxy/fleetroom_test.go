package proxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"
)

// obliging is a cluster that has every API, and whose RBAC refuses the namespace c.
type obliging struct{ *standIn }

func (o obliging) RoundTrip(req *http.Request) (*http.Response, error) {
	switch {
	case req.Method == http.MethodPost:
		review, _ := io.ReadAll(req.Body)
		return respond(http.StatusCreated, fmt.Sprintf(`{"status":{"allowed":%t}}`, !strings.Contains(string(review), `"namespace":"c"`))), nil
	case req.Header[userHeader] != nil:
		return respond(http.StatusOK, `{"kind":"ThingList","metadata":{"resourceVersion":"5"},"items":[]}`), nil
	case strings.HasPrefix(req.URL.Path, "/apis/failing"):
		return respond(http.StatusInternalServerError, ""), nil
	case strings.HasPrefix(req.URL.Path, "/apis/g"):
		return respond(http.StatusOK, `{"resources":[{"name":"things","namespaced":true}]}`), nil
	}
	return o.standIn.RoundTrip(req)
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWhatIsRememberedOfAClusterStaysInItsOwnersShare(t *testing.T) {
	const poolBytes = 8 << 20
	padding := "?padding=" + strings.Repeat("x", 30<<10)
	for name, c := range map[string]struct {
		namespaces []string
		count      int
		path       string
		// lastCode is the answer once there is no more room.
		lastCode int
	}{
		"kinds of read":     {[]string{"a", "b"}, 4000, "/apis/g%d/v1/things", http.StatusOK},
		"kinds that lack":   {[]string{"a", "b", "c"}, 1000, "/apis/g%d/v1/things", http.StatusServiceUnavailable},
		"long URLs":         {[]string{"a", "b", "c"}, 50, "/apis/g%d/v1/things" + padding, http.StatusOK},
		"failing discovery": {[]string{"a", "b"}, 100, "/apis/failing%d/v1/things" + padding, http.StatusServiceUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, func(r *rig, clusters map[string]*standIn) {
				r.settings.Clusters.Connect = func(context.Context, string) (*ClusterConnection, error) {
					return &ClusterConnection{Transport: obliging{clusters["alpha"]}}, nil
				}
				wide := tenantIn("alpha", "alice")
				wide.Spec.Namespaces = c.namespaces
				r.configure(wide)
				// These also let the audit log's buffers grow.
				for range 100 {
					r.want(r.get("alice", "/clusters/alpha/apis/g/v1/things"+padding), http.StatusOK, "")
					advance(10 * time.Millisecond)
				}
				room := r.proxy.fleet.list()[0].room
				room.mu.Lock()
				room.size = poolBytes
				room.mu.Unlock()
				settled := func() int64 {
					advance(time.Second)
					r.locked(func() { r.audit = bytes.Buffer{} })
					return liveBytes()
				}
				before := settled()
				for i := range c.count {
					<-r.get("alice", "/clusters/alpha"+fmt.Sprintf(c.path, i)).done
					advance(10 * time.Millisecond)
				}
				r.want(r.get("alice", "/clusters/alpha"+fmt.Sprintf(c.path, c.count)), c.lastCode, "")
				grown, charged := settled()-before, int64(0)
				room.mu.Lock()
				for _, bytes := range room.parts {
					charged += bytes
				}
				room.mu.Unlock()
				if grown > charged || charged > poolBytes/4 {
					t.Errorf("the heap grew by %d KiB, and the owner is charged %d KiB", grown>>10, charged>>10)
				}
				advance(2 * time.Minute)
				r.want(r.get("alice", "/clusters/alpha/apis/g-later/v1/things"), http.StatusOK, "")
			})
		})
	}
}
