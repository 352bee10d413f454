package authz

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

const (
	// InstanceLabel marks every generated object with its installation, for pruning.
	InstanceLabel = rbacname.InstanceLabel
	// DigestAnnotation, on the ClusterRole of Gatehouse's own credential, is a
	// digest of all roles and of every binding but those of that credential.
	// The credential may read ClusterRoles, so it can tell when they are stale.
	DigestAnnotation = "gatehouse.dev/digest"
)

// Object is a Kubernetes object with its apiVersion and kind set.
type Object interface {
	metav1.Object
	runtime.Object
}

// ManifestOptions describes one installation.
type ManifestOptions struct {
	// Instance starts the objects' names. The default is gatehouse.
	Instance string
	// Subject is Gatehouse's own upstream identity.
	Subject rbacv1.Subject
	// TokenReviews lets it review tokens, for a serviceAccounts source.
	TokenReviews bool
	// StateNamespace lets it keep Secrets and Leases there.
	StateNamespace string
	// ConcurrencyShares are those of the tenants' priority level. The default is
	// 100, which Kubernetes gives to workloads.
	ConcurrencyShares int32
}

// Manifests returns the RBAC and flow control that back the policy upstream,
// each role before its binding. It needs no cluster.
func (p *Policy) Manifests(options ManifestOptions) []Object {
	m := &manifests{instance: rbacname.Instance(cmp.Or(options.Instance, defaults.Instance))}
	own := m.role("", m.instance.Proxy(), p.credentialRules(options.TokenReviews))
	if state := options.StateNamespace; state != "" {
		verbs := []string{"get", "list", "watch", "create", "update", "delete"}
		m.role(state, m.instance.State(), []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: verbs},
			{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: verbs},
		})
	}
	credentials := p.credentialNamespace
	if credentials != "" {
		m.role(credentials, m.instance.ClusterCredentials(), []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "watch"}},
		})
	}
	m.tenants(p.grants, m.grants)
	if role := p.watcherRole; role != "" {
		m.bind("", m.instance.Watcher(role), "ClusterRole", role, user(WatcherUser))
		m.queued = append(m.queued, user(WatcherUser))
	}
	// The controller's FlowSchema needs the priority level too.
	if len(m.queued) > 0 || p.fromCluster {
		m.priorityLevel(cmp.Or(options.ConcurrencyShares, defaults.ConcurrencyShares))
	}
	m.flowSchema(m.instance.FlowControl())

	digest := sha256.New()
	mustBeValid(json.NewEncoder(digest).Encode(m.objects))
	own.SetAnnotations(map[string]string{DigestAnnotation: hex.EncodeToString(digest.Sum(nil))})
	m.bind("", own.GetName(), "ClusterRole", own.GetName(), options.Subject)
	if state := options.StateNamespace; state != "" {
		m.bind(state, m.instance.State(), "Role", m.instance.State(), options.Subject)
	}
	if credentials != "" {
		m.bind(credentials, m.instance.ClusterCredentials(), "Role", m.instance.ClusterCredentials(), options.Subject)
	}
	return m.objects
}

type manifests struct {
	instance rbacname.Instance
	objects  []Object
	// queued are the subjects whose requests go to the tenants' priority level.
	queued []rbacv1.Subject
}

// tenants adds all that backs the grants. Its add is given those of one tenant and profile.
func (m *manifests) tenants(grants []*Grant, add func(alike []*Grant)) {
	m.queued = m.profiles(grants)
	// Members' own namespaces can make several grants of one profile, which are adjacent.
	for rest := grants; len(rest) > 0; {
		count := 1
		for count < len(rest) && rest[count].Tenant() == rest[0].Tenant() && rest[count].profile == rest[0].profile {
			count++
		}
		add(rest[:count])
		rest = rest[count:]
	}
	m.karmadaProxy(grants)
	readers := slices.Clone(m.queued)
	if slices.ContainsFunc(grants, (*Grant).Passthrough) {
		readers = append(readers, user(PassthroughLookupUser))
	}
	if len(readers) > 0 {
		// Gatehouse asks, as the tenant, whether an API is aggregated before it
		// trusts a dry run there. Callers themselves are refused this.
		m.boundRole("", m.instance.APIServices(), []rbacv1.PolicyRule{
			{APIGroups: []string{"apiregistration.k8s.io"}, Resources: []string{"apiservices"}, Verbs: []string{"get"}},
		}, readers...)
	}
}

