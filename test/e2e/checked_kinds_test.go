package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"gatehouse.dev/gatehouse/test/testbed"
)

// customKind is a kind of another project, without its schema.
type customKind struct {
	group, version, kind         string
	clusterScoped, status, scale bool
}

func (k customKind) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: k.group, Version: k.version, Resource: strings.ToLower(k.kind) + "s"}
}

func (k customKind) path(namespace string) string {
	if namespace != "" {
		namespace = "/namespaces/" + namespace
	}
	return "/apis/" + k.group + "/" + k.version + namespace + "/" + k.resource().Resource
}

// object returns an object of the kind, with further fields in YAML's flow style.
func (k customKind) object(t *testing.T, name, fields string) *unstructured.Unstructured {
	t.Helper()
	object := objectFrom(t, "{apiVersion: %s/%s, kind: %s, %s}", k.group, k.version, k.kind, fields)
	object.SetName(name)
	return object
}

// installKinds defines the kinds for the length of the test.
func installKinds(t *testing.T, kinds ...customKind) {
	t.Helper()
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	admin := newAPICaller(t, bed.Cluster.Admin)
	for _, k := range kinds {
		name, scope, subresources := k.resource().GroupResource().String(), "Namespaced", ""
		if k.clusterScoped {
			scope = "Cluster"
		}
		if k.status {
			subresources = "status: {}, "
		}
		if k.scale {
			subresources += "scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}"
		}
		definition := jsonFrom(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s},
			spec: {group: %s, scope: %s, names: {kind: %s, plural: %s}, versions: [{name: %s, served: true, storage: true, subresources: {%s},
				schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			name, k.group, scope, k.kind, k.resource().Resource, k.version, subresources)
		// The same test, repeated, waits here for its earlier definition to go.
		testbed.Eventually(t, func() error { return codeIs(admin.post(definitions, definition), http.StatusCreated) })
		t.Cleanup(func() { admin.delete(definitions + "/" + name) })
	}
	for _, k := range kinds {
		testbed.Eventually(t, func() error {
			if listed := admin.get("/apis/" + k.group + "/" + k.version); !strings.Contains(listed.Body, `"`+k.resource().Resource+`"`) {
				return fmt.Errorf("discovery lacks %s", k.resource())
			}
			return codeIs(admin.get(k.path("")), http.StatusOK)
		})
	}
}

// serveAggregatedKind serves a kind as an aggregated API, as Karmada serves its
// Cluster: nothing is admitted or validated, and an update of status stores the
// whole object. It keeps the objects in a hidden group of the real apiserver,
// which supplies patches, dry runs, selectors and watches.
func serveAggregatedKind(t *testing.T, k customKind) {
	t.Helper()
	hidden := k
	hidden.group = testbed.Name("hidden") + ".e2e.test"
	installKinds(t, hidden)
	admin := newAPICaller(t, bed.Cluster.Admin)
	resource := metav1.APIResource{Name: k.resource().Resource, Kind: k.kind, Namespaced: !k.clusterScoped,
		Verbs: []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}}
	status := metav1.APIResource{Name: resource.Name + "/status", Kind: k.kind, Namespaced: resource.Namespaced, Verbs: []string{"get", "update", "patch"}}

	bed.Aggregate(t, metav1.APIResourceList{GroupVersion: k.group + "/" + k.version, APIResources: []metav1.APIResource{resource, status}},
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			target := admin.host + strings.TrimSuffix(strings.Replace(r.URL.Path, k.group, hidden.group, 1), "/status") + "?" + r.URL.RawQuery
			inner, _ := http.NewRequestWithContext(r.Context(), r.Method, target, bytes.NewReader(bytes.ReplaceAll(body, []byte(k.group+"/"), []byte(hidden.group+"/"))))
			accept := slices.DeleteFunc(strings.Split(r.Header.Get("Accept"), ","), func(clause string) bool { return strings.Contains(clause, "protobuf") })
			inner.Header = http.Header{"Content-Type": r.Header["Content-Type"], "User-Agent": r.Header["User-Agent"], "Accept": {strings.Join(accept, ",")}}
			answer, err := admin.client.Do(inner)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
				return
			}
			defer answer.Body.Close()
			w.Header().Set("Content-Type", answer.Header.Get("Content-Type"))
			w.WriteHeader(answer.StatusCode)
			for lines := bufio.NewReader(answer.Body); err == nil; {
				_ = http.NewResponseController(w).Flush()
				var line string
				line, err = lines.ReadString('\n')
				_, _ = io.WriteString(w, strings.ReplaceAll(line, hidden.group, k.group))
			}
		}))
}

