package authz

import "slices"

// While a part of the cluster cannot be read, the removal of a member or of a
// label goes unseen. The grants that rest on that part are then stale. They stay
// in the policy, so that nobody loses an approval or a baseline by an outage,
// but no request of a caller who holds one is decided.

// WithStaleResources returns a policy that knows whether the cluster's Tenants
// and other resources may have changed unseen. If p does, it returns p itself.
func (p *Policy) WithStaleResources(stale bool) *Policy {
	if p.staleResources == stale {
		return p
	}
	next := *p
	next.staleResources = stale
	return &next
}

// WithStaleNamespaces is WithStaleResources for what WithNamespaces was told.
func (p *Policy) WithStaleNamespaces(stale bool) *Policy {
	if p.staleNamespaces == stale {
		return p
	}
	next := *p
	next.staleNamespaces = stale
	return &next
}

// IsStale reports whether a grant may have been changed or removed unseen.
func (p *Policy) IsStale(g *Grant) bool {
	t := g.tenant
	if p.staleResources {
		hasProfileResource := g.profile != nil && g.profile.fromCluster
		if t.origin.UID != "" || hasProfileResource {
			return true
		}
	}
	return p.staleNamespaces && !t.namespaces.within(t.listed)
}

// IsUnconfirmed reports whether a tenant of any cluster is left out only until
// its set's object can be read. It may then come back as it was.
func (p *Policy) IsUnconfirmed(tenant string) bool { return p.unconfirmed.has(tenant) }

// holdsStale counts any such grant, since a list without its slices would pass for a whole one.
func (p *Policy) holdsStale(held []Membership) bool {
	if !p.staleResources && !p.staleNamespaces {
		return false
	}
	return slices.ContainsFunc(held, func(m Membership) bool { return p.IsStale(m.Grant) })
}

const staleReason = "Gatehouse cannot read the cluster's resources or Namespaces, and so cannot tell whether the caller still has its tenant; try again, and Gatehouse's log says why"
