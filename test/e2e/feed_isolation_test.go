package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The neighbour's name is in its namespace, and so in each of its objects. No
// answer to another tenant may hold it.
func TestSharedWatchesShowNoByteOfAnotherTenant(t *testing.T) {
	t.Parallel()
	s := sharedSource.startSite(t, 2, func(s *narrowedSite) string {
		red, named := s.team+"-red", s.team+"-named"
		return rulesProfile(red, limitRangeRule("labels: {colour: red}")) + testbed.Tenant(red, red, s.namespaces...) +
			rulesProfile(named, limitRangeRule("names: [green]")) + testbed.Tenant(named, named, s.namespaces...) +
			testbed.Tenant(s.team+"-one", "view", s.namespaces[1]) + testbed.Tenant(s.team+"-edit", "edit", s.namespaces...) +
			tenantDocument(s.team+"-staff", `{namespaces: [%s, %s], passthrough: {usernamePrefix: "%s:"}, members: [{source: corp, group: %[3]s-staff}]}`,
				s.namespaces[0], s.namespaces[1], s.team)
	})
	t.Run("in any form", s.checkFormsAgainstDirect)
	t.Run("under any selector", s.checkSelectorsOnEvents)
	t.Run("in an error", s.checkUpstreamErrors)
	t.Run("Secrets take the other source", s.checkSecretsAreNotShared)
	t.Run("passthrough members take the other source", s.checkPassthroughIsNotShared)
	t.Run("when a namespace changes owners", s.checkChangeOfOwner)

	for _, r := range s.Relay.Impersonated() {
		isWatch := r.Method == http.MethodGet && r.URL.Query().Has("watch")
		// After a refusal Gatehouse asks for the watcher's rules, to look for drift.
		isOwnReview := strings.HasSuffix(r.URL.Path, "/selfsubjectrulesreviews")
		if r.Header.Get("Impersonate-User") == watcherUser && !isWatch && !isOwnReview {
			t.Errorf("%s %s went upstream as the watcher", r.Method, r.URL)
		}
	}
}

func (s *narrowedSite) checkSelectorsOnEvents(t *testing.T) {
	// In want, a is the first namespace and b the second.
	expand := strings.NewReplacer("a/", s.namespaces[0]+"/", "b/", s.namespaces[1]+"/")
	const everything = "ADDED a/red,ADDED a/green,MODIFIED a/red,ADDED b/red,ADDED b/green,MODIFIED b/red"
	const whileRed = "ADDED a/red,DELETED a/red,ADDED b/red,DELETED b/red"
	inFirst := "/api/v1/namespaces/" + s.namespaces[0] + "/limitranges"
	tests := []struct{ tenant, path, query, want string }{
		{"", allLimitRanges, "", everything},
		{"", allLimitRanges, "labelSelector=colour=red", whileRed},
		{"", allLimitRanges, "fieldSelector=metadata.name=green", "ADDED a/green,ADDED b/green"},
		{"", allLimitRanges, "fieldSelector=metadata.namespace!=" + s.namespaces[0], "ADDED b/red,ADDED b/green,MODIFIED b/red"},
		{"", allLimitRanges, "fieldSelector=metadata.namespace=" + s.namespaces[1], "ADDED b/red,ADDED b/green,MODIFIED b/red"},
		{"", allLimitRanges, "fieldSelector=metadata.namespace=" + s.neighbour, ""},
		{"", allLimitRanges, "fieldSelector=metadata.namespace=", ""},
		{"-one", allLimitRanges, "", "ADDED b/red,ADDED b/green,MODIFIED b/red"},
		{"-red", allLimitRanges, "", whileRed},
		{"-red", allLimitRanges, "labelSelector=&labelSelector=colour=green", whileRed},
		{"-red", allLimitRanges, "labelSelector=colour+in+(red,green)", whileRed},
		{"-red", allLimitRanges, "labelSelector=colour=green", ""},
		{"-red", inFirst, "", "ADDED a/red,DELETED a/red"},
		{"-named", allLimitRanges, "", "ADDED a/green,ADDED b/green"},
		{"-named", allLimitRanges, "fieldSelector=metadata.name=red", ""},
		{"-named", inFirst, "", "ADDED a/green"},
	}
	version := s.quietVersion(t, s.alice)
	openAll := func() (watches []*rawWatch) {
		for _, test := range tests {
			path := test.path + "?watch&resourceVersion=" + version + "&" + test.query
			if test.want == "" {
				path += "&timeoutSeconds=2"
			}
			w := s.member(t, s.team+test.tenant).watch(t, runtime.ContentTypeJSON, path)
			w.name += " as " + s.team + test.tenant
			watches = append(watches, w)
		}
		return watches
	}

	live := openAll()
	// The neighbour goes first, so its events would come before the wanted ones.
	for _, namespace := range append([]string{s.neighbour}, s.namespaces...) {
		for _, write := range [][2]string{{"red", "red"}, {"green", "green"}, {"red", "blue"}} {
			putLimitRange(t, metav1.ObjectMeta{Namespace: namespace, Name: write[0], Labels: map[string]string{"colour": write[1]}})
		}
	}
	for i, w := range append(live, openAll()...) {
		if want := tests[i%len(tests)].want; want == "" {
			w.want(t, "closed")
		} else {
			w.want(t, strings.Split(expand.Replace(want), ",")...)
		}
		w.wantNothingOf(t, s.neighbour)
	}
}

