package authz

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

var payments = doc("Tenant", "pay", `{
  namespaces: [prod], namespaceSelector: {matchLabels: {team: pay}},
  selfService: {prefix: pr-, max: 2, profiles: [edit], labels: [mesh]},
  baseline: {labels: {pod-security.kubernetes.io/enforce: baseline}, quota: {pods: 5},
    objects: [{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}}]},
  members: [
    {source: corp, user: dev, profile: view}, {source: corp, user: dev, profile: edit, namespaces: ["pr-*"]},
    {source: corp, user: bot, profile: edit, namespaces: ["pr-bot-*"]}, {source: corp, user: reader, profile: view},
    {source: corp, user: owner, profile: cluster-admin}]}`)

// namespacesOf reads "NAME LABELS ANNOTATIONS", where the last two are optional lists of KEY=VALUE.
func namespacesOf(t *testing.T, lines ...string) map[string]*metav1.ObjectMeta {
	t.Helper()
	namespaces := map[string]*metav1.ObjectMeta{}
	for _, line := range lines {
		words := append(strings.Fields(line), "", "")
		namespaces[words[0]] = &metav1.ObjectMeta{Name: words[0], Labels: pairsOf(t, words[1]), Annotations: pairsOf(t, words[2])}
	}
	return namespaces
}

func pairsOf(t *testing.T, text string) map[string]string {
	t.Helper()
	pairs, err := labels.ConvertSelectorToLabelsMap(text)
	if err != nil {
		t.Fatal(err)
	}
	return pairs
}

const madeByPay = " " + nsmark.TenantLabel + "=pay " + nsmark.OwnerAnnotation + "=file"

func paymentsCluster(t *testing.T) map[string]*metav1.ObjectMeta {
	return namespacesOf(t, "prod", "staging team=pay", "kube-system team=pay", "default team=pay", "gatehouse-state team=pay", "other team=shop",
		"pr-1"+madeByPay, "pr-bot-1"+madeByPay, "pr-2"+madeByPay+","+nsmark.PendingAnnotation+"=true", "pr-foreign", "renamed"+madeByPay,
		"pr-labelled "+nsmark.TenantLabel+"=pay", "pr-earlier "+nsmark.TenantLabel+"=pay "+nsmark.OwnerAnnotation+"=uid-of-another")
}

func wantDecisions(t *testing.T, p *Policy, cases ...[3]string) {
	t.Helper()
	for _, c := range cases {
		d := p.Decide(corpUser(c[0]), requestOf(c[1]), noon)
		got := "denied: " + d.Reason
		if d.Verdict == Allow {
			got = "allowed"
		}
		if !strings.Contains(got, c[2]) || (c[2] == "allowed") != (d.Verdict == Allow) {
			t.Errorf("%s: %s:\n got %s\nwant %s", c[0], c[1], got, c[2])
		}
	}
}

func TestTenantHasWhatItSelectsOrHasMade(t *testing.T) {
	written := policyOf(t, payments)
	p := written.WithNamespaces(paymentsCluster(t))
	h, _ := p.Holding("pay")
	if want := []string{"pr-1", "pr-bot-1", "prod", "staging"}; !slices.Equal(h.Namespaces, want) {
		t.Errorf("the tenant has %v, want %v", h.Namespaces, want)
	}
	if p.WithNamespaces(paymentsCluster(t)) != p {
		t.Error("the same namespaces made another policy")
	}
	if !p.ChangesSince(written).Affect(corpUser("dev")) {
		t.Error("new namespaces are no change for a member")
	}
	wantDecisions(t, p,
		[3]string{"dev", "get pods staging x", "allowed"},
		[3]string{"dev", "create pods pr-1", "allowed"},
		[3]string{"dev", "create pods prod", "no rule for create"},
		[3]string{"bot", "create pods pr-bot-1", "allowed"},
		[3]string{"bot", "get pods pr-1 x", "member's own namespaces"},
		[3]string{"dev", "create namespaces -", "allowed"},
		[3]string{"reader", "create namespaces -", "cannot make namespaces"},
		[3]string{"dev", "delete namespaces - pr-1", "allowed"},
		[3]string{"bot", "delete namespaces - pr-1", "denied"},
		[3]string{"reader", "delete namespaces - pr-1", "denied"},
		[3]string{"owner", "delete namespaces - pr-1", "escapes"},
		[3]string{"dev", "delete namespaces - prod", "denied"},
		[3]string{"dev", "delete namespaces - pr-foreign", "denied"},
		[3]string{"dev", "deletecollection namespaces -", "denied"},
		[3]string{"dev", "patch namespaces - pr-1", "denied"},
		[3]string{"dev", "update namespaces/finalize - pr-1", "denied"},
	)
	gone := p.WithNamespaces(nil)
	wantDecisions(t, gone, [3]string{"dev", "get pods staging x", "none of its tenants"}, [3]string{"bot", "list pods *", "no namespace yet"})
	if d := gone.Decide(corpUser("bot"), requestOf("watch namespaces -"), noon); len(d.Slices) != 1 || !strings.Contains(d.Slices[0].Labels, noNamespace) {
		t.Errorf("a member without namespaces must watch none, got %+v", d)
	}
}

