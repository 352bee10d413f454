package authz

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
)

// Changes is how one policy differs from an earlier one, so that only the
// streams that the difference can affect need be judged again.
type Changes struct {
	// everyone marks a change to what all tenants share.
	everyone      bool
	tenants       set
	before, after *Policy
}

// ChangesSince compares p with an earlier policy, which may be nil. A tenant
// has changed if its document has, or a profile, guard or ClusterRole that it
// uses. Moving a document to another line or file is no change, and neither is
// the passing of a member's expiry.
func (p *Policy) ChangesSince(before *Policy) Changes {
	changes := Changes{everyone: before == nil || !p.sameForEveryone(before), before: before, after: p}
	var remaining []*tenant
	if before != nil {
		remaining = before.tenants
	}
	roleChanged := func(g *Grant) bool { return !p.sameRole(before, g.clusterRole()) }
	// Both policies have their tenants in the order of their names.
	for _, t := range p.tenants {
		for len(remaining) > 0 && remaining[0].name < t.name {
			changes.tenants, remaining = append(changes.tenants, remaining[0].name), remaining[1:]
		}
		var was *tenant
		if len(remaining) > 0 && remaining[0].name == t.name {
			was, remaining = remaining[0], remaining[1:]
		}
		if changes.everyone || was == nil || was.digest != t.digest || slices.ContainsFunc(t.grants, roleChanged) {
			changes.tenants = append(changes.tenants, t.name)
		}
	}
	for _, removed := range remaining {
		changes.tenants = append(changes.tenants, removed.name)
	}
	return changes
}

func (p *Policy) sameForEveryone(other *Policy) bool {
	sameWatcher := p.watcherRole == other.watcherRole && p.sameRole(other, p.watcherRole)
	sameState := slices.Equal(p.stateNamespaces, other.stateNamespaces)
	equallyStale := p.staleResources == other.staleResources && p.staleNamespaces == other.staleNamespaces
	return sameWatcher && sameState && equallyStale && p.upstreamUser == other.upstreamUser && p.knowsRoles() == other.knowsRoles()
}

func (p *Policy) sameRole(other *Policy, name string) bool {
	return p.roles[name].equal(other.roles[name])
}

// None reports whether the two policies decide every request alike.
func (c Changes) None() bool {
	if c.everyone || len(c.tenants) > 0 {
		return false
	}
	return c.after == nil || maps.EqualFunc(c.before.approvals, c.after.approvals, sameApprovals)
}

// Tenants returns the names of the tenants that were added, removed or changed,
// in order. After a change to what all tenants share, that is all of them.
func (c Changes) Tenants() []string { return slices.Clone(c.tenants) }

// Affect reports whether a request of id's could be decided differently: that
// is, whether its approvals have changed, or it is or was a member of a tenant
// that has.
func (c Changes) Affect(id *authn.Identity) bool {
	if c.everyone || c.after == nil {
		return c.everyone
	}
	if who := (holder{id.Source, id.User}); !sameApprovals(c.before.approvals[who], c.after.approvals[who]) {
		return true
	}
	if len(c.tenants) == 0 {
		return false
	}
	affected := false
	visit := func(m *member) { affected = affected || c.tenants.has(m.grant.Tenant()) }
	c.before.members.each(id, visit)
	c.after.members.each(id, visit)
	return affected
}

// digestOf covers every exported field of a value but its positions, so a key
// that is added to a document counts without further work.
func digestOf[T any](value T) digest.Sum {
	encoded, err := json.Marshal(value)
	if err != nil {
		// Only a date past the year 9999 fails. It then always counts as changed.
		return digest.Of(rand.Text())
	}
	return sha256.Sum256(encoded)
}
