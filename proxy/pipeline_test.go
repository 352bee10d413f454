package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
)

const pods = "/api/v1/namespaces/a/pods"

func TestTheTransportRefusesARequestWithoutAnIdentity(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, header := range []http.Header{
			{}, {userHeader: {""}}, {userHeader: {" "}}, {userHeader: {"", "a"}}, {groupHeader: {"g"}},
			{userHeader: {"a"}, "Authorization": {"Bearer x"}},
		} {
			req := httptest.NewRequest(http.MethodGet, "/api/v1", nil)
			req.Header = header
			if _, err := r.proxy.backend.transport.RoundTrip(req); !errors.Is(err, errNoIdentity) {
				r.Errorf("%v: got %v", header, err)
			}
		}
	})
}

func TestNothingIsServedBeforeTheFirstSnapshot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.proxy, _ = New(Options{Transport: r, Audit: r})
		r.want(r.get("alice", pods), http.StatusServiceUnavailable, "starting")
		r.proxy.Configure(r.settings)
		r.want(r.get("alice", pods), http.StatusServiceUnavailable, "starting")
		r.wantForwarded(0)
		if r.proxy.Ready() {
			r.Error("ready without the cluster's roles")
		}
	})
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, line := range []string{
			"GET /api/v1/namespaces/a/../b/pods", "GET /api/v1/namespaces/a/%2e%2e/b/pods", "GET /api/v1/namespaces//pods",
			"GET /api/v1/namespaces/a%2Fpods", "GET //api/v1/namespaces/a/pods", "GET /api/v1/namespaces/a/pods//",
			"GET /apis/../api/v1/secrets",
			"GET /api/v1/namespaces/a/pods/x%2Fproxy/y", "GET /api/v1/namespaces/a/pods/../proxy/y",
			"GET /api/v1/proxy/namespaces/a/pods/x", "DELETE /api/v1/watch/namespaces/a/pods/x", "GET /api/v1/watch/namespaces/a/pods/x/exec",
		} {
			method, target, _ := strings.Cut(line, " ")
			if c := r.start(r.request("alice", method, target, "")); c.Code != http.StatusBadRequest {
				r.Errorf("%s: got %d", line, c.Code)
			}
		}
		r.want(r.start(r.request("alice", "TRACE", pods, "")), http.StatusForbidden, "no verb")
		r.wantForwarded(0)

		const tail = pods + "/x/proxy/a%2Fb//c?x=1;y"
		r.want(r.get("alice", tail), http.StatusOK, "")
		if got := r.forwarded[0].URL.RequestURI(); got != tail {
			r.Errorf("a proxied path arrived as %s", got)
		}
	})
}

func TestUnsafeIdentitiesFromAnEmbeddersAuthenticatorAreRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		everyone := tenant("a", "")
		everyone.Spec.Members[0].Everyone = true
		r.configure(everyone)
		for _, user := range []string{"", " alice", "a\r\nImpersonate-Group: system:masters"} {
			r.callers["odd"] = &authn.Identity{Source: "corp", User: user}
			r.want(r.get("odd", pods), http.StatusUnauthorized, "")
		}
		r.wantForwarded(0)
	})
}

func TestForwardedAddressesAreBelievedOnlyAsFarAsProxiesAreTrusted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("127.0.1.0/24")}
		r.proxy.Configure(r.settings)
		for peer, want := range map[string][]string{
			"127.0.9.9:1": {"127.0.9.9"},
			"127.0.1.1:1": {"127.0.7.7", "127.0.1.2", "127.0.1.1"},
		} {
			req := r.request("alice", http.MethodGet, pods, "")
			req.RemoteAddr, req.Header["X-Forwarded-For"] = peer, []string{"127.0.6.6", "127.0.7.7:80, 127.0.1.2"}
			r.start(req)
			if diff := cmp.Diff(want, r.lastEvent().SourceIPs); diff != "" {
				r.Error(diff)
			}
		}
	})
}

func TestAWriteThatCannotBeRecordedIsNotForwarded(t *testing.T) {
	withRig(t, func(r *rig) {
		r.locked(func() { r.auditErr = syscall.ENOSPC })
		r.want(r.start(r.request("alice", http.MethodPost, pods, "{}")), http.StatusServiceUnavailable, "audit log")
		r.want(r.get("alice", pods+"/x/exec?command=id"), http.StatusServiceUnavailable, "audit log")
		r.wantForwarded(0)

		// Reads go on while their records can be held, and no longer.
		unhurried := tenant("a", "alice")
		unhurried.Spec.Limits.Burst = 100000 // a long URL counts as many requests
		r.configure(unhurried)
		padded := pods + "/x?padding=" + strings.Repeat("x", 100<<10)
		served := 0
		for ; served < 400 && r.get("alice", padded).Code == http.StatusOK; served++ {
		}
		if served == 0 || served == 400 {
			r.Errorf("%d reads were served with a full disk", served)
		}
		r.locked(func() { r.auditErr = nil })
		advance(time.Second)
		r.want(r.start(r.request("alice", http.MethodPost, pods, "{}")), http.StatusOK, "")
		if got := strings.Count(r.audit.String(), "padding="); got != served+1 {
			r.Errorf("%d of %d reads were recorded", got, served+1)
		}
	})
}