func TestNoConfinedTenantChangesABaseline(t *testing.T) {
	neighbour := doc("Tenant", "n", `{namespaces: [prod], skipGuards: [escapes], members: [{source: corp, user: neighbour, profile: cluster-admin}]}`)
	root := doc("Tenant", "root", `{namespaces: ["*"], members: [{source: corp, user: root, profile: cluster-admin}]}`)
	p := policyOf(t, payments+neighbour+root).WithNamespaces(paymentsCluster(t))
	for _, user := range []string{"owner", "neighbour"} {
		wantDecisions(t, p,
			[3]string{user, "delete resourcequotas prod gatehouse-pay", "baseline"},
			[3]string{user, "patch resourcequotas/status prod gatehouse-pay", "baseline"},
			[3]string{user, "update networkpolicies.networking.k8s.io prod closed", "baseline"},
			[3]string{user, "deletecollection networkpolicies.networking.k8s.io prod", "delete the others by name"},
			[3]string{user, "patch namespaces - prod", "baseline"},
			[3]string{user, "get resourcequotas prod gatehouse-pay", "allowed"},
			[3]string{user, "delete networkpolicies.networking.k8s.io prod own", "allowed"},
			[3]string{user, "delete ingresses.networking.k8s.io prod closed", "allowed"},
		)
	}
	wantDecisions(t, p, [3]string{"root", "delete resourcequotas prod gatehouse-pay", "allowed"})
}

func TestSuspendedTenantOnlyReads(t *testing.T) {
	for _, namespaces := range []string{`[a], selfService: {prefix: pr-, max: 1, profiles: [cluster-admin]}`, `["*"]`} {
		p := policyOf(t, doc("Tenant", "a", `{suspended: true, namespaces: `+namespaces+`, members: [{source: corp, user: u, profile: cluster-admin}]}`))
		wantDecisions(t, p,
			[3]string{"u", "watch pods a", "allowed"}, [3]string{"u", "get pods/log a x", "allowed"},
			[3]string{"u", "create selfsubjectaccessreviews.authorization.k8s.io -", "allowed"},
			[3]string{"u", "delete pods a x", "suspended"}, [3]string{"u", "get pods/exec a x", "suspended"},
			[3]string{"u", "get services/proxy a x", "suspended"}, [3]string{"u", "create namespaces -", "suspended"},
		)
	}
}

func TestConfinedTenantsNeverReachThePolicy(t *testing.T) {
	docs := documentsOf(t, doc("Profile", "wide", `{rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"], clusterScoped: true}]}`)+
		doc("Tenant", "a", `{skipGuards: [escapes], members: [{source: corp, user: u, profile: wide}]}`))
	docs.FromCluster = true
	p, err := Compile(docs)
	if err != nil {
		t.Fatal(err)
	}
	const definitions = "customresourcedefinitions.apiextensions.k8s.io - "
	wantDecisions(t, p.WithRoles(nil),
		[3]string{"u", "create tenants.gatehouse.dev -", "is an administrator"}, [3]string{"u", "list guards.gatehouse.dev -", "is an administrator"},
		[3]string{"u", "delete " + definitions + "guards.gatehouse.dev", "is an administrator"},
		[3]string{"u", "deletecollection " + definitions, "is an administrator"},
		[3]string{"u", "delete " + definitions + "widgets.example.com", "allowed"},
	)
}

