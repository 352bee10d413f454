package authz

import (
	"cmp"
	"slices"

	"gatehouse.dev/gatehouse/internal/document"
)

// Documents is everything that a Policy is made from, besides the built-ins.
type Documents struct {
	Tenants  []Tenant
	Profiles []Profile
	Guards   []Guard
	// StateNamespace holds Gatehouse's state in this cluster, if any does. No
	// confined or passthrough tenant gets into it.
	StateNamespace string
	// NextStateNamespace holds the state after a restart, if that will move it.
	// It is closed in the same way, since another replica may have restarted.
	NextStateNamespace string
	// CredentialNamespace holds Gatehouse's credentials for workload clusters, if
	// any does. It is closed like StateNamespace.
	CredentialNamespace string
	// UpstreamUser is the name of Gatehouse's own credential. No passthrough
	// member goes upstream under it.
	UpstreamUser string
	// OptionalGuards turns on the built-in guards that are off by default. ["*"]
	// turns on all of them, those of later releases included.
	OptionalGuards []string
	// WarnGuards puts guards in warn mode, and turns on the optional ones among them.
	WarnGuards []string
	// WatcherRole is the ClusterRole that WatcherUser holds in every namespace.
	// Without one no watch is shared.
	WatcherRole string
	// HomeNamespace is that of Gatehouse's ServiceAccount, if it has one.
	HomeNamespace string
	// ReservedNamespaces are closed to selectors, prefixes and sets, as kube-*,
	// default and Gatehouse's own always are.
	ReservedNamespaces []string
	// FromCluster says that further documents may come from the cluster.
	FromCluster bool
	// Position is that of the Gateway's spec, where these are written.
	Position Position
}