func TestCredentialsInAURLAreNotRecorded(t *testing.T) {
	withRig(t, func(r *rig) {
		r.get("nobody", pods+"?limit=1&access_token=secret")
		if got := r.lastEvent().RequestURI; got != pods+"?limit=1&access_token=redacted" {
			r.Errorf("recorded %s", got)
		}
	})
}

func TestRetryIsInvitedOnlyWhenNothingCanHaveBeenStored(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(*http.Request) (*http.Response, error) { return nil, syscall.ECONNRESET }
		for method, want := range map[string]string{http.MethodGet: "1", http.MethodPost: "", http.MethodDelete: ""} {
			c := r.start(r.request("alice", method, pods, ""))
			r.want(c, http.StatusServiceUnavailable, "apiserver")
			if c.Header().Get("Retry-After") != want {
				r.Errorf("%s: Retry-After is %q", method, c.Header().Get("Retry-After"))
			}
		}
	})
}

func TestTheApiserversRefusalOfGatehouseIsNotTheCallers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(*http.Request) (*http.Response, error) { return respond(http.StatusUnauthorized, ""), nil }
		r.want(r.get("alice", pods), http.StatusServiceUnavailable, "Gatehouse's own credential")
	})
}

func TestAnAnswerThatIsCutShortDoesNotLookWhole(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(*http.Request) (*http.Response, error) {
			response := respond(http.StatusOK, "")
			response.Body = io.NopCloser(io.MultiReader(strings.NewReader("{"), iotest.ErrReader(io.ErrUnexpectedEOF)))
			return response, nil
		}
		if c := r.get("alice", pods); !c.aborted || r.lastEvent().Annotations["gatehouse.dev/cut-short"] == "" {
			r.Errorf("aborted %t, recorded %v", c.aborted, r.lastEvent().Annotations)
		}
	})
}

func TestOneTenantsLimitsLeaveAnotherAlone(t *testing.T) {
	for key, c := range map[string]struct {
		limits authz.Limits
		path   string
	}{
		"requestsPerSecond": {authz.Limits{RequestsPerSecond: 1, Burst: 2}, ""},
		"inFlight":          {authz.Limits{InFlight: 2}, ""},
		"streams":           {authz.Limits{Streams: 2}, "?watch=1"},
	} {
		withRig(t, func(r *rig) {
			limited := tenant("a", "alice")
			limited.Spec.Limits = c.limits
			r.configure(limited, tenant("b", "bob"))
			release := make(chan struct{})
			r.answer = func(*http.Request) (*http.Response, error) { <-release; return respond(http.StatusOK, ""), nil }
			r.get("alice", pods+c.path)
			r.get("alice", pods+c.path)
			r.configure(limited, tenant("b", "bob")) // a reload must not reset the count

			refused := r.get("alice", pods+c.path)
			if refused.open() || refused.Header().Get("Retry-After") != "1" {
				close(release)
				r.Fatalf("%s: the third request was not invited to retry", key)
			}
			r.want(refused, http.StatusTooManyRequests, "limits."+key)
			other := r.get("bob", "/api/v1/namespaces/b/pods"+c.path)
			r.wantForwarded(3)
			close(release)
			r.want(other, http.StatusOK, "")
			advance(time.Second)
			r.want(r.get("alice", pods+c.path), http.StatusOK, "")
		})
	}
}

func TestBodiesPastTheLimitAreRefusedExceptToAPod(t *testing.T) {
	withRig(t, func(r *rig) {
		most := strings.Repeat("x", defaults.BodyBytes)
		for _, declared := range []int64{defaults.BodyBytes + 1, -1} {
			req := r.request("alice", http.MethodPost, pods, most+"x")
			req.ContentLength = declared
			r.want(r.start(req), http.StatusRequestEntityTooLarge, `"RequestEntityTooLarge"`)
		}
		r.wantForwarded(0)
		r.want(r.start(r.request("alice", http.MethodPost, pods, most)), http.StatusOK, "")
		r.want(r.start(r.request("alice", http.MethodPost, pods+"/x/proxy/", most+"x")), http.StatusOK, "")
	})
}

func TestFailedAuthenticationIsLimitedWithoutLockingAnybodyOut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.AuthFailuresPerMinute = 3
		r.proxy.Configure(r.settings)
		for i := range 3 {
			r.want(r.get(fmt.Sprint("guess", i), pods), http.StatusUnauthorized, "")
		}
		r.want(r.get("guess", pods), http.StatusTooManyRequests, "too many failed")
		r.want(r.get("alice", pods), http.StatusOK, "")
		r.callers["old"] = &authn.Identity{Source: "corp", User: "alice", Expires: time.Now()}
		r.want(r.get("old", pods), http.StatusUnauthorized, "expired")
		advance(time.Minute)
		r.want(r.get("guess", pods), http.StatusUnauthorized, "")
	})
}

