package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
)

// rig is a proxy in a synctest bubble, before an apiserver that only injects
// faults. The end-to-end tests have the real one.
type rig struct {
	*testing.T
	proxy    *Proxy
	settings Settings

	mu sync.Mutex
	// answer handles the callers' requests that get upstream.
	answer    func(*http.Request) (*http.Response, error)
	forwarded []*http.Request
	callers   map[string]*authn.Identity
	revoked   string
	audit     bytes.Buffer
	auditErr  error
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, callers: map[string]*authn.Identity{}}
		for _, user := range []string{"alice", "bob"} {
			r.callers[user] = &authn.Identity{Source: "corp", User: user}
		}
		r.answer = func(*http.Request) (*http.Response, error) { return respond(http.StatusOK, "{}"), nil }
		var err error
		r.proxy, err = New(Options{Transport: r, Audit: r})
		if err != nil {
			t.Fatal(err)
		}
		r.settings = Settings{Authenticator: r, Revoked: r.isRevoked, StreamGrace: time.Hour}
		r.configure(tenant("a", "alice"), tenant("b", "bob"))
		go func() { _ = r.proxy.Run(t.Context()) }()
		synctest.Wait()
		test(r)
	})
}

// tenant gives a user everything in the namespace of the tenant's name.
func tenant(name, user string) authz.Tenant {
	return authz.Tenant{Metadata: authz.Metadata{Name: name}, Spec: authz.TenantSpec{
		Namespaces: []string{name}, Members: []authz.Member{{Source: "corp", User: user, Profile: "cluster-admin"}},
	}}
}

func (r *rig) configure(tenants ...authz.Tenant) {
	var err error
	r.settings.Policy, err = authz.Compile(authz.Documents{Tenants: tenants})
	if err != nil {
		r.Fatal(err)
	}
	r.proxy.Configure(r.settings)
}

func (r *rig) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) Authenticate(req *http.Request) (id *authn.Identity, err error) {
	r.locked(func() { id = r.callers[authn.BearerToken(req)] })
	switch {
	case id == nil:
		return nil, authn.ErrNoCredential
	case !id.Expires.IsZero() && !time.Now().Before(id.Expires):
		return nil, &authn.Error{Reason: authn.ReasonExpired, Message: "expired"}
	}
	return id, nil
}

func (r *rig) isRevoked(id *authn.Identity) (revoked bool) {
	r.locked(func() { revoked = id.User == r.revoked })
	return revoked
}

func (r *rig) Write(p []byte) (n int, err error) {
	r.locked(func() {
		err = r.auditErr
		if err == nil {
			n, err = r.audit.Write(p)
		}
	})
	return n, err
}

func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	switch own := req.Header[userHeader] == nil; {
	case own && req.URL.Query().Has("watch"):
		return idle(req)
	case own && strings.HasSuffix(req.URL.Path, "/clusterroles"):
		return respond(http.StatusOK, `{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"cluster-admin"},"rules":[{"apiGroups":["*"],"resources":["*"],"verbs":["*"]}]}]}`), nil
	case own && req.URL.Path == "/api/v1":
		return respond(http.StatusOK, `{"resources":[{"name":"pods","namespaced":true},{"name":"nodes"}]}`), nil
	case own:
		return respond(http.StatusNotFound, ""), nil
	case req.Method == http.MethodPost && req.Header.Get(callerHeader) == feedCaller:
		return respond(http.StatusCreated, `{"status":{"allowed":true}}`), nil
	}
	var answer func(*http.Request) (*http.Response, error)
	r.locked(func() { r.forwarded, answer = append(r.forwarded, req), r.answer })
	return answer(req)
}

func respond(code int, body string) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
}

// idle answers with a stream that stays silent until its request ends.
func idle(req *http.Request) (*http.Response, error) {
	body, w := io.Pipe()
	context.AfterFunc(req.Context(), func() { w.CloseWithError(context.Canceled) })
	response := respond(http.StatusOK, "")
	response.Body = body
	return response, nil
}

// call is a request that has been started.
type call struct {
	*httptest.ResponseRecorder
	done    chan struct{}
	aborted bool
}

func (r *rig) request(token, method, target, body string) *http.Request {
	req := httptest.NewRequestWithContext(r.Context(), method, target, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+token)
	return req
}

// start returns when the request has ended or is waiting for something.
func (r *rig) start(req *http.Request) *call {
	c := &call{ResponseRecorder: httptest.NewRecorder(), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer func() {
			if p := recover(); p != nil {
				c.aborted = true
				if p != http.ErrAbortHandler { //nolint:errorlint // the value itself
					panic(p)
				}
			}
		}()
		r.proxy.ServeHTTP(c.ResponseRecorder, req)
	}()
	synctest.Wait()
	return c
}

func (r *rig) get(token, target string) *call {
	return r.start(r.request(token, http.MethodGet, target, ""))
}

func (c *call) open() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

func (r *rig) want(c *call, code int, text string) {
	r.Helper()
	<-c.done
	if c.Code != code || !strings.Contains(c.Body.String(), text) {
		r.Errorf("got %d %s, want %d with %q", c.Code, c.Body, code, text)
	}
}

func (r *rig) wantForwarded(count int) {
	r.Helper()
	if len(r.forwarded) != count {
		r.Fatalf("%d requests reached the apiserver, want %d", len(r.forwarded), count)
	}
}

// lastEvent returns the latest audit record, once it has been written.
func (r *rig) lastEvent() (event auditv1.Event) {
	advance(time.Second)
	r.locked(func() {
		lines := strings.Split(strings.TrimSpace(r.audit.String()), "\n")
		if err := json.Unmarshal([]byte(lines[len(lines)-1]), &event); err != nil {
			r.Error(err)
		}
	})
	return event
}

// advance moves the clock of a synctest bubble on. It takes no real time.
func advance(by time.Duration) { time.Sleep(by) }
