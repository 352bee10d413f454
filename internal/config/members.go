package config

import (
	"cmp"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
)

// upstreamUser returns "" for a ServiceAccount, whose name is reserved anyway.
func (r RBAC) upstreamUser() string {
	if r.ServiceAccount != "" {
		return ""
	}
	return cmp.Or(r.User, defaults.UpstreamUser)
}

// Overridden returns r with the instance and the identity that flags give.
func (r RBAC) Overridden(flags RBAC) RBAC {
	r.Instance = cmp.Or(flags.Instance, r.Instance)
	if flags.User != "" || flags.ServiceAccount != "" {
		r.User, r.ServiceAccount = flags.User, flags.ServiceAccount
	}
	return r
}

// unmatchedMembers warns of members that ask for what their source never gives.
func (c *Config) unmatchedMembers() []string {
	var warnings []string
	for _, tenant := range c.Documents.Tenants {
		for _, member := range tenant.Spec.Members {
			warnings = append(warnings, c.Gateway.Spec.unmatchedApprovers(member)...)
			if why := c.Gateway.Spec.neverGives(member); why != "" {
				warnings = append(warnings, document.Problem{Position: member.Position, Message: "the member matches nobody: " + why}.Error())
			}
		}
	}
	return warnings
}

func (s GatewaySpec) neverGives(member authz.Member) string {
	isIssuer := slices.ContainsFunc(s.Sources, func(source Source) bool { return source.Name == member.Source && source.OIDC != nil })
	switch {
	case !isIssuer && len(member.Claims) > 0:
		return "only an oidc source has claims; give it a user or a group"
	case isIssuer && strings.HasPrefix(member.Group, "system:"):
		return "an issuer's system: groups are dropped; name another group, or write everyone: true"
	}
	return ""
}
