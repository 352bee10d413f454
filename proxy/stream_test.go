package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
)

const (
	watchPods = pods + "?watch=1"
	followLog = pods + "/x/log?follow=1"
)

func TestAStreamEndsWithItsGrantAndSaysWhy(t *testing.T) {
	for why, change := range map[string]func(*rig){
		"revoked":              func(r *rig) { r.locked(func() { r.revoked = "alice" }); r.proxy.Recheck() },
		"member of no tenant":  func(r *rig) { r.configure(tenant("b", "bob")) },
		"credential withdrawn": func(r *rig) { r.locked(func() { delete(r.callers, "alice") }); r.proxy.Recheck() },
		"credential changed": func(r *rig) {
			r.locked(func() { r.callers["alice"] = &authn.Identity{Source: "corp", User: "carol"} })
			r.proxy.Recheck()
		},
		"expired at": func(r *rig) {
			ending := tenant("a", "alice")
			ending.Spec.Members[0].Expires = time.Now().Add(time.Hour)
			r.configure(ending, tenant("b", "bob"))
			advance(time.Hour)
		},
	} {
		for _, path := range []string{watchPods, followLog} {
			withRig(t, func(r *rig) {
				r.answer = idle
				mine, other := r.get("alice", path), r.get("bob", strings.Replace(path, "/a/", "/b/", 1))
				r.configure(tenant("a", "alice"), tenant("b", "bob"))
				if !mine.open() {
					r.Fatal("a reload that changed nothing ended the stream")
				}
				change(r)
				if mine.open() || !other.open() {
					r.Fatalf("%s: %s: the caller's is open: %t; the other's: %t", why, path, mine.open(), other.open())
				}
				if got := r.lastEvent().Annotations["gatehouse.dev/stream-ended"]; !strings.Contains(got, why) {
					r.Errorf("recorded %q, want %q", got, why)
				}
				if mine.aborted != (path == followLog) {
					r.Errorf("%s: %s: aborted %t; a watch ends cleanly, and a log must not look complete", why, path, mine.aborted)
				}
			})
		}
	}
}

func TestOnlyInteractiveStreamsOutliveTheirCredential(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = idle
		r.callers["alice"].Expires = time.Now().Add(5 * time.Minute)
		watch, log := r.get("alice", watchPods), r.get("alice", followLog)
		for _, step := range []struct {
			wait       time.Duration
			watch, log bool
		}{{5*time.Minute - 1, true, true}, {1, false, true}, {time.Hour - 1, false, true}, {1, false, false}} {
			advance(step.wait)
			r.proxy.Recheck()
			if watch.open() != step.watch || log.open() != step.log {
				r.Fatalf("%+v: the watch is open: %t; the log: %t", step, watch.open(), log.open())
			}
		}
	})
}

func TestDrainSpreadsWatchesOutAndBoundsTheRest(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = idle
		log, watches := r.get("alice", followLog), make([]*call, 50)
		for i := range watches {
			watches[i] = r.get("alice", fmt.Sprint(watchPods, "&n=", i))
		}
		stillOpen := func() (count int) {
			for _, w := range watches {
				if w.open() {
					count++
				}
			}
			return count
		}
		ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
		defer cancel()
		drained := make(chan struct{})
		go func() { r.proxy.Drain(ctx); close(drained) }()

		advance(200 * time.Millisecond)
		if stillOpen() == 0 || stillOpen() == len(watches) {
			r.Errorf("%d of %d watches are open early in the drain", stillOpen(), len(watches))
		}
		advance(drainSpread)
		if stillOpen() != 0 || !log.open() {
			r.Errorf("%d watches are open; the log: %t", stillOpen(), log.open())
		}
		<-drained
		if log.open() || ctx.Err() == nil {
			r.Errorf("Drain returned with the log open: %t; after its deadline: %t", log.open(), ctx.Err() != nil)
		}
	})
}

// stalledClient sends no more of its body. As on a connection, only a read
// deadline that has passed ends the wait for it.
type stalledClient struct {
	*httptest.ResponseRecorder
	body *io.PipeWriter
}

func (c stalledClient) SetReadDeadline(deadline time.Time) error {
	if !deadline.IsZero() && !deadline.After(time.Now()) {
		c.body.CloseWithError(os.ErrDeadlineExceeded)
	}
	return nil
}

func TestAStalledUploadEndsWithItsGrant(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(req *http.Request) (*http.Response, error) {
			_, err := io.ReadAll(req.Body)
			return nil, fmt.Errorf("send the body: %w", err)
		}
		body, sender := io.Pipe()
		defer sender.Close()
		req := r.request("alice", http.MethodPost, pods+"/x/proxy/", "")
		req.Body, req.ContentLength = body, -1
		go r.proxy.ServeHTTP(stalledClient{httptest.NewRecorder(), sender}, req)
		synctest.Wait()
		r.configure(tenant("b", "bob"))
		if got := r.lastEvent().Annotations["gatehouse.dev/stream-ended"]; !strings.Contains(got, "grant ended") {
			r.Errorf("recorded %q", got)
		}
	})
}

// A deleted ServiceAccount, or a verifier that was down at the last sweep,
// tells nobody.
func TestAStreamEndsWhenItsCredentialIsWithdrawnUnannounced(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = idle
		mine, other := r.get("alice", watchPods), r.get("bob", "/api/v1/namespaces/b/pods?watch=1")
		r.locked(func() { delete(r.callers, "alice") })
		advance(time.Minute)
		if mine.open() || !other.open() {
			r.Errorf("the caller's stream is open: %t; the other's: %t", mine.open(), other.open())
		}
	})
}

