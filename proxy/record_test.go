package proxy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
)

const neighboursPods = "/api/v1/namespaces/b/pods"

// audited waits for the records that count refusals. It returns the size of
// the log, and how many requests of each user the log accounts for.
func (r *rig) audited() (size int, requests map[string]int) {
	advance(11 * time.Second)
	var log string
	r.locked(func() { log = r.audit.String() })
	requests = map[string]int{}
	for line := range strings.Lines(log) {
		var event auditv1.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			r.Fatal(err)
		}
		if counted, err := strconv.Atoi(event.Annotations["gatehouse.dev/refusals-counted"]); err == nil {
			requests[event.User.Username] += counted
		} else if event.Stage == auditv1.StageResponseComplete {
			requests[event.User.Username]++
		}
	}
	return len(log), requests
}

func TestALoopOfRefusalsIsCountedAndLeavesOthersAlone(t *testing.T) {
	const loops, mostBytes = 2000, 2<<20 + 64<<10
	for name, c := range map[string]struct {
		token, path, user string
		first, last       int
	}{
		"forbidden":         {"alice", neighboursPods, "corp:alice", 403, 429},
		"with many groups":  {"grouped", neighboursPods, "corp:carol", 403, 429},
		"malformed":         {"alice", pods + "/../x", "corp:alice", 400, 429},
		"no such resource":  {"alice", "/api/v1/absent", "corp:alice", 404, 429},
		"over its rate":     {"dave", "/api/v1/namespaces/c/pods", "corp:dave", 200, 429},
		"no credential":     {"", pods, "system:anonymous", 401, 429},
		"expired":           {"old", pods, "system:anonymous", 401, 401},
		"an own route":      {"", protocol.TokenPath, "system:anonymous", 401, 401},
		"the login details": {"", protocol.WellKnownPath, "system:anonymous", 200, 429},
		"whoami":            {"alice", protocol.WhoAmIPath, "corp:alice", 200, 429},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				slow := tenant("c", "dave")
				slow.Spec.Limits = authz.Limits{RequestsPerSecond: 1}
				r.configure(tenant("a", "alice"), tenant("b", "bob"), slow)
				r.callers["dave"] = &authn.Identity{Source: "corp", User: "dave"}
				r.callers["old"] = &authn.Identity{Source: "corp", User: "alice", Expires: time.Now()}
				r.callers["grouped"] = &authn.Identity{Source: "corp", User: "carol"}
				for i := range 200 {
					r.callers["grouped"].Groups = append(r.callers["grouped"].Groups, fmt.Sprintf("%040d", i))
				}
				r.proxy.routes = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					if req.URL.Path == protocol.TokenPath {
						w.WriteHeader(http.StatusUnauthorized)
					}
				})
				send := func() *call {
					req := r.request(c.token, http.MethodGet, c.path, "")
					req.Header.Set("User-Agent", strings.Repeat("x", maxRecorded))
					return r.start(req)
				}

				r.want(send(), c.first, "")
				for range loops - 2 {
					send()
				}
				r.want(send(), c.last, "")
				r.want(r.get("bob", pods), http.StatusForbidden, "")
				r.want(r.get("alice", pods), http.StatusOK, "")

				want := map[string]int{"corp:bob": 1, "corp:alice": 1}
				want[c.user] += loops
				size, requests := r.audited()
				if size > 2*mostBytes || (c.first != http.StatusOK && size > mostBytes) {
					r.Errorf("the log has %d bytes", size)
				}
				if fmt.Sprint(requests) != fmt.Sprint(want) {
					r.Errorf("the log accounts for %v, want %v", requests, want)
				}
				r.want(send(), c.first, "")
			})
		})
	}
}

func TestAControllerThatIsRefusedEverywhereAtStartIsToldWhy(t *testing.T) {
	withRig(t, func(r *rig) {
		for range 1500 {
			r.want(r.get("alice", neighboursPods), http.StatusForbidden, "cannot list")
		}
	})
}

