package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

// letViewersRead adds an API group to the ClusterRole view, as an operator's chart does.
func letViewersRead(t *testing.T, group string) {
	roles := bed.Cluster.Client.RbacV1().ClusterRoles()
	_, err := roles.Create(t.Context(), &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: group, Labels: map[string]string{"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}}},
	}, metav1.CreateOptions{})
	testbed.Check(t, err)
	t.Cleanup(func() { testbed.Check(t, roles.Delete(context.Background(), group, metav1.DeleteOptions{})) })
}

// awaitCode waits until a GET by the site's member has this status.
func (s *narrowedSite) awaitCode(t *testing.T, path string, code int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if answer := s.Get(t, s.token, path); answer.Code != code {
			return fmt.Errorf("%s: %d: %s", path, answer.Code, answer.Body)
		}
		return nil
	})
}

func TestACustomResourceIsNarrowedAsSoonAsItIsServed(t *testing.T) {
	forEachSource(t, checkCustomResources)
}

func checkCustomResources(t *testing.T, source feedSource) {
	s := source.startSite(t, 3, nil)
	group := s.team + ".example.com"
	api := "/apis/" + group + "/v1"
	letViewersRead(t, group)
	s.awaitCode(t, api+"/namespaces/"+s.namespaces[0]+"/widgets", http.StatusNotFound)
	s.Get(t, s.token, api+"/widgets").Want(t, http.StatusNotFound)

	create := func(path, body string) error {
		return bed.Cluster.Client.RESTClient().Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(body)).Do(t.Context()).Error()
	}
	for plural, scope := range map[string]string{"widgets": "Namespaced", "globals": "Cluster"} {
		testbed.Check(t, create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{"metadata": {"name": "%[1]s.%[2]s"},
			"spec": {"group": %[2]q, "scope": %[3]q, "names": {"plural": %[1]q, "kind": "%[3]sThing"}, "versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, plural, group, scope)))
	}
	testbed.Eventually(t, func() error {
		list, err := bed.Cluster.Client.ServerResourcesForGroupVersion(group + "/v1")
		if err == nil && len(list.APIResources) < 2 {
			err = fmt.Errorf("discovery has only %v", list.APIResources)
		}
		return err
	})
	// The apiserver itself answers 429 until its cache of the resource is ready.
	var first testbed.Response
	testbed.Eventually(t, func() error {
		first = s.Get(t, s.token, api+"/widgets")
		if first.Code == http.StatusTooManyRequests {
			return errors.New(first.Body)
		}
		return nil
	})
	first.Want(t, http.StatusOK, `"items":[]`, "NamespacedThingList")
	s.Get(t, s.token, api+"/globals").Want(t, http.StatusForbidden, "corp:alice")

	// These fields have the names of those that merging reads in other objects.
	// Kubernetes itself takes any object with items for a list, and cannot watch it.
	widget := `{"apiVersion": "` + group + `/v1", "kind": "NamespacedThing", "metadata": {"name": "w"}, "code": "x", "rows": 1, "columnDefinitions": 2}`
	kubectl := s.Kubectl(t, s.token)
	following := testbed.Background(t, kubectl.Command("get", "widgets."+group, "-A", "--watch", "-o", `jsonpath={.metadata.namespace}{"\n"}`))
	for _, namespace := range append([]string{s.neighbour}, s.namespaces...) {
		testbed.Check(t, create(api+"/namespaces/"+namespace+"/widgets", widget))
	}
	for _, namespace := range s.namespaces {
		testbed.Check(t, following.AwaitOutput(namespace))
	}
	wantSameKeys(t, "get -A --watch", strings.Fields(following.Output()), s.namespaces)
	if out := kubectl.Run("get", "widgets."+group, "-A", "--chunk-size=2").OK(t); strings.Count(out, "\n"+s.team) != 3 || strings.Contains(out, s.neighbour) {
		t.Errorf("get -A printed:\n%s", out)
	}
	// Custom resources have no protobuf, which typed clients ask for first.
	req := s.Request(t, s.token, http.MethodGet, api+"/widgets", "")
	req.Header.Set("Accept", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON)
	// The apiserver's own lists of them have a continue even when it is empty.
	s.Do(t, req).Want(t, http.StatusOK, s.namespaces...).Want(t, http.StatusOK, `"continue":""`)

	req = s.Request(t, s.token, http.MethodGet, api+"/widgets?watch", "")
	watch := s.Open(t, req)
	testbed.Check(t, watch.Body.Close())
	s.wantSource(t, watch.Header, source)
}

// Like metrics.k8s.io, the API ignores limit and has no watch and no resourceVersion.
func TestAListOnlyAPIIsListedAcrossNamespaces(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 3, nil)
	group := s.team + ".example.com"
	api := "/apis/" + group + "/v1"
	mux := http.NewServeMux()
	mux.HandleFunc(api+"/namespaces/{namespace}/gauges", func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Has("watch") || query.Has("resourceVersion") || query.Has("resourceVersionMatch") {
			http.Error(w, "this API only lists", http.StatusMethodNotAllowed)
			return
		}
		item := fmt.Sprintf(`{"apiVersion": "%s/v1", "kind": "Gauge", "metadata": {"namespace": %q, "name": "NAME"}}`, group, r.PathValue("namespace"))
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		fmt.Fprintf(w, `{"apiVersion": "%s/v1", "kind": "GaugeList", "metadata": {}, "items": [%s, %s]}`, group, strings.Replace(item, "NAME", "cpu", 1), strings.Replace(item, "NAME", "memory", 1))
	})
	bed.Aggregate(t, metav1.APIResourceList{GroupVersion: group + "/v1", APIResources: []metav1.APIResource{
		{Name: "gauges", Kind: "Gauge", Namespaced: true, Verbs: []string{"list"}},
	}}, mux)
	letViewersRead(t, group)
	s.awaitCode(t, api+"/gauges", http.StatusOK)

	out := s.Kubectl(t, s.token).Run("get", "gauges."+group, "-A", "--chunk-size=1", "-o", "jsonpath={.items[*].metadata.namespace}").OK(t)
	wantSameKeys(t, "get -A", strings.Fields(out), append(s.namespaces, s.namespaces...))
	s.Get(t, s.token, api+"/gauges?watch").Want(t, http.StatusMethodNotAllowed, "only lists")
}
