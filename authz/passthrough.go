package authz

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"gatehouse.dev/gatehouse/internal/document"
)

func (p *Passthrough) check(problems *document.Problems) {
	unprintable := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	for _, key := range []struct{ name, prefix string }{{"usernamePrefix", p.UsernamePrefix}, {"groupsPrefix", p.GroupsPrefix}} {
		if Reserved(key.prefix) || strings.ContainsFunc(key.prefix, unprintable) {
			problems.Addf(p.Position.At(key.name), "%s cannot hold spaces or start with system: or gatehouse:; use one such as oidc:", key.name)
		}
	}
	for _, group := range p.Groups {
		if Reserved(p.GroupsPrefix + group) {
			problems.Addf(p.Position.At("groups"), "the group %q is reserved and is never passed on; remove it", p.GroupsPrefix+group)
		}
	}
}

// sourcePassthrough is how one tenant names one source's callers upstream.
type sourcePassthrough struct {
	source string
	*Passthrough
}

// passthroughConflicts keeps names from colliding across sources: whoever could
// choose a name at one source would be that user of another upstream.
func (t *tenant) passthroughConflicts(earlier []sourcePassthrough) (problems document.Problems) {
	if t.passthrough == nil {
		return nil
	}
	earlier = slices.Clip(earlier)
	for _, m := range t.members {
		own := sourcePassthrough{m.Source, t.passthrough}
		if slices.Contains(earlier, own) {
			continue
		}
		if why := own.conflict(earlier); why != "" {
			problems.Addf(m.Position, "%s", why)
		} else {
			earlier = append(earlier, own)
		}
	}
	return problems
}

// conflict words the first collision with another source, or returns "".
func (s sourcePassthrough) conflict(others []sourcePassthrough) string {
	for _, other := range others {
		switch {
		case other.source == s.source:
		case strings.HasPrefix(s.UsernamePrefix, other.UsernamePrefix) || strings.HasPrefix(other.UsernamePrefix, s.UsernamePrefix):
			return fmt.Sprintf("users of the sources %q and %q would go upstream with the prefixes %q and %q, so their names could collide; give each source a passthrough tenant with its own usernamePrefix, neither the start of the other",
				other.source, s.source, other.UsernamePrefix, s.UsernamePrefix)
		case s.canJoinGroupOf(other) || other.canJoinGroupOf(s):
			return fmt.Sprintf("groups of the sources %q and %q would go upstream with the prefixes %q and %q, so their names could collide; give each its own groupsPrefix, neither the start of the other, or list the groups",
				other.source, s.source, other.GroupsPrefix, s.GroupsPrefix)
		}
	}
	return ""
}

// canJoinGroupOf leaves alone a group that both list, which is shared on purpose.
func (s sourcePassthrough) canJoinGroupOf(other sourcePassthrough) bool {
	return slices.Contains(s.Groups, all) && slices.ContainsFunc(other.Groups, func(group string) bool {
		return strings.HasPrefix(other.GroupsPrefix+group, s.GroupsPrefix)
	})
}

// nameRefusal returns why a user cannot go upstream under a grant, or "". Only
// passthrough sends a caller's name, so no other grant refuses one.
func (p *Policy) nameRefusal(g *Grant, user string) string {
	if !g.Passthrough() {
		return ""
	}
	name := g.tenant.passthrough.UsernamePrefix + user
	var why string
	switch {
	case Reserved(name):
		why = "names that start with system: or gatehouse: are reserved"
	case name == p.upstreamUser:
		why = "that is the name of Gatehouse's own credential"
	default:
		return ""
	}
	return fmt.Sprintf("%s would send it upstream as %q, and %s; an administrator can change the tenant's usernamePrefix, or give the caller a profile in another tenant", g.describe(), name, why)
}

// Reserved reports whether a user or group belongs to Kubernetes or Gatehouse,
// so that no caller may go upstream under it by its own name.
func Reserved(name string) bool {
	return strings.HasPrefix(name, "system:") || strings.HasPrefix(name, ReservedPrefix)
}
