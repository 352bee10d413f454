package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The apiserver has habits that would let a write slip past a naive check. The
// relay changes the object at the worst moment for each.
func TestCheckedWritesLandOnlyOnWhatWasChecked(t *testing.T) {
	t.Parallel()
	s := startSharedSite(t)
	s.run(t, "deletes and token requests are sent once and never as a dry run", checkNoDryRunWhereIgnored)
	s.run(t, "a write misses an object that was given away after the check", checkGivenAwayAfterCheck)
	s.run(t, "a write checked as a create does not take over a new object", checkAbsenceIsPinned)
	s.run(t, "an apply checked as an update does not recreate a deleted object", checkUIDIsPinned)
	s.run(t, "a conflict that the caller did not ask for starts the check again", checkConflictsStartAgain)
	s.run(t, "the generated name that was checked is the one stored", checkGeneratedNames)
	s.run(t, "an error never quotes an object that took the caller's place", checkErrorsAreWithheld)
	s.run(t, "an error never quotes an object that came and went", checkErrorsAboutPassingObjects)
	s.run(t, "a patch that the apiserver applies in no fixed order is refused", checkUnorderedPatches)
	s.run(t, "concurrent patches, relabels and recreation store nothing unchecked", checkConcurrentWriters)
}

func checkNoDryRunWhereIgnored(s *sharedSite) {
	_, path := s.seed("configmaps", "a")
	s.a.delete(path+"?dryRun=All").Want(s, http.StatusOK)
	s.a.do(apiCall{method: http.MethodDelete, path: path, body: `{"dryRun": ["All"]}`}).Want(s, http.StatusOK)
	s.a.delete(s.path("configmaps")+"?dryRun=All").Want(s, http.StatusOK)
	s.admin.get(path).Want(s, http.StatusOK)
	wantUpstreamCalls(s.T, s.g, "GET DELETE", func() {
		s.a.do(apiCall{method: http.MethodDelete, path: path, body: `{"propagationPolicy": "Background"}`}).Want(s, http.StatusOK)
	})
	s.admin.get(path).Want(s, http.StatusNotFound)

	_, own := s.seed("serviceaccounts", "a")
	_, other := s.seed("serviceaccounts", "b")
	const request = `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}`
	wantUpstreamCalls(s.T, s.g, "GET POST", func() { s.a.post(own+"/token", request).Want(s, http.StatusCreated) })
	wantUpstreamCalls(s.T, s.g, "GET", func() { s.a.post(other+"/token?dryRun=All", request).Want(s, http.StatusNotFound) })
}

func checkGivenAwayAfterCheck(s *sharedSite) {
	const touch = `{"metadata": {"annotations": {"touched": "yes"}}}`
	put := func(encoding string) func(*sharedSite, string, string) testbed.Response {
		return func(s *sharedSite, name, path string) testbed.Response {
			return s.a.do(apiCall{method: http.MethodPut, path: path, contentType: encoding, body: encodeAs(s.T, encoding, s.object("deployments", name, "a"))})
		}
	}
	patch := func(subresource, patchType, body string) func(*sharedSite, string, string) testbed.Response {
		return func(s *sharedSite, _, path string) testbed.Response {
			return s.a.patch(path+subresource, patchType, body)
		}
	}
	for name, write := range map[string]func(s *sharedSite, name, path string) testbed.Response{
		"put json": put(asJSON), "put yaml": put(asYAML), "put protobuf": put(asProtobuf),
		"merge":                     patch("", asMergePatch, touch),
		"merge without the version": patch("", asMergePatch, `{"metadata": {"resourceVersion": null, "uid": null, "labels": {"team": "a"}}}`),
		"strategic":                 patch("", asStrategicPatch, touch),
		"json patch":                patch("", asJSONPatch, `[{"op": "remove", "path": "/metadata/resourceVersion"}, {"op": "add", "path": "/spec/paused", "value": true}]`),
		"status":                    patch("/status", asMergePatch, touch),
		"scale":                     patch("/scale", asMergePatch, `{"spec": {"replicas": 2}}`),
		"apply": func(s *sharedSite, name, path string) testbed.Response {
			return s.a.patch(path, asApply, s.body("deployments", name, "a"))
		},
		"delete": func(s *sharedSite, _, path string) testbed.Response { return s.a.delete(path) },
	} {
		s.run(s.T, name, func(s *sharedSite) {
			name, path := s.seed("deployments", "a")
			s.wantMissed(path, http.StatusNotFound, func() testbed.Response { return write(s, name, path) })
		})
	}
	s.run(s.T, "eviction", func(s *sharedSite) {
		name, path := s.seed("pods", "a")
		s.wantMissed(path, http.StatusNotFound, func() testbed.Response {
			return s.a.post(path+"/eviction", jsonFrom(s.T, "{apiVersion: policy/v1, kind: Eviction, metadata: {name: %s}}", name))
		})
	})
	s.run(s.T, "deletecollection", func(s *sharedSite) {
		name, path := s.seed("configmaps", "a")
		s.wantMissed(path, http.StatusOK, func() testbed.Response {
			return s.a.delete(s.path("configmaps") + "?fieldSelector=metadata.name=" + name)
		})
	})
}