func TestNewNamespaceHasOnlyWhatIsAllowed(t *testing.T) {
	short := doc("Guard", "short", `{rules: [{apiGroups: [""], resources: [namespaces], checks: [{expression: "size(object.metadata.name) < 9", message: too long}]}]}`)
	p := policyOf(t, payments+short).WithNamespaces(paymentsCluster(t))
	for _, c := range [][3]string{
		{"dev", "pr-9 name=pr-9,mesh=on,app.kubernetes.io/managed-by=Helm,pod-security.kubernetes.io/enforce=baseline meta.helm.sh/release-name=x", ""},
		{"dev", "pr-9 name=prod", `label "name"`},
		{"dev", "pr-9 team=shop", `label "team"`},
		{"dev", "pr-9 pod-security.kubernetes.io/enforce=privileged", "cannot set the label"},
		{"dev", "pr-9 pod-security.kubernetes.io/enforce-version=v1.0", "cannot set the label"},
		{"dev", "pr-9 " + nsmark.TenantLabel + "=shop", "cannot set the label"},
		{"dev", "pr-9 name=pr-9 " + nsmark.OwnerAnnotation + "=x", "cannot set the annotation"},
		{"dev", "pr-123456789", "too long"},
		{"dev", "shop-1", "not for self-service"},
		{"bot", "pr-9", "not for self-service"},
		{"reader", "pr-9", "not for self-service"},
	} {
		for _, meta := range namespacesOf(t, c[1]) {
			creation, err := p.NewNamespace(t.Context(), corpUser(c[0]), &corev1.Namespace{ObjectMeta: *meta}, noon)
			if c[2] != "" {
				if err == nil || !strings.Contains(err.Error(), c[2]) {
					t.Errorf("%s: %s: got %v, want %q", c[0], c[1], err, c[2])
				}
				continue
			}
			if err != nil {
				t.Fatal(err)
			}
			made := &creation.Namespace.ObjectMeta
			if p.Owner(made) != "pay" || !nsmark.Pending(made) || made.Labels["pod-security.kubernetes.io/enforce"] != "baseline" {
				t.Errorf("the new namespace lacks its marks: %+v", made)
			}
			if groups := creation.Grant.Upstream(nil).Groups; len(groups) != 2 {
				t.Errorf("the member's own grant got the groups %v", groups)
			}
		}
	}
}

