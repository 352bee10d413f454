package authz

import (
	"cmp"
	"crypto/sha256"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// impersonationParts is how many ClusterRoles share the tenants' names, so that
// one more tenant rewrites a small object, and none nears etcd's limit.
const impersonationParts = 16

// LiveManifests returns the RBAC that follows from the cluster's own objects:
// from resources, selected namespaces and self-service ones. Its objects have
// other names and labels than those of Manifests for the files alone, so that
// whoever installs the one set never prunes or overwrites the other.
//
// A tenant in a file is in both sets while a resource has its name. It then
// loses nothing when the file goes.
//
// The caller must not change the objects. Those of a tenant that a Compiler and
// WithNamespaces have left as it was keep their addresses.
func (p *Policy) LiveManifests(options ManifestOptions) []Object {
	base := rbacname.Instance(cmp.Or(options.Instance, defaults.Instance))
	m := &manifests{instance: base.Live()}
	grants := slices.DeleteFunc(slices.Clone(p.grants), func(g *Grant) bool { return !p.isLive(g) })
	m.tenants(grants, m.liveGrants)
	m.flowSchema(base.FlowControl())

	var parts [impersonationParts][]*Grant
	for _, g := range grants {
		part := sha256.Sum256([]byte(g.Tenant()))[0] % impersonationParts
		parts[part] = append(parts[part], g)
	}
	for i, part := range parts {
		if len(part) > 0 {
			m.boundRole("", m.instance.Impersonation(i), impersonationRules(part, nil), options.Subject)
		}
	}
	m.selfService(p.tenants, options.Subject)
	return m.objects
}

// liveObjects back the grants of one tenant and profile, which only change together.
type liveObjects struct {
	instance rbacname.Instance
	objects  []Object
}

// liveGrants is grants, for those that it has not seen.
func (m *manifests) liveGrants(alike []*Grant) {
	last := alike[0].known.lastLive.Load()
	if last == nil || last.instance != m.instance {
		fresh := &manifests{instance: m.instance}
		fresh.grants(alike)
		last = &liveObjects{m.instance, fresh.objects}
		alike[0].known.lastLive.Store(last)
	}
	m.objects = append(m.objects, last.objects...)
}

func (p *Policy) isLive(g *Grant) bool {
	if p.cluster != "" {
		return false // whoever installs a workload cluster's RBAC knows all of its tenants
	}
	isResource := g.tenant.origin.UID != "" || slices.ContainsFunc(p.owners[g.Tenant()], func(mark string) bool { return mark != nsmark.FileOwner })
	return isResource || p.tenant(g.Tenant()).changeable() || (g.profile != nil && g.profile.fromCluster)
}

// selfService adds the rights to create any Namespace, which RBAC cannot limit
// by name, and to delete each one that a tenant owns.
func (m *manifests) selfService(tenants []*tenant, own rbacv1.Subject) {
	if !slices.ContainsFunc(tenants, func(t *tenant) bool { return t.selfService != nil }) {
		return
	}
	core := []string{""}
	onNamespaces := func(verbs ...string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{APIGroups: core, Resources: []string{"namespaces"}, Verbs: verbs}}
	}
	m.boundRole("", m.instance.CreateNamespaces(), onNamespaces("create"), group(rbacname.SelfServiceGroup))
	m.role("", m.instance.DeleteNamespace(), onNamespaces("delete", "get"))
	m.boundRole("", m.instance.Proxy(), []rbacv1.PolicyRule{
		{APIGroups: core, Resources: []string{"groups"}, Verbs: []string{"impersonate"}, ResourceNames: []string{rbacname.SelfServiceGroup}},
	}, own)

	for _, t := range tenants {
		for _, namespace := range t.owned {
			var subjects []rbacv1.Subject
			for _, g := range t.grants {
				if g.tenant.owned.has(namespace) {
					subjects = append(subjects, group(rbacname.GrantGroup(t.name, g.Profile())))
				}
			}
			if len(subjects) > 0 {
				m.bind(namespace, m.instance.Owner(t.name), "ClusterRole", m.instance.DeleteNamespace(), slices.Compact(subjects)...)
			}
		}
	}
}