// wantMissed gives the object away just before the real write, which must leave it as it then is.
func (s *sharedSite) wantMissed(path string, code int, write func() testbed.Response) {
	given := make(chan string, 1)
	s.before(isRealWrite, func() {
		s.giveAway(path)()
		given <- s.admin.get(path).Body
	})
	wantWithout(s.T, write().Want(s, code), neighbourMark)
	if want, got := testbed.Receive(s, given), s.admin.get(path).Body; got != want {
		s.Errorf("the neighbour's object became\n%s\nfrom\n%s", got, want)
	}
}

func checkAbsenceIsPinned(s *sharedSite) {
	for _, how := range []string{"apply", "put"} {
		s.run(s.T, how, func(s *sharedSite) {
			name := testbed.Name("new")
			path, own, other := s.path("leases", name), s.body("leases", name, "a"), s.body("leases", name, "b")
			s.before(isRealWrite, func() { s.admin.post(s.path("leases"), other) })
			if how == "apply" {
				s.a.patch(path, asApply, own).Want(s, http.StatusNotFound)
			} else {
				s.a.put(path, own).Want(s, http.StatusNotFound)
			}
			s.admin.get(path).Want(s, http.StatusOK, `"team":"b"`, neighbourMark)
		})
	}
}

func checkUIDIsPinned(s *sharedSite) {
	name, path := s.seed("leases", "a")
	s.before(isRealWrite, func() { s.admin.delete(path) })
	s.a.patch(path, asApply, strings.Replace(s.body("leases", name, "a"), "founder", "heir", 1)).Want(s, http.StatusForbidden, "only the founder creates")
	s.admin.get(path).Want(s, http.StatusNotFound)
}

func checkConflictsStartAgain(s *sharedSite) {
	const addLeft = `[{"op": "add", "path": "/data/left", "value": "x"}]`
	_, path := s.seed("configmaps", "a")
	s.before(isRealWrite, func() { s.admin.patch(path, asMergePatch, `{"data": {"other": "x"}}`) })
	s.a.patch(path, asJSONPatch, addLeft).Want(s, http.StatusOK, `"left"`, `"other"`)

	// Each of the two patches is fine alone.
	_, path = s.seed("configmaps", "a")
	s.before(isRealWrite, func() { s.admin.patch(path, asMergePatch, `{"data": {"right": "x"}}`) })
	s.a.patch(path, asJSONPatch, addLeft).Want(s, http.StatusForbidden, "exclude each other")

	var changes atomic.Int64
	s.g.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if isRealWrite(r) {
			s.admin.patch(path, asMergePatch, fmt.Sprintf(`{"data": {"count": "%d"}}`, changes.Add(1)))
		}
		apiserver.ServeHTTP(w, r)
	})
	s.a.patch(path, asMergePatch, `{"data": {"late": "x"}}`).Want(s, http.StatusConflict, "nothing was stored")
	wantWithout(s.T, s.admin.get(path), `"late"`)
}

