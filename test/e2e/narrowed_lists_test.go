package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestNarrowedListEqualsTheAdministratorsFiltered(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 50, func(s *narrowedSite) string {
		return testbed.Tenant(s.team+"-one", "view", s.namespaces[2]) + testbed.Tenant(s.team+"-three", "view", s.namespaces[:3]...)
	})
	for i, namespace := range s.namespaces {
		for j := range [...]int{0, 2, 9, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}[i%20] {
			putLimitRange(t, metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("item-", j)})
		}
	}
	// The tenants' own objects change too, so a slice read a moment late would differ.
	keepRewriting(t, s.neighbour, s.namespaces[2], s.namespaces[9])

	admin := newRawReader(t, bed.Cluster.Admin)
	for tenant, namespaces := range map[string][]string{s.team + "-one": s.namespaces[2:3], s.team + "-three": s.namespaces[:3], s.team: s.namespaces} {
		reader := s.member(t, tenant)
		for _, form := range readForms() {
			for _, limit := range []int{0, 1, 7, 500} {
				// Pages of one item across fifty namespaces take many requests.
				if limit == 1 && tenant == s.team && form.name != "JSON" && form.name != "protobuf" {
					limit = 4
				}
				t.Run(fmt.Sprintf("%d namespaces, %s, limit %d", len(namespaces), form.name, limit), func(t *testing.T) {
					got := readAllPages(t, reader, form.list, limit)
					want := admin.page(t, form.list, allLimitRanges+"?resourceVersionMatch=Exact&resourceVersion="+got.GetResourceVersion())
					want.items = slices.DeleteFunc(want.items, func(i listedItem) bool { return !slices.Contains(namespaces, i.GetNamespace()) })
					if got.shape != want.shape || got.answer.Header.Get("Content-Type") != want.answer.Header.Get("Content-Type") {
						t.Errorf("got %s in %v, want %s in %v", got.shape, got.answer.Header, want.shape, want.answer.Header)
					}
					if len(want.items) < 9 || !slices.EqualFunc(got.items, want.items, func(a, b listedItem) bool { return a.content == b.content }) {
						t.Errorf("\n got %v\nwant %v", got.items, want.items)
					}
				})
			}
		}
	}
}

// readAllPages returns the first page with the items of all.
func readAllPages(t *testing.T, reader *rawReader, accept string, limit int) (all listedPage) {
	t.Helper()
	for token, more := "", true; more; more = token != "" {
		page := reader.page(t, accept, fmt.Sprintf("%s?limit=%d&continue=%s", allLimitRanges, limit, url.QueryEscape(token)))
		if limit > 0 && len(page.items) > limit {
			t.Fatalf("a page has %d items", len(page.items))
		}
		if token == "" {
			all = page
		} else {
			all.items = append(all.items, page.items...)
		}
		if page.GetResourceVersion() != all.GetResourceVersion() {
			t.Fatalf("a page is at %s, and the first at %s", page.GetResourceVersion(), all.GetResourceVersion())
		}
		token = page.GetContinue()
	}
	return all
}

// keepRewriting changes an object in each namespace until the test ends.
func keepRewriting(t *testing.T, namespaces ...string) {
	putInEach(t, "busy", namespaces...)
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for i, tick := 0, time.Tick(30*time.Millisecond); t.Context().Err() == nil; i++ {
			<-tick
			object := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "busy", Labels: map[string]string{"round": fmt.Sprint(i)}}}
			if _, err := bed.Cluster.Client.CoreV1().LimitRanges(namespaces[i%len(namespaces)]).Update(context.Background(), object, metav1.UpdateOptions{}); err != nil {
				t.Error(err)
			}
		}
	}()
}