func TestBadNamespaceKeysAreRefused(t *testing.T) {
	service := func(prefix string) string { return `selfService: {prefix: ` + prefix + `, max: 1, profiles: [edit]}` }
	for _, c := range [][3]string{
		{`namespaceSelector: {}`, "", "asks for no label"},
		{`namespaceSelector: {matchExpressions: [{key: a, operator: DoesNotExist}]}`, "", "asks for no label"},
		{`namespaceSelector: {matchExpressions: [{key: a, operator: Like}]}`, "", "Like"},
		{service("kube"), "", "Kubernetes' own"},
		{service("kube-x-"), "", "Kubernetes' own"},
		{service("def"), "", `reserved namespace "default"`},
		{service("gatehouse-"), "", `reserved namespace "gatehouse-state"`},
		{service(`"Pr_"`), "", "cannot start"},
		{`selfService: {prefix: a-, profiles: [edit]}`, "", "needs max"},
		{`selfService: {prefix: a-, max: 1}`, "", "needs profiles"},
		{`selfService: {prefix: a-, max: 1, profiles: [edit], labels: [pod-security.kubernetes.io/enforce]}`, "", "not the members' to choose"},
		{service("a-"), service("a-b-"), "lies within a-*"},
		{service("a-b-"), service("a-"), "covers a-b-*"},
		{service("a-"), service("a-"), "lies within a-*"},
		{service("a-"), `namespaces: [a-1]`, "lies within a-*"},
		{`namespaces: [a-1]`, service("a-"), "covers a-1"},
		{`params: {cluster: m}, members: [{source: corp, user: u, profile: karmada-agent}]`, service("karmada-es-"), "covers karmada-es-m"},
		{`namespaces: ["*"], baseline: {quota: {pods: 1}}`, "", "has no namespaceSelector"},
		{`namespaces: ["*"], members: [{source: corp, user: u, profile: edit, namespaces: [a]}]`, "", "a tenant of its own"},
		{`namespaces: [a], members: [{source: corp, user: u, profile: edit, namespaces: [b]}]`, "", "matches no namespace"},
		{`namespaces: [a], members: [{source: corp, user: u, profile: edit, namespaces: ["*a"]}]`, "", "followed by *"},
		{`baseline: {labels: {pod-security.kubernetes.io/enforce: basline}}`, "", "one of the levels"},
		{`baseline: {labels: {pod-security.kubernetes.io/enforced: baseline}}`, "", "none of Pod Security's"},
		{`baseline: {quota: {pods: many}}`, "", "write a quantity"},
		{`baseline: {objects: [{kind: LimitRange}]}`, "", "needs an apiVersion"},
		{`baseline: {objects: [{apiVersion: v1, kind: LimitRange, metadata: {name: a, namespace: b}}]}`, "", "names a namespace"},
	} {
		_, err := compileText(t, doc("Tenant", "a", "{"+c[0]+"}")+doc("Tenant", "b", "{"+c[1]+"}"))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s beside %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

func TestLiveManifestsBindWhatTheFilesCannotKnow(t *testing.T) {
	written := policyOf(t, payments+doc("Tenant", "still", `{namespaces: [s], members: [{source: corp, user: s, profile: edit}]}`))
	var bindings []string
	for _, o := range written.WithNamespaces(paymentsCluster(t)).LiveManifests(ManifestOptions{}) {
		if !strings.HasPrefix(o.GetName(), "gatehouse.live") || o.GetLabels()[InstanceLabel] != "gatehouse.live" {
			t.Errorf("%s could be taken for one of the files' objects", o.GetName())
		}
		if binding, ok := o.(*rbacv1.RoleBinding); ok && binding.RoleRef.Name != "view" && binding.RoleRef.Name != "cluster-admin" {
			bindings = append(bindings, binding.Namespace+" "+binding.RoleRef.Name+" "+binding.Subjects[0].Name)
		}
	}
	want := []string{
		"pr-1 edit gatehouse:tenant:pay:edit", "pr-bot-1 edit gatehouse:tenant:pay:edit",
		"pr-1 gatehouse.live:delete-namespace gatehouse:tenant:pay:edit", "pr-bot-1 gatehouse.live:delete-namespace gatehouse:tenant:pay:edit",
	}
	if !slices.Equal(bindings, want) {
		t.Errorf("got the bindings\n%s", strings.Join(bindings, "\n"))
	}
}

func TestNoConfinedTenantChangesANamespacesMarks(t *testing.T) {
	const rest = `skipGuards: [escapes], members: [{source: corp, user: u, profile: cluster-admin}]}`
	p := policyOf(t, doc("Tenant", "pay", `{namespaces: [plain], selfService: {prefix: pr-, max: 1, profiles: [cluster-admin]}, `+rest)+
		doc("Tenant", "quota", `{namespaces: [limited], baseline: {quota: {pods: 1}}, `+rest)+
		doc("Tenant", "guest", `{namespaceSelector: {matchLabels: {`+nsmark.TenantLabel+`: pay}}, `+rest))
	wantDecisions(t, p.WithNamespaces(namespacesOf(t, "pr-1"+madeByPay)),
		[3]string{"u", "patch namespaces - limited", "baseline"},
		[3]string{"u", "patch namespaces - pr-1", "self-service"},
		[3]string{"u", "update namespaces/status - pr-1", "self-service"},
		[3]string{"u", "update namespaces/finalize - pr-1", "self-service"},
		[3]string{"u", "delete namespaces - pr-1", "allowed"},
		[3]string{"u", "patch namespaces - plain", "allowed"},
	)
}

// The answer to such a patch is the Namespace.
func TestNoStandInShowsANamespaceThatAGuardHides(t *testing.T) {
	for verb, shown := range map[string]bool{"delete": true, "get": false, `"*"`: false} {
		guard := doc("Guard", "g", `{rules: [{apiGroups: [""], resources: [namespaces], verbs: [`+verb+`], deny: hidden}]}`)
		grant := policyOf(t, payments+guard).StandIn(corpUser("reader"), requestOf("patch namespaces - prod"), noon)
		if (grant != nil) != shown {
			t.Errorf("under a guard on %s, a patch shows the Namespace: %t", verb, grant != nil)
		}
	}
}