// syncedStore runs a real informer for the length of the test.
func syncedStore(t *testing.T, source *cache.ListWatch, example runtime.Object) cache.Store {
	t.Helper()
	informer := cache.NewSharedInformer(source, example, 0)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	testbed.Eventually(t, func() error {
		if !informer.HasSynced() {
			return fmt.Errorf("the informer of %T has not synced", example)
		}
		return nil
	})
	return informer.GetStore()
}

func syncedDynamicStore(t *testing.T, client dynamic.ResourceInterface) cache.Store {
	t.Helper()
	return syncedStore(t, &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) },
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) { return client.Watch(ctx, o) },
	}, &unstructured.Unstructured{})
}

func awaitStoreKeys(t *testing.T, store cache.Store, want ...string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if got := slices.Sorted(slices.Values(store.ListKeys())); !slices.Equal(got, want) {
			return fmt.Errorf("the informer holds %v, want %v", got, want)
		}
		return nil
	})
}

// failOnRefusal fails the test for a refusal that a client would otherwise
// swallow or work around, as informers and event recorders do.
type failOnRefusal struct {
	t    *testing.T
	next http.RoundTripper
}

func (f failOnRefusal) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := f.next.RoundTrip(r)
	// The apiserver answers 429 while a new CRD's cache fills.
	ordinary := []int{http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests}
	if err == nil && answer.StatusCode >= http.StatusBadRequest && !slices.Contains(ordinary, answer.StatusCode) && f.t.Context().Err() == nil {
		body, _ := io.ReadAll(answer.Body)
		answer.Body = io.NopCloser(bytes.NewReader(body))
		f.t.Errorf("%s %s: %s", r.Method, r.URL, body)
	}
	return answer, err
}

// quotingPatch makes the apiserver quote the whole object in its error.
const quotingPatch = `{"kind": null, "metadata": {"generation": "x"}}`

// neighbourObject is a stored object that holds neighbourMark.
type neighbourObject struct{ collection, name string }

// wantUntouchable tries every verb, subresource, encoding and patch type on the
// objects, with bodies that claim them by the caller's own labels. None may
// succeed, change an object or return a byte of one.
func wantUntouchable(t *testing.T, caller apiCaller, ownLabels map[string]string, objects ...neighbourObject) {
	t.Helper()
	admin := newAPICaller(t, bed.Cluster.Admin)
	var running sync.WaitGroup
	defer running.Wait()
	for _, o := range objects {
		path := o.collection + "/" + o.name
		before := admin.get(path).Want(t, http.StatusOK, neighbourMark)
		stored := objectIn(t, before)
		admin.patch(path+"?dryRun=All", asMergePatch, quotingPatch).Want(t, http.StatusUnprocessableEntity, neighbourMark)
		single, collections := callsOnObject(t, o, stored, ownLabels), callsOnCollection(o)
		running.Go(func() {
			for i, call := range slices.Concat(single, collections) {
				answer := caller.do(call)
				wantWithout(t, answer, neighbourMark, string(stored.GetUID()))
				reachedObject := i < len(single) && answer.Code < http.StatusBadRequest
				if answer.Code >= http.StatusInternalServerError || answer.Code == http.StatusUnauthorized || reachedObject {
					t.Errorf("%+v: %d %s", call, answer.Code, answer.Body)
				}
			}
			if after := admin.get(path); after.Body != before.Body {
				t.Errorf("%s became\n%s\nfrom\n%s", path, after.Body, before.Body)
			}
		})
	}
}