func TestCallersSelectorsOnlyNarrowTheSlices(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 2, func(s *narrowedSite) (documents string) {
		for name, keys := range map[string]string{"red": "labels: {colour: red}", "blue": "labels: {colour: blue}", "big": "labels: {size: big}", "named": "names: [green, red]"} {
			name = s.team + "-" + name
			documents += rulesProfile(name, limitRangeRule(keys)) + testbed.Tenant(name, name, s.namespaces...)
		}
		return documents
	})
	for _, namespace := range append([]string{s.neighbour}, s.namespaces...) {
		for _, colour := range []string{"red", "blue", "green"} {
			size := map[string]string{"red": "big", "blue": "small", "green": "big"}[colour]
			putLimitRange(t, metav1.ObjectMeta{Namespace: namespace, Name: colour, Labels: map[string]string{"colour": colour, "size": size}})
		}
	}
	// In want, a is the first namespace, b the second and n the neighbour's.
	expand := strings.NewReplacer("a/", s.namespaces[0]+"/", "b/", s.namespaces[1]+"/", "n/", s.neighbour+"/")
	tenants := strings.NewReplacer("view", s.team, "neighbour", s.neighbour, "red", s.team+"-red", "blue", s.team+"-blue", "big", s.team+"-big", "named", s.team+"-named")
	inFirst := "/api/v1/namespaces/" + s.namespaces[0] + "/limitranges"
	for _, test := range []struct{ tenants, path, query, want string }{
		{"view", allLimitRanges, "labelSelector=colour=red", "a/red b/red"},
		{"view", allLimitRanges, "fieldSelector=metadata.name=blue", "a/blue b/blue"},
		{"view", allLimitRanges, "fieldSelector=metadata.namespace=" + s.namespaces[1], "b/red b/blue b/green"},
		{"view", allLimitRanges, "fieldSelector=metadata.namespace=" + s.neighbour, ""},
		{"red", allLimitRanges, "", "a/red b/red"},
		{"red", inFirst, "", "a/red"},
		{"red", inFirst, "labelSelector=colour=blue", ""},
		{"red", inFirst, "labelSelector=colour!=red", ""},
		{"red", inFirst, "labelSelector=&labelSelector=colour=blue", "a/red"},
		{"red", allLimitRanges, "labelSelector=colour+in+(red,blue)", "a/red b/red"},
		{"red", inFirst, "fieldSelector=metadata.name=blue", ""},
		{"named", inFirst, "", "a/red a/green"},
		{"named", allLimitRanges, "fieldSelector=metadata.name!=red", "a/green b/green"},
		{"named", allLimitRanges, "fieldSelector=metadata.name=red", "a/red b/red"},
		{"named", inFirst, "fieldSelector=metadata.name=blue", ""},
		{"named", allLimitRanges, "fieldSelector=metadata.name=yellow", ""},
		{"red blue", allLimitRanges, "", "a/red a/blue b/red b/blue"},
		{"red big", allLimitRanges, "", "a/red a/green b/red b/green"},
		{"red named", inFirst, "", "a/red a/green"},
		{"blue named", inFirst, "", "a/red a/blue a/green"},
		{"red neighbour", allLimitRanges, "", "a/red b/red n/red n/blue n/green"},
	} {
		t.Run(test.tenants+" "+test.query, func(t *testing.T) {
			reader, want := s.member(t, strings.Fields(tenants.Replace(test.tenants))...), strings.Fields(expand.Replace(test.want))
			reader.wantListed(t, test.path+"?"+test.query, want...)
			w := reader.watch(t, runtime.ContentTypeJSON, test.path+streamingList+"&"+test.query)
			w.want(t, addedEvents(want)...)
			w.want(t, "END")
		})
	}
	for _, r := range s.Relay.Impersonated() {
		if len(r.URL.Query()["labelSelector"]) > 1 || len(r.URL.Query()["fieldSelector"]) > 1 {
			t.Errorf("%s has two selectors", r.URL)
		}
	}

	s.Get(t, s.token, allLimitRanges+"?labelSelector=a+in+(").Want(t, http.StatusBadRequest, "label selector")
	s.Get(t, s.token, allLimitRanges+"?fieldSelector=spec.x=y").Want(t, http.StatusBadRequest, "spec.x")
	s.Get(t, s.token, "/api/v1/secrets").Want(t, http.StatusForbidden, "corp:alice")
	s.Get(t, s.token, "/api/v1/nodes").Want(t, http.StatusForbidden, "corp:alice")
	if strings.Contains(s.Logs(), "a in (") {
		t.Error("a caller's query is in the operator's log")
	}
}

func TestTenantSeesItsOwnNamespaces(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 3, nil)
	const path = "/api/v1/namespaces"
	s.alice.wantListed(t, path, s.namespaces...)
	s.member(t, s.team, s.neighbour).wantListed(t, path, append([]string{s.neighbour}, s.namespaces...)...)
	s.alice.wantListed(t, path+"?labelSelector=kubernetes.io/metadata.name="+s.neighbour)
	s.alice.wantListed(t, path+"?fieldSelector=metadata.name="+s.namespaces[1], s.namespaces[1])
	s.alice.wantListed(t, path+"?fieldSelector=metadata.name="+s.neighbour)
	s.Get(t, s.token, path+"/"+s.neighbour).Want(t, http.StatusForbidden)

	kubectl := s.Kubectl(t, s.token)
	wantSameKeys(t, "get ns", strings.Fields(kubectl.Run("get", "ns", "--chunk-size=2", "--no-headers", "-o", "custom-columns=:metadata.name").OK(t)), s.namespaces)
	putInEach(t, "first", append([]string{s.neighbour}, s.namespaces...)...)
	following := testbed.Background(t, kubectl.Command("get", "limitranges", "-A", "--watch", "--chunk-size=2"))
	testbed.Check(t, following.AwaitOutput(s.namespaces[2]))
	putInEach(t, "second", s.neighbour, s.namespaces[1])
	testbed.Check(t, following.AwaitOutput("second"))
	if out := following.Output(); strings.Contains(out, s.neighbour) || strings.Count(out, "CREATED AT") != 1 || strings.Count(out, s.team) != 4 {
		t.Errorf("get -A --watch printed:\n%s", out)
	}
}

