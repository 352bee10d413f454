package authz

import (
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

// Fate is what a new policy would make of a request that was served.
type Fate string

// The fates.
const (
	StillServed Fate = "served"
	NowRefused  Fate = "refused"
	// NowNarrowed is for a list or watch across namespaces that would cover fewer.
	NowNarrowed Fate = "narrowed"
	// Unsettled depends on what no audit record holds, such as a body or a claim.
	Unsettled Fate = "unsettled"
	// RefusedByBoth was served under some earlier policy, or by a grant that has ended.
	RefusedByBoth Fate = "refusedByBoth"
)

// Replay judges recorded requests by a new policy. It is not for concurrent use.
type Replay struct {
	old, next *Policy
	now       time.Time
	changes   Changes
	// withClaims has, for each policy, the members that ask for claims, by source.
	withClaims map[*Policy]map[string][]*member
}

// NewReplay takes the policy that the requests were served under, and the new one.
func NewReplay(before, after *Policy, now time.Time) *Replay {
	r := &Replay{
		old: before.assumingRoles(), next: after.assumingRoles(), now: now, changes: after.ChangesSince(before),
		withClaims: map[*Policy]map[string][]*member{},
	}
	for _, p := range []*Policy{r.old, r.next} {
		r.withClaims[p] = map[string][]*member{}
		for _, m := range p.current(now) {
			if len(m.Claims) > 0 {
				r.withClaims[p][m.Source] = append(r.withClaims[p][m.Source], m)
			}
		}
	}
	return r
}

// Judge returns the fate of a request that id made, whose claims are not known,
// and for any fate but StillServed the reason.
func (r *Replay) Judge(id *authn.Identity, req Request) (Fate, string) {
	if !r.affects(id) {
		return StillServed, ""
	}
	if req.NeedsScope() && req.Scope == ScopeUnknown {
		req.Scope = r.likelyScope(id, req)
	}
	req = req.normalized()
	had, has := r.ways(r.old, id, &req), r.ways(r.next, id, &req)
	if len(has) == 0 {
		return r.refusal(id, req, len(had) > 0)
	}
	if len(had) == 0 {
		// The log is from some other policy, so only a way without conditions settles it.
		had = []way{{Option: Option{Membership: Membership{member: &member{}}}}}
	}
	for i := range had {
		was := &had[i]
		was.Expires = r.now // it matters only that it is served now
		covering := slices.IndexFunc(has, func(w way) bool { return w.covers(was) })
		if covering < 0 {
			return Unsettled, unsettledBy(was, has)
		}
		if is := &has[covering]; is.readsNamespaces() && !was.Grant.tenant.namespaces.within(is.Grant.tenant.namespaces) {
			return Unsettled, "a check holds the object against the tenant's namespaces, which would be fewer"
		}
	}
	if lost := r.lostNamespaces(req, had, has); len(lost) > 0 {
		return NowNarrowed, "it would no longer cover the namespaces " + brief(lost)
	}
	return StillServed, ""
}

func (r *Replay) affects(id *authn.Identity) bool {
	changed := func(m *member) bool { return r.changes.tenants.has(m.grant.Tenant()) && m.matchesBesidesClaims(id) }
	return r.changes.Affect(id) || slices.ContainsFunc(r.withClaims[r.old][id.Source], changed) || slices.ContainsFunc(r.withClaims[r.next][id.Source], changed)
}

func (m *member) matchesBesidesClaims(id *authn.Identity) bool {
	return (m.User == "" || m.User == id.User) && (m.Group == "" || slices.Contains(id.Groups, m.Group))
}

// likelyScope goes by the rules, for a request without a namespace. Only a list
// or a watch can be across namespaces.
func (r *Replay) likelyScope(id *authn.Identity, req Request) Scope {
	req.Scope = Namespaced
	if req.readsCollection() && len(r.ways(r.old, id, &req)) > 0 {
		return Namespaced
	}
	return ClusterScoped
}

func (r *Replay) refusal(id *authn.Identity, req Request, servedBefore bool) (Fate, string) {
	p := r.next
	for _, m := range slices.Concat(p.heldOrOffered(id, r.now), r.old.heldOrOffered(id, r.now)) {
		if t := m.Grant.tenant; req.Namespace != "" && t.changeable() && !t.namespaces.has(req.Namespace) && !servedBefore {
			return Unsettled, "it depends on whether tenant " + t.name + " selects that namespace, or has made it"
		}
	}
	why := "its shells are recorded, which rules out nodes/proxy"
	if d := p.Decide(id, req, r.now); d.miss != nil {
		why = d.miss.text
	}
	if !servedBefore {
		return RefusedByBoth, why
	}
	return NowRefused, why
}

func (p *Policy) heldOrOffered(id *authn.Identity, now time.Time) []Membership {
	held := p.Memberships(id, now)
	for _, offer := range p.OffersTo(id, now) {
		held = append(held, Membership{Grant: offer.Grant})
	}
	return held
}

func unsettledBy(was *way, has []way) string {
	var alternatives []string
	for i := range has {
		has[i].Expires = time.Time{}
		alternatives = append(alternatives, strings.Join(has[i].terms(has[i].lacks(was), was), " and "))
	}
	alternatives = newSet(alternatives).minus(set{""})
	if len(alternatives) == 0 {
		return "it is served only " + termUnstamped
	}
	return "it is served only " + strings.Join(alternatives, ", or ")
}

// ways takes a member's claims for conditions.
func (r *Replay) ways(p *Policy, id *authn.Identity, req *Request) (ways []way) {
	if req.isNodeProxy() && p.Records(id, r.now) {
		return nil
	}
	add := func(m *member) {
		if expired(m.Expires, r.now) || p.nameRefusal(m.grant, id.User) != "" {
			return
		}
		for _, w := range p.waysOf(m, req) {
			for key, value := range m.asSubject().Claims {
				w.conditions = append(w.conditions, requirement{"claim " + key + "=" + value, "the token has the claim " + key + "=" + value, onCaller})
			}
			ways = append(ways, w)
		}
	}
	p.members.each(id, add)
	for _, m := range r.withClaims[p][id.Source] {
		if m.matchesBesidesClaims(id) {
			add(m)
		}
	}
	return ways
}

func (r *Replay) lostNamespaces(req Request, had, has []way) set {
	if !acrossNamespaces(&req) {
		return nil
	}
	covered := func(ways []way) set {
		var namespaces []string
		for _, w := range ways {
			switch {
			case w.rule == nil:
			case w.rule.everywhere(w.Grant.tenant):
				return set{all}
			default:
				namespaces = append(namespaces, w.rule.listed(w.Grant.tenant)...)
			}
		}
		return newSet(namespaces)
	}
	if now := covered(has); !now.has(all) {
		return covered(had).minus(now)
	}
	return nil
}