// Compile validates the documents and indexes them. Its error lists every
// problem, each with its file, line and remedy.
func Compile(docs Documents) (*Policy, error) {
	defs, problems := compileDefinitions(&docs)
	b := newBuilder(&defs, pointersTo(docs.Tenants))
	for i := range docs.Tenants {
		t, found := b.compile(&docs.Tenants[i])
		problems = append(problems, found...)
		b.add(t) // even a bad one, so that conflicts with it are reported too
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return b.finish(), nil
}

// LeftOut is a tenant that CompileEach did not accept.
type LeftOut struct {
	// Index is the tenant's place in Documents.Tenants.
	Index int
	// Err lists that tenant's problems.
	Err error
}

// CompileEach is Compile for tenants that are written separately: one that has
// problems is left out, and the others still work. Of two tenants in conflict
// the later is left out, and a name belongs to its first tenant even if that is
// left out. A problem in anything but a tenant is still an error, since to drop
// a guard would allow more.
func CompileEach(docs Documents) (*Policy, []LeftOut, error) {
	defs, problems := compileDefinitions(&docs)
	if err := problems.Err(); err != nil {
		return nil, nil, err
	}
	b := newBuilder(&defs, pointersTo(docs.Tenants))
	var leftOut []LeftOut
	for i := range docs.Tenants {
		t, problems := b.compile(&docs.Tenants[i])
		if err := problems.Err(); err != nil {
			leftOut = append(leftOut, LeftOut{i, err})
			continue
		}
		b.add(t)
	}
	return b.finish(), leftOut, nil
}

// builder gathers tenants into a policy. All that holds between tenants is
// checked here; the rest of a tenant depends only on the definitions.
type builder struct {
	defs    *definitions
	tenants []*tenant
	// byName has the first tenant of each name, added or not.
	byName map[string]*tenant
	owners map[string]set
	// clusters has each cluster's tenants, and "" the management cluster's.
	clusters map[string]*clusterTenants
}

// clusterTenants are those that were added to one cluster, with what they have taken there.
type clusterTenants struct {
	tenants      []*tenant
	claims       *namespaceClaims
	passthroughs []sourcePassthrough
}

func newBuilder(defs *definitions, docs []*Tenant) *builder {
	management := &clusterTenants{claims: newNamespaceClaims(docs)}
	return &builder{defs: defs, byName: make(map[string]*tenant, len(docs)), owners: ownersByName(docs), clusters: map[string]*clusterTenants{"": management}}
}

func (b *builder) clusterOf(t *tenant) *clusterTenants {
	if b.clusters[t.cluster] == nil {
		b.clusters[t.cluster] = &clusterTenants{claims: newNamespaceClaims(nil)}
	}
	return b.clusters[t.cluster]
}

// compile returns a tenant with its own problems, and its conflicts with the
// tenants before it.
func (b *builder) compile(doc *Tenant) (*tenant, document.Problems) {
	t, own := b.defs.compileTenant(doc)
	return t, slices.Concat(b.conflicts(t), own)
}

func (b *builder) conflicts(t *tenant) document.Problems {
	var problems document.Problems
	first := b.byName[t.name]
	if first != nil {
		addNameTaken("tenant", t.name, t.position, first.position, &problems)
	} else if t.hasValidName {
		b.byName[t.name] = t
	}
	others := b.clusterOf(t)
	return slices.Concat(problems, t.passthroughConflicts(others.passthroughs), others.claims.conflicts(t))
}

func (b *builder) add(t *tenant) {
	c := b.clusterOf(t)
	b.tenants, c.tenants = append(b.tenants, t), append(c.tenants, t)
	c.claims.add(t)
	for _, m := range t.members {
		own := sourcePassthrough{m.Source, t.passthrough}
		if t.passthrough != nil && !slices.Contains(c.passthroughs, own) {
			c.passthroughs = append(c.passthroughs, own)
		}
	}
}

func (b *builder) finish() *Policy {
	workloads := map[string]*Policy{}
	for name, c := range b.clusters {
		if name != "" && len(c.tenants) > 0 {
			workloads[name] = b.policyOf(name, b.defs.workloads())
		}
	}
	p := b.policyOf("", b.defs)
	p.joinFleet(workloads, b.tenants)
	return p
}

func (b *builder) policyOf(cluster string, defs *definitions) *Policy {
	p := &Policy{definitions: *defs, cluster: cluster, written: b.clusters[cluster].tenants, owners: b.owners}
	p.index(p.written)
	roleNames := []string{p.watcherRole}
	for _, g := range p.grants {
		if !slices.Contains(roleNames, g.clusterRole()) {
			roleNames = append(roleNames, g.clusterRole())
		}
	}
	p.roleNames = newSet(roleNames).minus(set{""})
	return p
}

// index makes the tenants, which are in order of precedence, the policy's.
func (p *Policy) index(tenants []*tenant) {
	p.resolved = tenants
	p.tenants = slices.SortedFunc(slices.Values(tenants), func(a, b *tenant) int { return cmp.Compare(a.name, b.name) })
	p.grants, p.members, p.plainMembers = nil, memberIndex{}, memberIndex{}
	p.offers, p.approverSources = map[string][]*member{}, map[string]bool{}
	for _, t := range tenants {
		for _, m := range t.members {
			p.members.add(m)
			if m.OnRequest != nil {
				p.addOffer(m)
			}
			if m.plain != nil {
				p.plainMembers.add(m.plain)
			}
		}
	}
	// By their tenants' names the grants are nearly in order, which is quick to sort.
	for _, t := range p.tenants {
		p.grants = append(p.grants, t.grants...)
	}
	slices.SortFunc(p.grants, compareGrants)
	p.baselines = baselinesByNamespace(tenants)
}

// compareGrants puts passthrough last. Only the apiserver knows what such a
// grant gives, so it must not hide one that is known to allow the request.
func compareGrants(a, b *Grant) int {
	switch {
	case a.Passthrough() && !b.Passthrough():
		return 1
	case b.Passthrough() && !a.Passthrough():
		return -1
	case a.Tenant() != b.Tenant():
		return cmp.Compare(a.Tenant(), b.Tenant())
	}
	return cmp.Or(cmp.Compare(a.Profile(), b.Profile()), slices.Compare(a.tenant.only, b.tenant.only))
}

func pointersTo[T any](values []T) []*T {
	pointers := make([]*T, len(values))
	for i := range values {
		pointers[i] = &values[i]
	}
	return pointers
}