func checkGeneratedNames(s *sharedSite) {
	for _, encoding := range []string{asJSON, asYAML, asProtobuf} {
		// A Service's address and port are allocated anew each time too.
		object := s.object("services", "", "a")
		object.SetGenerateName("made-")
		stored := objectIn(s.T, s.a.do(apiCall{method: http.MethodPost, path: s.path("services"), contentType: encoding, body: encodeAs(s.T, encoding, object)}).
			Want(s, http.StatusCreated))
		requests := s.g.Relay.Impersonated()
		checked, sent := requests[len(requests)-2], requests[len(requests)-1]
		if !checked.URL.Query().Has("dryRun") || string(checked.Body) != string(sent.Body) || !strings.Contains(string(checked.Body), stored.GetName()) {
			s.Errorf("%s was stored, after checking %q and sending %q", stored.GetName(), checked.Body, sent.Body)
		}
		if ip, _, _ := unstructured.NestedString(stored.Object, "spec", "clusterIP"); ip == "" || stored.GetGenerateName() != "made-" {
			s.Errorf("the Service is %v", stored)
		}
	}
}

func checkErrorsAreWithheld(s *sharedSite) {
	const malformed = `{"data": {"mode": 1}}`
	_, path := s.seed("configmaps", "a")
	s.a.patch(path, asMergePatch, malformed).Want(s, http.StatusUnprocessableEntity, "team")
	s.before(isDryRun, s.giveAway(path))
	wantWithout(s.T, s.a.patch(path, asMergePatch, malformed).Want(s, http.StatusNotFound), neighbourMark)
	s.admin.patch(path, asMergePatch, malformed).Want(s, http.StatusUnprocessableEntity, neighbourMark)
}

// Gatehouse finds nothing before the dry run and nothing after it, but the
// neighbour's object was there in between.
func checkErrorsAboutPassingObjects(s *sharedSite) {
	name := testbed.Name("passing")
	path, other := s.path("configmaps", name), s.object("configmaps", name, "b")
	other.Object["data"] = map[string]any{"mode": "theirs"}
	body := encodeAs(s.T, asJSON, other)
	s.g.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if !isDryRun(r) {
			apiserver.ServeHTTP(w, r)
			return
		}
		s.admin.post(s.path("configmaps")+"?fieldManager="+neighbourMark, body)
		answer := httptest.NewRecorder()
		apiserver.ServeHTTP(answer, r)
		s.admin.delete(path)
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
	wantWithout(s.T, s.a.patch(path+"?fieldManager=applier", asApply, s.body("configmaps", name, "a")).Want(s, http.StatusConflict), neighbourMark)
}

// The apiserver takes $deleteFromPrimitiveList/KEY for KEY itself, and of the
// two the one that Go's map gives last. A dry run says nothing about that.
func checkUnorderedPatches(s *sharedSite) {
	_, path := s.seed("configmaps", "a")
	const eitherMode = `{"data": {"mode": "good", "$deleteFromPrimitiveList/mode": "bad"}}`
	for results, tries := map[bool]bool{}, 0; len(results) < 2; tries++ {
		results[strings.Contains(s.admin.patch(path+"?dryRun=All", asStrategicPatch, eitherMode).Body, `"mode":"bad"`)] = true
		if tries == 500 {
			s.Fatal("the apiserver always gives the same result")
		}
	}
	for _, patch := range []string{
		eitherMode,
		`{"metadata": {"labels": {"team": "a", "$deleteFromPrimitiveList/team": "b"}}}`,
		`{"metadata": {"$deleteFromPrimitiveList/resourceVersion": null}}`,
	} {
		s.a.patch(path, asStrategicPatch, patch).Want(s, http.StatusBadRequest, "$deleteFromPrimitiveList/")
	}
	s.admin.get(path).Want(s, http.StatusOK, `"mode":"good"`, `"team":"a"`)
}

