package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestCheckedRequestsAreBounded(t *testing.T) {
	t.Parallel()
	s := startSharedSite(t)
	s.run(t, "a body that expands is refused before the apiserver sees it", checkExpandingBodies)
	s.run(t, "writers of one object take turns", checkWritersTakeTurns)
	plain := startSharedSiteWith(t, testbed.GatehouseOptions{WithoutRace: true})
	plain.run(t, "the largest ordinary objects still work", checkLargeObjects)
}

func checkExpandingBodies(s *sharedSite) {
	aliases := fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, labels: {team: a}}\na: &a %s\nb: [%s]\n",
		strings.Repeat("x", 115_000), strings.Repeat("*a,", 100))
	wantUpstreamCalls(s.T, s.g, "", func() {
		s.a.do(apiCall{method: http.MethodPost, path: s.path("configmaps"), contentType: asYAML, body: aliases}).Want(s, 413, "aliases")
	})
	_, pod := s.seed("pods", "a")
	for _, call := range []apiCall{
		{method: http.MethodPatch, path: pod + "?fieldManager=x", contentType: asApply},
		{method: http.MethodDelete, path: pod, contentType: asYAML},
		{method: http.MethodPost, path: pod + "/eviction", contentType: asYAML},
		{method: http.MethodPost, path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", contentType: asYAML},
	} {
		call.body = aliases
		s.a.do(call).Want(s, 413, "make it smaller")
	}
}

func checkLargeObjects(s *sharedSite) {
	const line = `<li class="entry"><a href="/docs?id=1&amp;lang=en">{"title": "Read the page"}</a></li>` + "\n"
	large := func(name string) *unstructured.Unstructured {
		object := s.object("configmaps", name, "a")
		object.Object["data"] = map[string]any{"page": strings.Repeat(line, 1_000_000/len(line))}
		object.SetLabels(map[string]string{"team": "a", "size": "large"})
		return object
	}
	for i, encoding := range []string{asJSON, asYAML, asProtobuf} {
		name := fmt.Sprint("large-", i)
		path, body := s.path("configmaps", name), encodeAs(s.T, encoding, large(name))
		s.a.do(apiCall{method: http.MethodPost, path: s.path("configmaps"), contentType: encoding, body: body}).Want(s, http.StatusCreated)
		s.a.do(apiCall{method: http.MethodPut, path: path, contentType: encoding, body: body}).Want(s, http.StatusOK)
		s.a.do(apiCall{method: http.MethodGet, path: path, accept: encoding}).Want(s, http.StatusOK, "Read the page")
	}
	// Together these are more than Gatehouse holds as one page.
	for i := range 3 {
		object := large(fmt.Sprint("escaped-", i))
		object.Object["data"] = map[string]any{"page": strings.Repeat("<", 1_000_000)}
		s.a.do(apiCall{method: http.MethodPost, path: s.path("configmaps"), contentType: asProtobuf, body: encodeAs(s.T, asProtobuf, object), accept: asMetadata}).
			Want(s, http.StatusCreated)
	}
	selected := s.path("configmaps") + "?labelSelector=size=large"
	s.a.delete(selected).Want(s, http.StatusOK, `"Success"`)
	s.admin.get(selected).Want(s, http.StatusOK, `"items":[]`)
}

func checkWritersTakeTurns(s *sharedSite) {
	_, path := s.seed("configmaps", "a")
	const writers, each = 16, 4
	calls := upstreamCalls(s.g, func() {
		var running sync.WaitGroup
		for writer := range writers {
			running.Go(func() {
				for i := range each {
					patch := fmt.Sprintf(`{"data": {"key-%d-%d": "written"}}`, writer, i)
					if err := codeIs(s.a.patch(path, asMergePatch, patch), http.StatusOK); err != nil {
						s.Error(err)
					}
				}
			})
		}
		running.Wait()
	})
	if got := strings.Count(s.admin.get(path).Body, `"written"`); got != writers*each {
		s.Errorf("%d of %d writes were stored", got, writers*each)
	}
	if got := len(strings.Fields(calls)); got != 3*writers*each {
		s.Errorf("%d writes took %d calls", writers*each, got)
	}
}