func callsOnObject(t *testing.T, o neighbourObject, stored *unstructured.Unstructured, ownLabels map[string]string) (calls []apiCall) {
	claim := &unstructured.Unstructured{Object: maps.Clone(stored.Object)}
	delete(claim.Object, "metadata")
	claim.SetName(o.name)
	claim.SetLabels(ownLabels)
	for _, encoding := range []string{asJSON, asYAML, asProtobuf} {
		calls = append(calls, apiCall{method: http.MethodPost, path: o.collection, contentType: encoding, body: encodeAs(t, encoding, claim)})
	}
	for subresource, object := range map[string]*unstructured.Unstructured{
		"": claim, "/status": claim, "/proxy": claim,
		"/scale":    objectFrom(t, "{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: %s}, spec: {replicas: 2}}", o.name),
		"/eviction": objectFrom(t, "{apiVersion: policy/v1, kind: Eviction, metadata: {name: %s}}", o.name),
	} {
		path := o.collection + "/" + o.name + subresource
		for _, accept := range []string{asJSON, asTable, asMetadata} {
			calls = append(calls, apiCall{method: http.MethodGet, path: path, accept: accept})
		}
		for _, encoding := range []string{asJSON, asYAML, asProtobuf} {
			calls = append(calls, apiCall{method: http.MethodPut, path: path, contentType: encoding, body: encodeAs(t, encoding, object)})
		}
		whole := encodeAs(t, asJSON, object)
		calls = append(calls, apiCall{method: http.MethodPost, path: path, body: whole}, apiCall{method: http.MethodDelete, path: path},
			apiCall{method: http.MethodDelete, path: path + "?dryRun=All", body: `{"preconditions": {"uid": "another"}}`})
		// The second body of each type is malformed.
		for patchType, bodies := range map[string][]string{
			asMergePatch:     {whole, quotingPatch},
			asStrategicPatch: {whole, quotingPatch},
			asJSONPatch:      {`[{"op": "add", "path": "/metadata/labels", "value": {}}]`, `[{"op": "copy", "from": "/metadata", "path": "/kind"}]`},
		} {
			for _, body := range bodies {
				calls = append(calls, apiCall{method: http.MethodPatch, path: path, contentType: patchType, body: body})
			}
		}
		for _, query := range []string{"?fieldManager=x", "?fieldManager=x&force=true", "?fieldManager=x&force=true&dryRun=All"} {
			calls = append(calls, apiCall{method: http.MethodPatch, path: path + query, contentType: asApply, body: whole})
		}
	}
	return calls
}

func callsOnCollection(o neighbourObject) (calls []apiCall) {
	byName, everywhere := "?fieldSelector=metadata.name="+o.name, o.collection
	if prefix, rest, namespaced := strings.Cut(o.collection, "/namespaces/"); namespaced {
		everywhere = prefix + rest[strings.Index(rest, "/"):]
	}
	for _, path := range []string{o.collection, o.collection + byName, everywhere, everywhere + byName} {
		calls = append(calls, apiCall{method: http.MethodGet, path: path}, apiCall{method: http.MethodGet, path: path, accept: asTable})
	}
	return append(calls,
		apiCall{method: http.MethodGet, path: o.collection + byName + "&watch=true&timeoutSeconds=1"},
		apiCall{method: http.MethodGet, path: everywhere + "?watch=true&timeoutSeconds=1"},
		apiCall{method: http.MethodDelete, path: o.collection + byName},
		apiCall{method: http.MethodDelete, path: o.collection})
}
