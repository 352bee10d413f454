package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
)

func streamRequests() []string {
	return []string{
		"POST /namespaces/a/pods/dev/exec", "POST /namespaces/a/pods/prod/exec", "POST /namespaces/b/pods/prod/exec",
		"GET /namespaces/a/pods/dev/log", "GET /namespaces/a/pods/prod/log", "GET /namespaces/a/pods?watch=1", "GET /pods?watch=1",
	}
}

// send starts alice's request, given as "METHOD PATH [BODY]".
func (w *world) send(ctx context.Context, request string) *call {
	words := append(strings.SplitN(request, " ", 3), "")
	req := w.request("alice", words[0], "/api/v1"+words[1], words[2]).WithContext(ctx)
	req.Header.Set("Content-Type", "application/json")
	return w.start(req)
}

// result reports whether a request is served, and the objects in its answer.
func (w *world) result(request string) (served bool, listed []string) {
	ctx, cancel := context.WithCancel(w.Context())
	c := w.send(ctx, request)
	cancel()
	<-c.done
	var list metav1.PartialObjectMetadataList
	_ = json.Unmarshal(c.Body.Bytes(), &list) // most answers are no list
	for _, item := range list.Items {
		listed = append(listed, item.Namespace+"/"+item.Name)
	}
	if !slices.Contains([]int{http.StatusOK, http.StatusForbidden, http.StatusNotFound}, c.Code) {
		w.Fatalf("%s: got %d %s", request, c.Code, c.Body)
	}
	return c.Code == http.StatusOK, listed
}

// change returns the documents after one random change of policy, time or a Pod's labels.
func (w *world) change(docs authz.Documents) authz.Documents {
	docs.Tenants, docs.Profiles = slices.Clone(docs.Tenants), slices.Clone(docs.Profiles)
	switch kind := w.random.IntN(7); {
	case kind == 0 && len(docs.Tenants) > 0:
		at := w.random.IntN(len(docs.Tenants))
		docs.Tenants = slices.Delete(docs.Tenants, at, at+1)
	case kind == 1 && len(docs.Tenants) > 0:
		docs.Tenants[w.random.IntN(len(docs.Tenants))].Spec.Params = map[string]authz.Param{"pod": {oneOf(w, "dev", "prod")}}
	case kind == 2 && len(docs.Profiles) > 0:
		docs.Profiles[w.random.IntN(len(docs.Profiles))].Spec.Rules = []authz.Rule{w.rule()}
	case kind == 3:
		docs.Guards = w.guards()
	case kind == 4:
		advance(time.Minute)
		return docs
	case kind == 5:
		at := w.random.IntN(len(w.objects["pods"]))
		w.locked(func() { w.objects["pods"][at] = w.object(w.objects["pods"][at].Namespace, w.objects["pods"][at].Name) })
		advance(sweepInterval)
		return docs
	default:
		docs = w.withGrant(docs)
	}
	w.apply(docs)
	return docs
}

func TestAStreamIsOpenOnlyWhileANewRequestWouldBeAdmitted(t *testing.T) {
	kept, ended := 0, 0
	for seed := range uint64(60) {
		withRig(t, func(r *rig) {
			w := newWorld(r, seed)
			docs := w.withGrant(w.withGrant(authz.Documents{}))
			w.apply(docs)
			streams := map[string]*call{}
			for step := range 8 {
				for _, request := range streamRequests() {
					if streams[request] == nil || !streams[request].open() {
						streams[request] = w.send(w.Context(), request)
					}
				}
				before := slices.DeleteFunc(streamRequests(), func(request string) bool { return !streams[request].open() })
				docs = w.change(docs)
				synctest.Wait()
				for _, request := range before {
					open := streams[request].open()
					admitted, _ := w.result(request)
					switch {
					case open && !admitted:
						w.Fatalf("seed %d, step %d: %s is open, and a new one is refused", seed, step, request)
					case open:
						kept++
					default:
						ended++
					}
				}
			}
		})
	}
	if kept < 500 || ended < 100 {
		t.Errorf("only %d streams outlasted a change, and %d ended", kept, ended)
	}
}

func TestAddingAGrantNeverRefusesWhatWasAllowed(t *testing.T) {
	pod := func(name string) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":%q,"labels":{"app":"web","size":"big"}}}`, name)
	}
	requests := append(streamRequests(),
		"GET /pods", "GET /namespaces/a/pods", "GET /namespaces/a/pods?fieldSelector=metadata.name=prod", "GET /namespaces",
		"GET /namespaces/a/pods/dev", "GET /namespaces/b/pods/prod", "DELETE /namespaces/a/pods/prod", "POST /namespaces/a/pods "+pod("dev"),
		"PUT /namespaces/a/pods/dev "+pod("dev"), "PUT /namespaces/a/pods/prod "+pod("prod"), "PUT /namespaces/a/pods/new "+pod("new"))
	compared := 0
	for seed := range uint64(120) {
		withRig(t, func(r *rig) {
			w := newWorld(r, seed)
			docs := authz.Documents{Guards: w.guards(), StateNamespace: oneOf(w, "", "state")}
			allowed, shells := map[string][]string{}, map[string]*call{}
			for step := range 4 {
				docs = w.withGrant(docs)
				w.apply(docs)
				for _, request := range requests {
					served, listed := w.result(request)
					before, was := allowed[request]
					lost := slices.DeleteFunc(before, func(key string) bool { return slices.Contains(listed, key) })
					if was && (!served || len(lost) > 0) {
						w.Fatalf("seed %d, step %d: %s is served: %t, without %q", seed, step, request, served, lost)
					}
					if shell := shells[request]; shell != nil && !shell.open() {
						w.Fatalf("seed %d, step %d: %s has ended", seed, step, request)
					}
					if was {
						compared++
					}
					if served {
						allowed[request] = listed
					}
					if served && !was && strings.HasSuffix(request, "/exec") {
						shells[request] = w.send(w.Context(), request)
					}
				}
			}
		})
	}
	if compared < 2000 {
		t.Errorf("only %d allowed requests were tried again", compared)
	}
}
