package authz

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/kube/podsecurity"
)

// This file says who may create and delete a namespace, and whose it then is.

const (
	// escapesGuard denies every write to a Namespace. selfService is its one exception.
	escapesGuard = "escapes"
	nameLabel    = corev1.LabelMetadataName
)

func (c *tenantCompiler) setSelfService() {
	s := c.spec.SelfService
	if s == nil {
		return
	}
	at := s.Position
	if fault := c.prefixFault(s.Prefix); fault != "" {
		c.problems.Addf(at.At("prefix"), "the prefix %q %s", s.Prefix, fault)
		return
	}
	switch {
	case c.spec.Passthrough != nil:
		c.problems.Addf(at, "a passthrough tenant has no selfService, since the apiserver's RBAC decides; remove one of the two")
	case s.Max <= 0:
		c.problems.Addf(at.At("max"), "selfService needs max, the number of namespaces that the members may make")
	case len(s.Profiles) == 0:
		c.problems.Addf(at.At("profiles"), "selfService needs profiles, those whose members may create and delete namespaces")
	}
	for _, name := range s.Profiles {
		if c.defs.profiles[name] == nil {
			c.problems.Addf(at.At("profiles"), "there is no profile %q; %s", name, document.Suggest(name, slices.Sorted(maps.Keys(c.defs.profiles))))
		}
	}
	for list, keys := range map[string][]string{"labels": s.Labels, "annotations": s.Annotations} {
		for _, key := range keys {
			if fault := c.openKeyFault(key); fault != "" {
				c.problems.Addf(at.At(list), "%q in selfService.%s %s", key, list, fault)
			}
		}
	}
	c.tenant.selfService = s
}

func (c *tenantCompiler) prefixFault(prefix string) string {
	covers := func(name string) bool { return strings.HasPrefix(name, prefix) }
	switch {
	case prefix == "" || namespaceFault(prefix+"x") != "":
		return "cannot start a namespace's name; use lower-case letters, digits and hyphens, as in payments-pr-"
	case covers(systemPrefix) || strings.HasPrefix(prefix, systemPrefix):
		return "covers Kubernetes' own namespaces; choose another"
	}
	if i := slices.IndexFunc(c.defs.reservedNamespaces, covers); i >= 0 {
		return fmt.Sprintf("covers the reserved namespace %q; choose a longer one", c.defs.reservedNamespaces[i])
	}
	return ""
}

// openKeyFault returns why members cannot be allowed to set a label or an annotation.
func (c *tenantCompiler) openKeyFault(key string) string {
	inBaseline := false
	if c.spec.Baseline != nil {
		_, inBaseline = c.spec.Baseline.Labels[key]
	}
	switch {
	case len(validation.IsQualifiedName(key)) > 0:
		return "is not a key; write each one in full, without a value"
	case strings.HasPrefix(key, nsmark.Domain), strings.HasPrefix(key, podsecurity.Domain), inBaseline:
		return "is not the members' to choose, since ownership, Pod Security or the baseline rests on it; remove it"
	}
	return ""
}

// ownersByName gives a Tenant in a file and a resource of its name each
// other's marks, so that its namespaces follow it from the one to the other.
func ownersByName(docs []*Tenant) map[string]set {
	owners := make(map[string]set, len(docs))
	for _, doc := range docs {
		name := doc.Metadata.Name
		mark, earlier := cmp.Or(doc.Origin.UID, nsmark.FileOwner), owners[name]
		if earlier == nil {
			owners[name] = set{mark}
		} else if doc.Origin.Object == "" {
			owners[name] = newSet(append(earlier, mark))
		}
	}
	return owners
}

// OwnerMarks returns what marks a namespace as made by the Tenant of that name,
// even if the policy has left that out. There are none if there is no such Tenant.
func (p *Policy) OwnerMarks(tenant string) []string { return slices.Clone(p.owners[tenant]) }

// Owner returns the tenant whose member made a namespace, pending or not, or "".
func (p *Policy) Owner(namespace *metav1.ObjectMeta) string {
	t := p.tenant(namespace.Labels[nsmark.TenantLabel])
	if t == nil || !p.owns(t, namespace) {
		return ""
	}
	return t.name
}

// owns is for a namespace that has the tenant's label.
func (p *Policy) owns(t *tenant, namespace *metav1.ObjectMeta) bool {
	return t.mayMake(namespace.Name) && slices.ContainsFunc(nsmark.Owners(namespace), p.owners[t.name].has)
}

// mayMake leaves out a namespace that the tenant names, which is the administrator's.
func (t *tenant) mayMake(namespace string) bool {
	return t.selfService != nil && strings.HasPrefix(namespace, t.selfService.Prefix) && t.allows(namespace) && !t.named.has(namespace)
}

func isSelfServiceVerb(req *Request) bool {
	wholeNamespace := isNamespaces(req.APIGroup, req.Resource) && req.Subresource == ""
	return wholeNamespace && (req.Verb == "create" || req.Verb == "delete")
}

// decideSelfService is for a request that no rule gives.
func (p *Policy) decideSelfService(held []Membership, req *Request) Decision {
	if !isSelfServiceVerb(req) {
		return Decision{}
	}
	var d Decision
	for _, m := range held {
		t := m.Grant.tenant
		mayCreate := req.Verb == "create" && t.selfService != nil && (req.Name == "" || t.mayMake(req.Name))
		mayDelete := req.Verb == "delete" && t.owned.has(req.Name)
		if (!mayCreate && !mayDelete) || p.prohibitionBut(escapesGuard, t, req) != nil {
			continue
		}
		own := &rule{target: target{[]string{""}, []string{"namespaces"}, []string{req.Verb}}, reach: inCluster, selfService: true}
		o := Option{Membership: m, rule: own, conditional: mayCreate}
		p.addConditions(&o, req)
		if !o.conditional {
			return Decision{Verdict: Allow, Options: []Option{o}}
		}
		d = Decision{Verdict: Allow, Options: append(d.Options, o)}
	}
	return d
}

// CreatesNamespace reports whether the option is selfService's for a create.
// Such a request is served by NewNamespace, and never forwarded as it is.
func (o *Option) CreatesNamespace() bool {
	return o.rule != nil && o.rule.selfService && o.rule.verbs[0] == "create"
}

// listSelfService is the part of Rules that comes from selfService.
func (p *Policy) listSelfService(m Membership, namespace string) (rules []authorizationv1.ResourceRule) {
	for _, req := range []Request{{Verb: "create"}, {Verb: "delete", Name: namespace}} {
		req.Resource = "namespaces"
		req = req.normalized()
		if p.decideSelfService([]Membership{m}, &req).Verdict == Allow {
			names := newSet([]string{req.Name}).minus(set{""})
			rules = append(rules, authorizationv1.ResourceRule{Verbs: []string{req.Verb}, APIGroups: []string{""}, Resources: []string{"namespaces"}, ResourceNames: names})
		}
	}
	return rules
}