// profiles adds what a profile's tenants share, and returns the profiles'
// groups. One binding for each profile, rather than each tenant, keeps the
// apiserver's scan of ClusterRoleBindings short.
func (m *manifests) profiles(grants []*Grant) []rbacv1.Subject {
	shared := map[*profile]map[*profileRule]bool{}
	for _, g := range grants {
		if g.profile == nil {
			continue
		}
		if shared[g.profile] == nil {
			shared[g.profile] = map[*profileRule]bool{}
		}
		for _, r := range g.rules {
			if r.shared() {
				shared[g.profile][r.written] = true
			}
		}
	}

	var groups []rbacv1.Subject
	for _, p := range slices.SortedFunc(maps.Keys(shared), func(a, b *profile) int { return cmp.Compare(a.name, b.name) }) {
		rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"list", "watch"}}}
		for _, r := range p.rules {
			if shared[p][r] {
				rules = append(rules, r.sharedRules()...)
			}
		}
		groups = append(groups, group(rbacname.ProfileGroup(p.name)))
		m.boundRole("", m.instance.Profile(p.name), rules, groups[len(groups)-1])
	}
	return groups
}

// grants binds a tenant's profile in their namespaces. The namespace "" is the
// whole cluster, which only a ["*"] tenant gets.
func (m *manifests) grants(alike []*Grant) {
	g := alike[0]
	if g.profile == nil {
		return
	}
	own := g.tenant.namespaces
	for _, other := range alike[1:] {
		own = newSet(slices.Concat(own, other.tenant.namespaces))
	}
	t, subject := g.tenant, group(rbacname.GrantGroup(g.Tenant(), g.Profile()))
	if t.wholeCluster {
		own = set{""}
	}
	if role := g.profile.clusterRole; role != "" {
		for _, namespace := range own {
			m.bind(namespace, m.instance.GrantOfRole(t.name, g.profile.name, role), "ClusterRole", role, subject)
		}
		return
	}

	rules := map[string][]rbacv1.PolicyRule{}
	for _, r := range g.rules {
		namespaces := r.namespaces
		if r.reach == inTenant {
			namespaces = own
		}
		for _, namespace := range namespaces {
			rules[namespace] = append(rules[namespace], upstreamRules(r.target, r.names)...)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		m.boundRole(namespace, m.instance.Grant(t.name, g.profile.name), rules[namespace], subject)
	}
}

func (m *manifests) boundRole(namespace, name string, rules []rbacv1.PolicyRule, subjects ...rbacv1.Subject) {
	role := m.role(namespace, name, rules)
	m.bind(namespace, name, role.GetObjectKind().GroupVersionKind().Kind, role.GetName(), subjects...)
}

func (m *manifests) role(namespace, name string, rules []rbacv1.PolicyRule) Object {
	var role Object = &rbacv1.Role{TypeMeta: rbacType("Role"), ObjectMeta: m.meta(namespace, name), Rules: rules}
	if namespace == "" {
		role = &rbacv1.ClusterRole{TypeMeta: rbacType("ClusterRole"), ObjectMeta: m.meta("", name), Rules: rules}
	}
	m.objects = append(m.objects, role)
	return role
}

func (m *manifests) bind(namespace, name, kind, role string, subjects ...rbacv1.Subject) {
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: role}
	var binding Object = &rbacv1.RoleBinding{TypeMeta: rbacType("RoleBinding"), ObjectMeta: m.meta(namespace, name), RoleRef: ref, Subjects: subjects}
	if namespace == "" {
		binding = &rbacv1.ClusterRoleBinding{TypeMeta: rbacType("ClusterRoleBinding"), ObjectMeta: m.meta("", name), RoleRef: ref, Subjects: subjects}
	}
	m.objects = append(m.objects, binding)
}

func (m *manifests) meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: m.instance.Labels()}
}

func rbacType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

func user(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}