func checkConcurrentWriters(s *sharedSite) {
	name, path := s.seed("configmaps", "a")
	history, err := bed.Cluster.Client.CoreV1().ConfigMaps(s.namespace).Watch(s.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	testbed.Check(s, err)
	defer history.Stop()

	own, other := s.body("configmaps", name, "a"), s.body("configmaps", name, "b")
	var writers sync.WaitGroup
	var stored, finished atomic.Int64
	writes := []apiCall{
		{method: http.MethodPatch, contentType: asMergePatch, body: `{"data": {"left": "x", "by": "team-a"}}`},
		{method: http.MethodPatch, contentType: asJSONPatch, body: `[{"op": "add", "path": "/data/right", "value": "x"}, {"op": "add", "path": "/data/by", "value": "team-a"}]`},
		{method: http.MethodPatch, contentType: asStrategicPatch, body: `{"data": {"left": null, "right": null, "by": "team-a"}}`},
		{method: http.MethodPatch, contentType: asApply, path: "?fieldManager=applier&force=true", body: strings.Replace(own, `"mode":"good"`, `"left":"x","by":"team-a"`, 1)},
		{method: http.MethodPut, body: strings.Replace(own, `"mode":"good"`, `"right":"x","by":"team-a"`, 1)},
	}
	for _, write := range writes {
		write.path = path + write.path
		writers.Go(func() {
			defer finished.Add(1)
			for range 15 {
				answer := s.a.do(write)
				wantWithout(s.T, answer, neighbourMark)
				if answer.Code < http.StatusMultipleChoices {
					stored.Add(1)
				} else if answer.Code >= http.StatusInternalServerError {
					s.Errorf("%s: %d %s", write.body, answer.Code, answer.Body)
				}
			}
		})
	}
	for round := 0; finished.Load() < int64(len(writes)); round++ {
		if round%2 == 0 {
			s.admin.patch(path, asMergePatch, `{"data": {"by": null}, "metadata": {"labels": {"team": "b"}, "annotations": {"note": "`+neighbourMark+`"}}}`)
		} else {
			s.admin.delete(path)
			s.admin.post(s.path("configmaps"), other)
		}
		s.admin.patch(path, asMergePatch, `{"metadata": {"labels": {"team": "a"}, "annotations": null}}`)
		// Taking turns with a checked write leaves the writers time to succeed.
		s.a.patch(path, asMergePatch, `{"data": {"left": null, "right": null}}`)
	}
	writers.Wait()
	if stored.Load() == 0 {
		s.Error("no write succeeded")
	}
	s.admin.patch(path, asMergePatch, `{"data": {"last": "x"}}`).Want(s, http.StatusOK)
	s.wantCleanHistory(history)
}

// wantCleanHistory reads every version of a ConfigMap, up to one with the key last.
func (s *sharedSite) wantCleanHistory(history watch.Interface) {
	for previous := (&corev1.ConfigMap{}); previous.Data["last"] == ""; {
		event := testbed.Receive(s, history.ResultChan())
		version, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			s.Fatalf("the watch gave %v", event)
		}
		wasOthers := event.Type == watch.Modified && previous.Labels["team"] == "b"
		hasBoth := version.Data["left"] != "" && version.Data["right"] != ""
		wroteToOthers := version.Data["by"] != "" && (wasOthers || version.Labels["team"] == "b")
		if hasBoth || wroteToOthers {
			s.Errorf("stored %v %v over %v %v", version.Labels, version.Data, previous.Labels, previous.Data)
		}
		previous = version
	}
}

// Such a write is pinned to the uid alone, which must be enough.
func TestAWriteThatIsCheckedOnlyAsACreateRecreatesNothing(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{Documents: `
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: no-new-leases}
spec:
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create], checks: [{expression: "false", message: no new Leases}]}
`})
	alice, admin := newAPICaller(t, team.Config(team.token)), newAPICaller(t, bed.Cluster.Admin)
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + team.name + "/leases"
	const lease = `{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "x"}, "spec": {"holderIdentity": "alice"}}`
	for name, write := range map[string]func(stored string) testbed.Response{
		"apply": func(string) testbed.Response { return alice.patch(leases+"/x", asApply, lease) },
		"put":   func(stored string) testbed.Response { return alice.put(leases+"/x", stored) },
	} {
		stored := objectIn(t, admin.post(leases, lease).Want(t, http.StatusCreated))
		stored.SetUID("")
		var once sync.Once
		team.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
			if isRealWrite(r) && strings.HasPrefix(r.URL.Path, leases) {
				once.Do(func() { admin.delete(leases + "/x") })
			}
			apiserver.ServeHTTP(w, r)
		})
		if answer := write(encodeAs(t, asJSON, stored)); answer.Code != http.StatusForbidden || !strings.Contains(answer.Body, "no new Leases") {
			t.Errorf("%s: got %d %s", name, answer.Code, answer.Body)
		}
		admin.get(leases+"/x").Want(t, http.StatusNotFound)
	}
}