func TestLongMergedLists(t *testing.T) {
	t.Parallel()
	const json, protobuf = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf
	s := startNarrowedSite(t, 3, nil)
	// ConfigMaps can be large: five of these pass the 4 MiB that protobuf is preferred for.
	for i := range 5 {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("large-", i)}, Data: map[string]string{"x": strings.Repeat("x", 900<<10)}}
		_, err := bed.Cluster.Client.CoreV1().ConfigMaps(s.namespaces[i%2]).Create(t.Context(), object, metav1.CreateOptions{})
		testbed.Check(t, err)
	}
	const all, one = "/api/v1/configmaps", "/api/v1/configmaps?fieldSelector=metadata.name=large-0"
	for _, test := range []struct {
		accept, path, want string
		items              int
	}{
		{protobuf + "," + json, one, protobuf, 1},
		{protobuf + "," + json, all, json, 5},
		{protobuf, all, protobuf, 5},
		{"application/cbor,application/yaml,*/*", one, json, 1},
	} {
		page := s.alice.page(t, test.accept, test.path)
		if got := page.answer.Header.Get("Content-Type"); got != test.want || len(page.items) != test.items || !page.answer.Uncompressed {
			t.Errorf("%+v: got %d items in %s, gzip %t", test, len(page.items), got, page.answer.Uncompressed)
		}
	}
	if plain := s.Get(t, s.token, one).Want(t, http.StatusOK, "large-0"); plain.Header.Get("Content-Encoding") != "" {
		t.Error("a client that did not ask for gzip got it")
	}
	yaml := s.Request(t, s.token, http.MethodGet, all, "")
	yaml.Header.Set("Accept", runtime.ContentTypeYAML)
	s.Do(t, yaml).Want(t, http.StatusNotAcceptable, "JSON or protobuf")

	t.Run("a slice that fails late breaks the answer", func(t *testing.T) {
		s.failSlice(s.namespaces[2], http.StatusInternalServerError)
		resp := s.Open(t, s.Request(t, s.token, http.MethodGet, one, ""))
		if body, err := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK || err == nil {
			t.Errorf("got %s, %d bytes and the error %v", resp.Status, len(body), err)
		}
		s.Kubectl(t, s.token).Run("get", "configmaps", "-A", "--field-selector=metadata.name=large-0", "-o", "name").Fails(t)
	})
}

// failSlice answers every read of a namespace with an error.
func (s *narrowedSite) failSlice(namespace string, code int) {
	s.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if strings.Contains(r.URL.Path, "/"+namespace+"/") {
			http.Error(w, "injected", code)
			return
		}
		apiserver.ServeHTTP(w, r)
	})
}

func TestAReadFailsWithItsSliceOrAForeignTokenButOutlivesARestart(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 3, nil)
	putInEach(t, "item", s.namespaces...)
	token := "?limit=1&continue=" + s.alice.page(t, runtime.ContentTypeJSON, allLimitRanges+"?limit=1").GetContinue()
	foreign := s.Get(t, bed.Provider.Token("bob", s.team), allLimitRanges+token).Want(t, http.StatusGone, "list again")
	s.wantGoneRecorded(t, foreign.Header)
	s.Get(t, s.token, "/api/v1/configmaps"+token).Want(t, http.StatusGone, "list again")
	s.Get(t, s.token, allLimitRanges+"?limit=many").Want(t, http.StatusBadRequest, "many")

	for _, namespace := range s.namespaces {
		for _, code := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
			s.failSlice(namespace, code)
			s.Get(t, s.token, allLimitRanges).Want(t, code, "injected")
			s.Get(t, s.token, allLimitRanges+"?watch").Want(t, code, "injected")
		}
	}
	s.failSlice(s.namespaces[1], http.StatusGone)
	tooOld := s.Get(t, s.token, allLimitRanges+token).Want(t, http.StatusGone, "too old")
	s.wantGoneRecorded(t, tooOld.Header)

	s.Relay.Intercept(nil)
	s.Kill()
	testbed.Check(t, s.Start())
	s.Get(t, s.token, allLimitRanges+token).Want(t, http.StatusOK, s.namespaces[1])
}

func TestSliceLimit(t *testing.T) {
	t.Parallel()
	const limit = 1000
	s := startNarrowedSite(t, 1, func(s *narrowedSite) string {
		var names []string
		for i := range limit {
			names = append(names, fmt.Sprint("n", i))
		}
		profile := s.team + "-names"
		return rulesProfile(profile, limitRangeRule("names: ["+strings.Join(names, ", ")+"]")) + testbed.Tenant(profile, profile, s.namespaces...)
	})
	want := slices.Concat(putInEach(t, "n0", s.namespaces...), putInEach(t, "n999", s.namespaces...))
	putInEach(t, "n1000", s.namespaces...)
	s.member(t, s.team+"-names").wantListed(t, allLimitRanges, want...)
	s.Get(t, bed.Provider.Token("bob", s.team+"-names", s.neighbour), allLimitRanges).Want(t, http.StatusForbidden, "more than 1000 slices", "one namespace at a time")
}