func TestRefusalsFromManyAddressesAreBoundedTogether(t *testing.T) {
	withRig(t, func(r *rig) {
		const addresses = 4000
		for i := range addresses {
			req := r.request("", http.MethodGet, pods+"/"+strings.Repeat("x", maxRecorded), "")
			req.Header.Set("User-Agent", strings.Repeat("x", maxRecorded))
			req.RemoteAddr = fmt.Sprintf("127.1.%d.%d:1", i/256, i%256)
			r.want(r.start(req), http.StatusUnauthorized, "")
		}
		r.want(r.get("bob", pods), http.StatusForbidden, "")
		if event := r.lastEvent(); event.User.Username != "corp:bob" || event.ObjectRef == nil {
			r.Errorf("a member's refusal has no record of its own; the last is of %s", event.User.Username)
		}
		if size, requests := r.audited(); size > 17<<20 || requests["system:anonymous"] != addresses {
			r.Errorf("the log has %d bytes, for %v", size, requests)
		}
	})
}

// Such a write is recorded before it is known to be refused.
func TestALoopOfRefusedWritesIsNotRecordedAheadForEver(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(*http.Request) (*http.Response, error) {
			return respond(http.StatusOK, `{"kind":"Secret","metadata":{"name":"s"},"type":"kubernetes.io/service-account-token"}`), nil
		}
		send := func() *call {
			req := r.request("alice", http.MethodPost, "/api/v1/namespaces/a/secrets", `{"metadata":{"name":"s"},"type":"kubernetes.io/service-account-token"}`)
			req.Header.Set("User-Agent", strings.Repeat("x", maxRecorded))
			return r.start(req)
		}
		r.want(send(), http.StatusForbidden, "")
		for range 1198 {
			send()
		}
		r.want(send(), http.StatusTooManyRequests, "refused")
		if size, requests := r.audited(); size > 4<<20+64<<10 || requests["corp:alice"] != 1200 {
			r.Errorf("the log has %d bytes, for %v", size, requests)
		}
	})
}

func TestLongRecordsCountAsSeveralRequests(t *testing.T) {
	withRig(t, func(r *rig) {
		limited := tenant("a", "alice")
		limited.Spec.Limits = authz.Limits{RequestsPerSecond: 1, Burst: 50}
		r.configure(limited)
		for i := range 400 {
			r.callers["alice"].Groups = append(r.callers["alice"].Groups, fmt.Sprintf("%040d", i))
		}
		// A caller does not choose its groups, so they are free.
		for range 24 {
			r.want(r.get("alice", pods), http.StatusOK, "")
		}
		r.want(r.get("alice", pods+"?padding="+strings.Repeat("x", 100<<10)), http.StatusOK, "")
		r.want(r.get("alice", pods), http.StatusTooManyRequests, "requestsPerSecond")
	})
}

func TestTheRecordCarriesTheCallersVerifiedAddress(t *testing.T) {
	withRig(t, func(r *rig) {
		r.callers["alice"].Email = "alice@example.com"
		for _, revoked := range []string{"", "alice"} {
			r.locked(func() { r.revoked = revoked })
			r.get("alice", pods)
			if got := r.lastEvent().Annotations["gatehouse.dev/email"]; got != "alice@example.com" {
				r.Errorf("with %q revoked, the record has the address %q", revoked, got)
			}
		}
	})
}

func TestTheRecordOfAnOwnRouteKeepsItsReason(t *testing.T) {
	withRig(t, func(r *rig) {
		r.proxy.routes = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			audit.FromContext(req.Context()).Refusal = "the join token has been used"
			w.WriteHeader(http.StatusUnauthorized)
		})
		r.get("", protocol.EnrollPath)
		if got := r.lastEvent().ResponseStatus.Message; got != "the join token has been used" {
			r.Errorf("the record says %q", got)
		}
	})
}