func (s *narrowedSite) checkUpstreamErrors(t *testing.T) {
	version := s.quietVersion(t, s.alice)
	status := func(code int) string {
		return fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"message":"cannot convert %[2]s","details":{"name":%[2]q}}`, code, s.neighbour)
	}
	added := func(metadata string) string {
		return fmt.Sprintf(`{"type":"ADDED","object":{"kind":"LimitRange","apiVersion":"v1","metadata":{"resourceVersion":"%s0",%s}}}`+"\n", version, metadata)
	}
	// Nothing may follow a fault, because an event may have been lost with it.
	afterwards := added(fmt.Sprintf(`"namespace":%q,"name":"after-the-fault"`, s.namespaces[0]))
	type answer struct {
		code int
		body string
	}
	answers := map[string]answer{
		"refused":        {http.StatusForbidden, status(http.StatusForbidden)},
		"failed":         {http.StatusInternalServerError, status(http.StatusInternalServerError)},
		"invalid":        {http.StatusBadRequest, status(http.StatusBadRequest)},
		"limited":        {http.StatusTooManyRequests, s.neighbour},
		"error-event":    {http.StatusOK, `{"type":"ERROR","object":` + status(http.StatusInternalServerError) + "}\n" + afterwards},
		"expired-event":  {http.StatusOK, `{"type":"ERROR","object":` + status(http.StatusGone) + "}\n" + afterwards},
		"no-namespace":   {http.StatusOK, added(fmt.Sprintf(`"name":%q`, s.neighbour)) + afterwards},
		"odd-namespace":  {http.StatusOK, added(fmt.Sprintf(`"namespace":[%q],"name":"x"`, s.neighbour)) + afterwards},
		"broken-event":   {http.StatusOK, `{"type":"ADDED","object":` + s.neighbour + "\n" + afterwards},
		"unknown-change": {http.StatusOK, strings.Replace(added(fmt.Sprintf(`"namespace":%q,"name":"x"`, s.neighbour)), "ADDED", "MOVED", 1)},
	}
	var injected sync.Map
	s.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		label := strings.TrimPrefix(r.URL.Query().Get("labelSelector"), "test=")
		answer, ok := answers[label]
		if !ok || r.Header.Get("Impersonate-User") != watcherUser {
			apiserver.ServeHTTP(w, r)
			return
		}
		injected.Store(label, true)
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		if answer.code != http.StatusOK {
			w.Header().Set("Warning", `299 - "about `+s.neighbour+`"`)
		}
		w.WriteHeader(answer.code)
		_, _ = io.WriteString(w, answer.body)
	})
	defer s.Relay.Intercept(nil)

	responses := map[string]*http.Response{}
	for label := range answers {
		responses[label] = s.Open(t, s.Request(t, s.token, http.MethodGet, watchFrom(version)+"&timeoutSeconds=2"+selecting(label), ""))
	}
	for label, response := range responses {
		body, _ := io.ReadAll(response.Body) // the answer may be broken off
		got := fmt.Sprint(response.Header, string(body))
		if strings.Contains(got, s.neighbour) || strings.Contains(got, "after-the-fault") {
			t.Errorf("%s: got %s: %s", label, response.Status, got)
		}
		if _, ok := injected.Load(label); !ok {
			t.Errorf("%s: the watcher made no request", label)
		}
	}
	// The caller's own mistakes are still explained.
	s.Get(t, s.token, allLimitRanges+"?watch&fieldSelector=spec.x=y").Want(t, http.StatusBadRequest, "spec.x")
	s.Get(t, s.token, watchFrom(version)+"&fieldSelector=spec.x=y").Want(t, http.StatusBadRequest)
}

// wantNotShared requires that a watch's events were fetched only as users with this prefix.
func (s *narrowedSite) wantNotShared(t *testing.T, w *rawWatch, label, prefix string) {
	t.Helper()
	w.Close()
	s.wantSource(t, w.header, namespacesSource)
	for _, r := range s.upstreamFor(label) {
		if got := r.Header.Get("Impersonate-User"); !strings.HasPrefix(got, prefix) {
			t.Errorf("%s went upstream as %s", r.URL, got)
		}
	}
}

func (s *narrowedSite) checkSecretsAreNotShared(t *testing.T) {
	const label = "secrets"
	w := s.member(t, s.team+"-edit").watch(t, runtime.ContentTypeJSON, "/api/v1/secrets"+streamingList+selecting(label))
	w.want(t, "END")
	for _, namespace := range append([]string{s.neighbour}, s.namespaces...) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "secret", Labels: map[string]string{"test": label}}}
		_, err := bed.Cluster.Client.CoreV1().Secrets(namespace).Create(t.Context(), secret, metav1.CreateOptions{})
		testbed.Check(t, err)
	}
	w.want(t, "ADDED "+s.namespaces[0]+"/secret", "ADDED "+s.namespaces[1]+"/secret")
	s.wantNotShared(t, w, label, "gatehouse:tenant:"+s.team+"-edit")
}

func (s *narrowedSite) checkPassthroughIsNotShared(t *testing.T) {
	const label = "passthrough"
	bind := func(user string, namespaces ...string) {
		for _, namespace := range namespaces {
			_, err := bed.Cluster.Client.RbacV1().RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
				ObjectMeta: metav1.ObjectMeta{Name: user},
				RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
				Subjects:   []rbacv1.Subject{{Kind: "User", Name: s.team + ":" + user}},
			}, metav1.CreateOptions{})
			testbed.Check(t, err)
		}
	}
	bind("bound", s.namespaces...)
	bind("half-bound", s.namespaces[0])
	testbed.Check(t, bed.Cluster.SyncRBAC())

	path := watchFrom(s.quietVersion(t, s.alice)) + selecting(label)
	w := newRawReader(t, s.Config(bed.Provider.Token("bound", s.team+"-staff"))).watch(t, runtime.ContentTypeJSON, path)
	w.want(t, addedEvents(putLabelled(t, label, "passed", s.namespaces...))...)
	s.Get(t, bed.Provider.Token("bound", s.team+"-staff"), allLimitRanges+"?"+selecting(label)).Want(t, http.StatusOK, "passed")
	// While another member has this very query open, RBAC still decides for each.
	for _, user := range []string{"half-bound", "unbound"} {
		for _, path := range []string{path, allLimitRanges, allLimitRanges + streamingList} {
			s.Get(t, bed.Provider.Token(user, s.team+"-staff"), path).Want(t, http.StatusForbidden)
		}
	}
	s.wantNotShared(t, w, label, s.team+":")
}

func (s *narrowedSite) checkChangeOfOwner(t *testing.T) {
	const label = "owners"
	kept, given := s.namespaces[0], s.namespaces[1]
	neighbour := s.member(t, s.neighbour)
	path := watchFrom(s.quietVersion(t, s.alice)) + selecting(label)
	former, future := s.alice.watch(t, runtime.ContentTypeJSON, path), neighbour.watch(t, runtime.ContentTypeJSON, path)
	// A third tenant keeps the feed open, with the old owner's events in it.
	third := s.member(t, s.team+"-one").watch(t, runtime.ContentTypeJSON, path)
	key := putLabelled(t, label, "of-the-old-owner", given)[0]
	testbed.Check(t, bed.Cluster.Client.CoreV1().LimitRanges(given).Delete(t.Context(), "of-the-old-owner", metav1.DeleteOptions{}))
	former.want(t, "ADDED "+key, "DELETED "+key)
	third.want(t, "ADDED "+key, "DELETED "+key)

	testbed.Check(t, s.Reload(testbed.Tenant(s.team, "view", kept)+testbed.Tenant(s.neighbour, "view", s.neighbour, given)+testbed.Tenant(s.team+"-one", "view", given)))
	now := putLabelled(t, label, "of-the-new-owner", given)
	third.want(t, addedEvents(now)...)
	for _, w := range []*rawWatch{former, s.alice.watch(t, runtime.ContentTypeJSON, path)} {
		s.wantGone(t, w)
		w.wantNothingOf(t, "of-the-new-owner")
	}
	for _, w := range []*rawWatch{future, neighbour.watch(t, runtime.ContentTypeJSON, path)} {
		s.wantGone(t, w)
		w.wantNothingOf(t, "of-the-old-owner")
	}

	former = s.alice.watch(t, runtime.ContentTypeJSON, allLimitRanges+streamingList+selecting(label))
	former.want(t, "END")
	future = neighbour.watch(t, runtime.ContentTypeJSON, allLimitRanges+streamingList+selecting(label))
	future.want(t, addedEvents(now)...)
	future.want(t, "END")
	future.want(t, addedEvents(putLabelled(t, label, "later", given))...)
	former.want(t, addedEvents(putLabelled(t, label, "later", kept))...)
	former.wantNothingOf(t, given)
}