// shellUnderTwoGrants opens shells in the Pods dev and prod, while alice has
// everything for a minute and a standing rule for dev alone.
func shellUnderTwoGrants(w *world) (dev, prod *call) {
	both := tenant("a", "alice")
	both.Spec.Members[0].Expires = time.Now().Add(time.Minute)
	both.Spec.Members = append(both.Spec.Members, authz.Member{Source: "corp", User: "alice", Profile: "dev"})
	rule := authz.Rule{APIGroups: []string{""}, Resources: []string{"pods/exec"}, Verbs: []string{"create"}, Checks: []authz.Check{{Expression: "object.metadata.name == 'dev'"}}}
	w.apply(authz.Documents{
		Tenants:  []authz.Tenant{both},
		Profiles: []authz.Profile{{Metadata: authz.Metadata{Name: "dev"}, Spec: authz.ProfileSpec{Rules: []authz.Rule{rule}}}},
	})
	return w.send(w.Context(), "POST /namespaces/a/pods/dev/exec"), w.send(w.Context(), "POST /namespaces/a/pods/prod/exec")
}

func TestAShellOutlivesItsGrantOnlyUnderARuleThatAdmitsItsPod(t *testing.T) {
	outage := func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }
	withRig(t, func(r *rig) {
		dev, prod := shellUnderTwoGrants(newWorld(r, 0))
		advance(time.Minute)
		if !dev.open() || prod.open() {
			r.Fatalf("the shell in dev is open: %t; that in prod: %t", dev.open(), prod.open())
		}
		r.locked(func() { r.answer = outage })
		advance(time.Hour)
		if !dev.open() {
			r.Error("an outage ended a shell that still has its rule")
		}
	})
	withRig(t, func(r *rig) {
		dev, prod := shellUnderTwoGrants(newWorld(r, 0))
		r.locked(func() { r.answer = outage })
		advance(time.Minute)
		if dev.open() || prod.open() {
			r.Errorf("with Pods that cannot be read, the shell in dev is open: %t; that in prod: %t", dev.open(), prod.open())
		}
	})
}

func TestOnlyCommandsThatDoNotResumeAreToldWhyAStreamEnded(t *testing.T) {
	for _, c := range []struct{ path, command, want string }{
		{watchPods, "kubectl get", `"type":"ERROR"`},
		{watchPods, "oc events", "Gatehouse ended this watch: revoked"},
		{followLog, "kubectl logs", "Gatehouse ended this log: revoked"},
		{watchPods, "kubectl wait", ""},
		{watchPods, "", ""},
		{followLog, "", ""},
	} {
		withRig(t, func(r *rig) {
			r.answer = idle
			req := r.request("alice", http.MethodGet, c.path, "")
			req.Header.Set("Kubectl-Command", c.command)
			stream := r.start(req)
			r.locked(func() { r.revoked = "alice" })
			r.proxy.Recheck()
			r.want(stream, http.StatusOK, c.want)
			if c.want == "" && stream.Body.Len() > 0 {
				r.Errorf("%+v: got %q", c, stream.Body)
			}
		})
	}
}

// A body of unknown length lets the caller choose when a stream opens, even if
// it turns out to be empty.
func TestAStreamThatIsHeldBackDoesNotOpenUnderARuleThatHasGone(t *testing.T) {
	onlyPod := func(name string) authz.Documents {
		member := tenant("a", "alice")
		member.Spec.Members[0].Profile = "one"
		rule := authz.Rule{
			APIGroups: []string{""}, Resources: []string{"pods/exec"}, Verbs: []string{"create"},
			Checks: []authz.Check{{Expression: "object.metadata.name == '" + name + "'"}},
		}
		profile := authz.Profile{Metadata: authz.Metadata{Name: "one"}, Spec: authz.ProfileSpec{Rules: []authz.Rule{rule}}}
		return authz.Documents{Tenants: []authz.Tenant{member}, Profiles: []authz.Profile{profile}}
	}
	everything := authz.Documents{Tenants: []authz.Tenant{tenant("a", "alice")}}
	for name, c := range map[string]struct {
		before, after authz.Documents
		opens         bool
	}{
		"a whole grant ends":  {everything, authz.Documents{}, false},
		"a checked rule ends": {onlyPod("prod"), authz.Documents{}, false},
		"the check changes":   {onlyPod("prod"), onlyPod("dev"), false},
		"the check stays":     {onlyPod("prod"), onlyPod("prod"), true},
		"the check is lifted": {onlyPod("prod"), everything, true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				w := newWorld(r, 0)
				w.apply(c.before)
				body, client := io.Pipe()
				req := r.request("alice", http.MethodPost, pods+"/prod/exec", "")
				req.Body, req.ContentLength = body, -1
				held := r.start(req)
				// The apiserver's RBAC lags behind, so only Gatehouse can refuse.
				installed := w.installed
				w.apply(c.after)
				w.locked(func() { w.installed = installed })
				synctest.Wait()
				client.Close()
				open := held.open()
				forwarded := slices.ContainsFunc(r.forwarded, func(sent *http.Request) bool { return strings.HasSuffix(sent.URL.Path, "/exec") })
				if open != c.opens || forwarded != c.opens {
					r.Errorf("open: %t; forwarded: %t", open, forwarded)
				}
			})
		})
	}
}
