package authz

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

// This file finds the namespaces that a tenant has besides those it lists.

// Selector returns the selector in the form that matches labels.
func (s *LabelSelector) Selector() (labels.Selector, error) {
	theirs := metav1.LabelSelector{MatchLabels: s.MatchLabels}
	for _, e := range s.MatchExpressions {
		theirs.MatchExpressions = append(theirs.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: e.Key, Operator: metav1.LabelSelectorOperator(e.Operator), Values: e.Values,
		})
	}
	return metav1.LabelSelectorAsSelector(&theirs)
}

type namespaceSelector struct {
	labels.Selector
	// needed is a label that every selected namespace has, by which they are looked up.
	needed labels.Requirement
}

func (c *tenantCompiler) setSelector() {
	if c.spec.NamespaceSelector == nil {
		return
	}
	at := c.spec.Position.At("namespaceSelector")
	parsed, err := c.spec.NamespaceSelector.Selector()
	if err != nil {
		c.problems.Addf(at, "namespaceSelector: %v", err)
		return
	}
	terms, _ := parsed.Requirements()
	for _, operator := range []selection.Operator{selection.Equals, selection.In, selection.Exists} {
		i := slices.IndexFunc(terms, func(term labels.Requirement) bool { return term.Operator() == operator })
		if i >= 0 {
			c.tenant.selector = &namespaceSelector{parsed, terms[i]}
			return
		}
	}
	c.problems.Addf(at, "namespaceSelector asks for no label, so it would select other tenants' namespaces; give it matchLabels")
}

// memberNamespaces returns a member's patterns, or nil if it has all of the tenant's namespaces.
func (c *tenantCompiler) memberNamespaces(m *Member) set {
	t, at := c.tenant, m.Position.At("namespaces")
	switch {
	case m.Namespaces == nil, slices.Equal(m.Namespaces, []string{all}):
		return nil
	case len(m.Namespaces) == 0:
		c.problems.Addf(at, "the member's namespaces are empty; list some, or remove the key for all of the tenant's")
	case t.wholeCluster:
		c.problems.Addf(at, `no guard holds in a tenant with the namespaces ["*"], so a member cannot be kept to some; give it a tenant of its own`)
		return nil
	}
	for _, pattern := range m.Namespaces {
		start, isFamily := strings.CutSuffix(pattern, all)
		example := start
		if isFamily {
			example += "x"
		}
		switch {
		case namespaceFault(example) != "":
			c.problems.Addf(at, "%q is not a namespace's name, or the start of one followed by *", pattern)
		case !t.mayHave(pattern):
			c.problems.Addf(at, "%q matches no namespace that tenant %q lists or can make; add it to the tenant's namespaces too", pattern, t.name)
		}
	}
	return newSet(m.Namespaces)
}

// mayHave reports whether a member's pattern could ever match a namespace of the tenant.
func (t *tenant) mayHave(pattern string) bool {
	if t.selector != nil || slices.ContainsFunc(t.listed, func(name string) bool { return matchesStart(pattern, name) }) {
		return true
	}
	return t.selfService != nil && (matchesStart(pattern, t.selfService.Prefix) || strings.HasPrefix(pattern, t.selfService.Prefix))
}

// matchesStart takes payments-* for every name with that beginning.
func matchesStart(pattern, name string) bool {
	if start, isFamily := strings.CutSuffix(pattern, all); isFamily {
		return strings.HasPrefix(name, start)
	}
	return pattern == name
}

// allows reports whether the member's patterns, if it has any, match a name.
func (t *tenant) allows(namespace string) bool {
	return t.only == nil || slices.ContainsFunc(t.only, func(pattern string) bool { return matchesStart(pattern, namespace) })
}

func (t *tenant) within(namespaces set) set {
	if t.only == nil {
		return namespaces
	}
	return slices.DeleteFunc(slices.Clone(namespaces), func(name string) bool { return !t.allows(name) })
}

// changeable reports whether the tenant's namespaces depend on the cluster's.
func (t *tenant) changeable() bool { return t.selector != nil || t.selfService != nil }

