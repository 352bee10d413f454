package authz

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// Grant is a profile within a tenant: what a request runs as.
type Grant struct {
	// tenant is the tenant as this grant sees it: with only the member's
	// namespaces, and with selfService only if the profile may use it.
	tenant *tenant
	// profile is nil in a passthrough tenant.
	profile *profile
	// profileRules are the profile's own, with the tenant's params filled in.
	// rules are those, and the ones that show the tenant its namespaces.
	profileRules, rules []*rule
	identity            Upstream
	// warned is the twin for which the guards in warn mode hold, if there are any.
	warned *Grant
	known  *knownOfGrant
}

// knownOfGrant saves Views and LiveManifests the work for a grant that has not changed.
type knownOfGrant struct {
	digestOnce sync.Once
	viewDigest digest.Sum
	lastLive   atomic.Pointer[liveObjects]
}

// newGrant gives a profile within those of the tenant's namespaces that only
// matches, or within all of them. In a passthrough tenant p is nil.
func (t *tenant) newGrant(p *profile, only set, profileRules []*rule) *Grant {
	g := &Grant{tenant: t, profile: p, profileRules: profileRules, known: &knownOfGrant{}}
	lacksSelfService := t.selfService != nil && !slices.Contains(t.selfService.Profiles, g.Profile())
	if only != nil || lacksSelfService {
		g.tenant = t.narrowed(only, lacksSelfService)
	}
	if p != nil {
		g.identity = Upstream{User: rbacname.TenantUser(t.name), Groups: []string{rbacname.GrantGroup(t.name, p.name), rbacname.ProfileGroup(p.name)}}
	}
	g.rules = slices.Concat(profileRules, namespaceRules(g.tenant, p, t.changeable()))
	return g.withWarnedTwin()
}

// narrowed returns the tenant as a grant sees it that has only a part of it.
func (t *tenant) narrowed(only set, lacksSelfService bool) *tenant {
	view := *t
	view.members, view.grants, view.only = nil, nil, only
	view.namespaces, view.owned = view.within(t.namespaces), view.within(t.owned)
	if lacksSelfService {
		view.selfService, view.owned = nil, nil
	}
	return &view
}

// Upstream is the identity that a request is forwarded as.
type Upstream struct {
	User   string   `json:"user"`
	Groups []string `json:"groups,omitempty"`
}

// Tenant returns the tenant's name.
func (g *Grant) Tenant() string { return g.tenant.name }

// Profile returns the profile's name, or "" in a passthrough tenant.
func (g *Grant) Profile() string {
	if g.profile == nil {
		return ""
	}
	return g.profile.name
}

// clusterRole returns the ClusterRole that the profile names, or "".
func (g *Grant) clusterRole() string {
	if g.profile == nil {
		return ""
	}
	return g.profile.clusterRole
}

// Passthrough reports whether callers go upstream under their own names.
func (g *Grant) Passthrough() bool { return g.tenant.passthrough != nil }

// Limits returns the tenant's limits, with the defaults filled in.
func (g *Grant) Limits() Limits { return g.tenant.limits }

// Namespaces returns the grant's namespaces in order, or ["*"].
func (g *Grant) Namespaces() []string {
	if g.tenant.wholeCluster {
		return []string{all}
	}
	return append([]string{}, g.tenant.namespaces...)
}

// Upstream returns who id is to the apiserver. The caller must not change it.
func (g *Grant) Upstream(id *authn.Identity) Upstream {
	through := g.tenant.passthrough
	if through == nil {
		return g.identity
	}
	up := Upstream{User: through.UsernamePrefix + id.User}
	for _, group := range id.Groups {
		name := through.GroupsPrefix + group
		if matchesAny(through.Groups, group) && !Reserved(name) {
			up.Groups = append(up.Groups, name)
		}
	}
	return up
}

// Membership is one grant that a caller holds.
type Membership struct {
	Grant *Grant
	// Expires is zero if the membership does not end.
	Expires time.Time
	// Approval is the ID of the approval that it rests on, if it is on request.
	Approval string

	member *member
}

func (g *Grant) describe() string {
	if g.profile == nil {
		return fmt.Sprintf("passthrough tenant %q", g.tenant.name)
	}
	return fmt.Sprintf("profile %q in tenant %q", g.profile.name, g.tenant.name)
}
