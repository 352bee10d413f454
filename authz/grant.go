package authz

import (
	"fmt"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
)

// Grant is a profile within a tenant: what a request runs as.
type Grant struct {
	tenant *tenant
	// profile is nil in a passthrough tenant.
	profile *profile
	// rules are the profile's own, with the tenant's params filled in, and
	// the one that shows the tenant its namespaces.
	rules    []*rule
	identity Upstream
	// order ranks grants: by tenant and profile name, passthrough last.
	order int
	// viewDigest is worked out when Views first needs it.
	viewDigest func() digest.Sum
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

// Namespaces returns the tenant's namespaces in order, or ["*"].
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

	member *member
}

func (g *Grant) describe() string {
	if g.profile == nil {
		return fmt.Sprintf("passthrough tenant %q", g.tenant.name)
	}
	return fmt.Sprintf("profile %q in tenant %q", g.profile.name, g.tenant.name)
}