// NeedsNamespaces reports whether WithNamespaces can matter to the policy.
func (p *Policy) NeedsNamespaces() bool {
	return p.fromCluster || slices.ContainsFunc(p.written, (*tenant).changeable)
}

// WithNamespaces returns a policy in which the tenants also have those of the
// cluster's namespaces that they select or have made. Until then they have only
// the ones that they list. If nothing changes, it returns p itself.
func (p *Policy) WithNamespaces(namespaces map[string]*metav1.ObjectMeta) *Policy {
	if !slices.ContainsFunc(p.written, (*tenant).changeable) {
		return p
	}
	index := p.indexNamespaces(namespaces)
	resolved := slices.Clone(p.written)
	for i, t := range p.written {
		if t.changeable() {
			resolved[i] = t.with(index.selectedBy(t), index.ownedBy(p, t))
		}
	}
	if slices.Equal(resolved, p.resolved) {
		return p
	}
	next := *p
	next.index(resolved)
	return &next
}

// namespaceIndex has the namespaces that tenants can get, by a label's key and value.
type namespaceIndex map[string]map[string][]*metav1.ObjectMeta

func (p *Policy) indexNamespaces(namespaces map[string]*metav1.ObjectMeta) namespaceIndex {
	index := namespaceIndex{nsmark.TenantLabel: {}}
	for _, t := range p.written {
		if t.selector != nil && index[t.selector.needed.Key()] == nil {
			index[t.selector.needed.Key()] = map[string][]*metav1.ObjectMeta{}
		}
	}
	add := func(namespace *metav1.ObjectMeta, key, value string) {
		byValue := index[key]
		if byValue != nil && !p.reserved(namespace.Name) && !nsmark.Pending(namespace) {
			byValue[value] = append(byValue[value], namespace)
		}
	}
	for _, namespace := range namespaces {
		// Without selectors one label matters, and to look it up is much cheaper than to read them all.
		if len(index) == 1 {
			tenant, hasTenant := namespace.Labels[nsmark.TenantLabel]
			if hasTenant {
				add(namespace, nsmark.TenantLabel, tenant)
			}
			continue
		}
		for key, value := range namespace.Labels {
			add(namespace, key, value)
		}
	}
	return index
}

func (index namespaceIndex) selectedBy(t *tenant) (names []string) {
	if t.selector == nil {
		return nil
	}
	byValue, values := index[t.selector.needed.Key()], t.selector.needed.ValuesUnsorted()
	if len(values) == 0 {
		values = slices.Collect(maps.Keys(byValue))
	}
	for _, value := range values {
		for _, namespace := range byValue[value] {
			if t.selector.Matches(labels.Set(namespace.Labels)) {
				names = append(names, namespace.Name)
			}
		}
	}
	return names
}

func (index namespaceIndex) ownedBy(p *Policy, t *tenant) (names []string) {
	for _, namespace := range index[nsmark.TenantLabel][t.name] {
		if p.owns(t, namespace) {
			names = append(names, namespace.Name)
		}
	}
	return names
}

// with returns the compiled tenant t with further namespaces.
func (t *tenant) with(selected, made []string) *tenant {
	if len(selected) == 0 && len(made) == 0 {
		return t
	}
	namespaces, owned := newSet(slices.Concat(t.listed, selected, made)), newSet(made)
	for _, known := range []*tenant{t, t.lastResolved.Load()} {
		if known != nil && slices.Equal(known.namespaces, namespaces) && slices.Equal(known.owned, owned) {
			return known
		}
	}
	next := *t
	next.namespaces, next.owned, next.grants, next.members = namespaces, owned, nil, nil
	next.digest = digestOf([]set{{t.digest.String()}, namespaces, owned})
	replaced := map[*Grant]*Grant{}
	for _, g := range t.grants {
		replaced[g] = next.newGrant(g.profile, g.tenant.only, g.profileRules)
		next.grants = append(next.grants, replaced[g])
	}
	for _, m := range t.members {
		next.members = append(next.members, newMember(m.Member, replaced[m.grant]))
	}
	t.lastResolved.Store(&next)
	return &next
}