func TestAWriteThatIsHeldBackDoesNotOutliveItsGrant(t *testing.T) {
	for why, c := range map[string]struct {
		change func(*rig)
		code   int
	}{
		"revoked":             {func(r *rig) { r.locked(func() { r.revoked = "alice" }); r.proxy.Recheck() }, http.StatusUnauthorized},
		"member of no tenant": {func(r *rig) { r.configure(tenant("b", "bob")) }, http.StatusForbidden},
		"expired at":          {func(*rig) { advance(10 * time.Second) }, http.StatusForbidden},
		"{}":                  {func(r *rig) { r.configure(tenant("a", "alice")) }, http.StatusOK},
	} {
		withRig(t, func(r *rig) {
			ending := tenant("a", "alice")
			ending.Spec.Members[0].Expires = time.Now().Add(10 * time.Second)
			r.configure(ending)
			body, client := io.Pipe()
			req := r.request("alice", http.MethodPost, pods, "")
			req.Body, req.ContentLength = body, -1
			held := r.start(req)
			c.change(r)
			client.Close()
			r.want(held, c.code, why)
			if got := r.lastEvent().Annotations["authorization.k8s.io/decision"]; (got == "allow") != (c.code == http.StatusOK) {
				r.Errorf("%s: recorded as %s", why, got)
			}
		})
	}
}

func TestAStreamCannotMakeGatehouseHoldABody(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, line := range []string{"GET " + watchPods, "GET " + followLog, "POST " + pods + "/x/exec"} {
			method, target, _ := strings.Cut(line, " ")
			for _, declared := range []int64{2, -1} {
				req := r.request("alice", method, target, "{}")
				req.ContentLength = declared
				r.want(r.start(req), http.StatusBadRequest, "cannot have a body")
			}
		}
		r.wantForwarded(0)

		// A gateway may send an empty body in chunks.
		req := r.request("alice", http.MethodGet, watchPods, "")
		req.ContentLength = -1
		r.want(r.start(req), http.StatusOK, "")
	})
}

func TestAMalformedRequestIsRecordedUnderItsCaller(t *testing.T) {
	withRig(t, func(r *rig) {
		for token, want := range map[string]string{"alice": "corp:alice", "guess": "system:anonymous"} {
			c := r.get(token, "/api/v1/namespaces/a/../b/pods")
			r.want(c, http.StatusBadRequest, "ambiguous")
			if got := r.lastEvent().User.Username; got != want || c.Header().Get("Connection") != "close" {
				r.Errorf("%s: recorded as %s, answered with %v", token, got, c.Header())
			}
		}
	})
}

func TestARequestThatNoTenantPaysForLeavesASmallRecord(t *testing.T) {
	withRig(t, func(r *rig) {
		long := "/api/v1/namespaces/b/pods/" + strings.Repeat("x", 10*maxRecorded)
		for token, whole := range map[string]bool{"guess": false, "alice": false, "bob": true} {
			r.get(token, long)
			if event := r.lastEvent(); (event.RequestURI == long) != whole || (len(event.ObjectRef.Name) > 2*maxRecorded) != whole {
				r.Errorf("%s: recorded %d bytes of the URL and %d of the name", token, len(event.RequestURI), len(event.ObjectRef.Name))
			}
		}
	})
}

func TestAPanicIsRecordedAsAFailure(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(*http.Request) (*http.Response, error) { panic(http.ErrAbortHandler) }
		c := r.get("alice", pods)
		if status := r.lastEvent().ResponseStatus; !c.aborted || status.Code != http.StatusInternalServerError {
			r.Errorf("aborted %t, recorded %+v", c.aborted, status)
		}
	})
}

func TestARefusalByGatehousesOwnRoutesIsRecordedAsOne(t *testing.T) {
	withRig(t, func(r *rig) {
		r.proxy.routes = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		r.start(r.request("", http.MethodPost, "/gatehouse/v1/token", ""))
		if got := r.lastEvent().Annotations["authorization.k8s.io/decision"]; got != "forbid" {
			r.Errorf("the decision is %q", got)
		}
	})
}

// What listens in a pod may act on a GET, so one that was lost is in doubt too.
func TestALostRequestToAPodIsNotInvitedAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(*http.Request) (*http.Response, error) { return nil, syscall.ECONNRESET }
		c := r.get("alice", pods+"/x/proxy/restart")
		r.want(c, http.StatusServiceUnavailable, "may or may not")
		if c.Header().Get("Retry-After") != "" {
			r.Error("the client was invited to repeat it")
		}
	})
}
