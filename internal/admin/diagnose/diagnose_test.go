package diagnose

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// fakeCluster is healthy and has the configuration applied, but for the faults
// that its fields name.
type fakeCluster struct {
	skew          time.Duration
	unauthorized  bool
	notApplied    bool
	administrator bool
	// refuses is the start of "USER VERB RESOURCE"; Gatehouse's own user is "".
	refuses string
	// watcherRules are those of the ClusterRole watcher.
	watcherRules []rbacv1.PolicyRule

	roles []rbacv1.ClusterRole
}

func rules(group, resource, verb string, names ...string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{verb}, ResourceNames: names}}
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Date", time.Now().Add(c.skew).UTC().Format(http.TimeFormat))
	if c.unauthorized {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	switch path.Base(r.URL.Path) {
	case "clusterroles":
		list := rbacv1.ClusterRoleList{TypeMeta: metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRoleList"}, Items: c.roles}
		_ = json.NewEncoder(w).Encode(list)
	case "selfsubjectaccessreviews":
		var review authorizationv1.SelfSubjectAccessReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		asked := review.Spec.ResourceAttributes
		question := r.Header.Get("Impersonate-User") + " " + asked.Verb + " " + asked.Resource
		review.Status.Allowed = c.refuses == "" || !strings.HasPrefix(question, c.refuses)
		if question == " list secrets" {
			review.Status.Allowed = c.administrator
		}
		_ = json.NewEncoder(w).Encode(review)
	default:
		fmt.Fprint(w, "{}")
	}
}

// load returns a configuration for the cluster, with one tenant of so many namespaces.
func (c *fakeCluster) load(t *testing.T, upstreamKeys, otherKeys string, namespaces int) *config.Config {
	t.Helper()
	server, dir := &servertest.APIServer{Server: httptest.NewTLSServer(c)}, t.TempDir()
	t.Cleanup(server.Close)
	var names []string
	for i := range namespaces {
		names = append(names, fmt.Sprint("a-", i))
	}
	certtest.Write(t, filepath.Join(dir, "kubeconfig"), []byte(server.Kubeconfig("token")))
	certtest.Write(t, filepath.Join(dir, "gatehouse.yaml"), fmt.Appendf(nil, `apiVersion: gatehouse.dev/v1
kind: Gateway
spec: {upstream: {kubeconfig: kubeconfig, %s}, %s}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: a}
spec: {namespaces: [%s], members: [{source: gatehouse, group: a, profile: view}]}
`, upstreamKeys, otherKeys, strings.Join(names, ", ")))
	cfg, err := config.Load(filepath.Join(dir, "gatehouse.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	c.roles = []rbacv1.ClusterRole{
		{ObjectMeta: metav1.ObjectMeta{Name: "view"}, Rules: rules("", "pods", "watch")},
		{ObjectMeta: metav1.ObjectMeta{Name: "watcher"}, Rules: c.watcherRules},
	}
	for _, object := range cfg.Policy.Manifests(manifest.Options(cfg.Gateway.Spec)) {
		if role, ok := object.(*rbacv1.ClusterRole); ok && !c.notApplied {
			c.roles = append(c.roles, *role)
		}
	}
	return cfg
}

// wantFindings compares all that is not OK, as "LEVEL TOPIC: TEXT", with the start of each.
func wantFindings(t *testing.T, run func(report func(Finding)), want ...string) {
	t.Helper()
	var got []string
	run(func(f Finding) {
		if hasRemedy := f.Remedy != ""; hasRemedy == (f.Level == OK) {
			t.Errorf("only what is not OK has a remedy: %+v", f)
		}
		if f.Level != OK {
			got = append(got, fmt.Sprintf("%s %s: %s", f.Level, f.Topic, f.Text))
		}
	})
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestLiveReportsEachFaultAndNothingElse(t *testing.T) {
	const shared, secrets = "sharedWatches: {clusterRole: watcher}", "warn watches: the ClusterRole watcher of upstream.sharedWatches reaches Secrets"
	const idle = "warn watches: the ClusterRole watcher gives watch on all objects of no resource"
	pods := rules("", "pods", "watch")
	for name, test := range map[string]struct {
		cluster      fakeCluster
		upstreamKeys string
		want         []string
	}{
		"healthy":       {},
		"clock ahead":   {fakeCluster{skew: time.Hour}, "", []string{"FAIL clock"}},
		"clock behind":  {fakeCluster{skew: -time.Hour}, "", []string{"FAIL clock"}},
		"credential":    {fakeCluster{unauthorized: true}, "", []string{"FAIL credential"}},
		"administrator": {fakeCluster{administrator: true}, "", []string{"warn credential"}},
		"not applied":   {fakeCluster{notApplied: true}, "", []string{"FAIL rbac: the installed RBAC does not match the configuration: the instance gatehouse is not installed"}},
		"binding gone":  {fakeCluster{refuses: "gatehouse:tenant:a "}, "", []string{"FAIL rbac: the installed RBAC does not match the configuration: gatehouse:tenant:a:view is not bound"}},

		"shared":           {fakeCluster{watcherRules: pods}, shared, nil},
		"no role":          {fakeCluster{}, shared, []string{"FAIL watches: the ClusterRole watcher, which upstream.sharedWatches names, is missing"}},
		"no impersonation": {fakeCluster{watcherRules: pods, refuses: " impersonate users"}, shared, []string{"FAIL watches: Gatehouse's credential may not impersonate"}},
		"watcher unbound":  {fakeCluster{watcherRules: pods, refuses: authz.WatcherUser + " watch pods"}, shared, []string{"FAIL watches: gatehouse:watcher is not bound"}},
		"Secrets":          {fakeCluster{watcherRules: rules("", "secrets", "watch")}, shared, []string{secrets}},
		"wildcards":        {fakeCluster{watcherRules: rules("*", "*", "*")}, shared, []string{secrets}},
		"one Secret":       {fakeCluster{watcherRules: rules("", "secrets", "watch", "one")}, shared, []string{secrets, idle}},
		"listed Secrets":   {fakeCluster{watcherRules: rules("", "secrets", "list")}, shared, []string{secrets, idle}},
		"another group":    {fakeCluster{watcherRules: rules("example.com", "*", "*")}, shared, nil},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := test.cluster.load(t, test.upstreamKeys, "", 1)
			wantFindings(t, func(report func(Finding)) { Live(t.Context(), cfg, report) }, test.want...)
		})
	}
}

func TestSharedWatchesAreRecommendedForReplicasAndLargeTenants(t *testing.T) {
	for _, test := range []struct {
		upstreamKeys         string
		replicas, namespaces int
		want                 []string
	}{
		{"", 0, 20, nil},
		{"", 1, 21, []string{"note watches: the tenant a has 21 namespaces"}},
		{"", 2, 2, []string{"note watches: 2 replicas share the state"}},
		{"sharedWatches: {clusterRole: view}", 2, 21, nil},
	} {
		cfg := new(fakeCluster).load(t, test.upstreamKeys, "", test.namespaces)
		spec := cfg.Gateway.Spec
		for i := range test.replicas {
			if err := authtest.Must(state.Open(spec)).Put(t.Context(), fmt.Sprint("replicas/", i), []byte("{}")); err != nil {
				t.Fatal(err)
			}
		}
		wantFindings(t, func(report func(Finding)) {
			doctor{cfg: cfg, spec: spec, report: report}.recommendSharedWatches(t.Context())
		}, test.want...)
		if _, err := os.Stat(spec.State.Dir); test.replicas == 0 && err == nil {
			t.Error("the check made a state directory")
		}
	}
}

func TestExpiryWarnsOnlyAfterARenewalWasDue(t *testing.T) {
	const day = 24 * time.Hour
	for _, test := range []struct {
		age, left time.Duration
		want      []string
	}{
		{day, -time.Hour, []string{"FAIL expiry: it expired"}},
		{-time.Hour, day, []string{"FAIL expiry: it is not valid until"}},
		{7 * day, 3 * day, nil},
		{9 * day, day, []string{"warn expiry: it expires soon"}},
		{330 * day, 35 * day, nil},
		{340 * day, 25 * day, []string{"warn expiry: it expires soon"}},
	} {
		start, end := time.Now().Add(-test.age), time.Now().Add(test.left)
		wantFindings(t, func(report func(Finding)) { doctor{report: report}.expiry("it", start, end, "renew it") }, test.want...)
	}
}

func TestFilesReportsEveryProblemAtOnce(t *testing.T) {
	spec := new(fakeCluster).load(t, "", "", 1).Gateway.Spec
	if err := Files(spec); err != nil {
		t.Fatal(err)
	}
	spec = new(fakeCluster).load(t, "", "tls: {certFile: absent.crt, keyFile: absent.key}, sources: [{name: static, tokenFile: {path: absent.csv}}]", 1).Gateway.Spec
	spec.Upstream.Kubeconfig += ".absent"
	authtest.Contains(t, fmt.Sprint(Files(spec)), "kubeconfig.absent", "absent.crt", "absent.csv")
}
