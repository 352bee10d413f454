package authz

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// maxHints bounds the commands in one denial.
const maxHints = 3

// OnRequest makes a member grant nothing until a request for it is approved.
type OnRequest struct {
	Position Position `json:"-" yaml:"-"`
	// MaxDuration is the longest time that can be asked for.
	MaxDuration time.Duration `yaml:"maxDuration"`
	// Approvers are the callers who may approve, deny and end a request.
	Approvers []Approver `yaml:"approvers"`
	// SelfApprove lets the requester approve too.
	SelfApprove bool `yaml:"selfApprove"`
}

// Approver matches callers of one source. Every condition given must hold.
type Approver struct {
	Position Position `json:"-" yaml:"-"`
	// Source is the name of a source in the Gateway, or gatehouse.
	Source string `yaml:"source"`
	// User matches one user of the source.
	User string `yaml:"user"`
	// Group matches the members of one group of the source.
	Group string `yaml:"group"`
	// Claims match tokens in which each claim has, or contains, the value.
	Claims map[string]string `yaml:"claims"`
	// Everyone matches every caller that the source verifies.
	Everyone bool `yaml:"everyone"`
}

func (a *Approver) asMember() *member {
	return &member{Member: Member{Source: a.Source, User: a.User, Group: a.Group, Claims: a.Claims, Everyone: a.Everyone}}
}

func (r *OnRequest) check(problems *document.Problems) {
	if r.MaxDuration < time.Second {
		problems.Addf(r.Position.At("maxDuration"), "onRequest needs a maxDuration of at least 1s, such as 4h")
	}
	if len(r.Approvers) == 0 && !r.SelfApprove {
		problems.Addf(r.Position, "nobody could approve a request; list approvers, or set selfApprove: true")
	}
	for _, a := range r.Approvers {
		particular := a.User != "" || a.Group != "" || len(a.Claims) > 0
		switch {
		case a.Source == "":
			problems.Addf(a.Position, "the approver has no source; name the source that vouches for it")
		case particular == a.Everyone:
			problems.Addf(a.Position, "the approver needs a user, a group or claims, or else everyone: true")
		}
	}
}

// Offer is a member with onRequest: a grant that can be asked for.
type Offer struct {
	Grant *Grant
	// Key names the member in an Approval. It stays the same while the member
	// matches the same callers and gives the same profile in the same place.
	// Where members are alike in all that, it also says who may approve.
	Key         string
	MaxDuration time.Duration
	SelfApprove bool
	// Expires is the member's own end, or zero.
	Expires time.Time

	member *member
}

func (p *Policy) offer(m *member) Offer {
	key := m.offerKey
	if len(p.offers[key]) > 1 {
		key = m.approversKey
	}
	return Offer{Grant: m.grant, Key: key, MaxDuration: m.OnRequest.MaxDuration, SelfApprove: m.OnRequest.SelfApprove, Expires: m.Expires, member: m}
}

func (p *Policy) addOffer(m *member) {
	p.offers[m.offerKey] = append(p.offers[m.offerKey], m)
	p.offers[m.approversKey] = append(p.offers[m.approversKey], m)
	for _, a := range m.OnRequest.Approvers {
		p.approverSources[a.Source] = true
	}
}

// offerKeyOf leaves out the terms that may change under an approval without
// widening it. Approvals store it, so it must come out the same in later releases.
func offerKeyOf(m *member) string {
	t, name := m.grant.tenant, m.grant.Tenant()
	if t.cluster != "" {
		name += " in " + t.cluster
	}
	return digest.Of(fmt.Sprintf("%q %q %q %q %q %q %q %q", name, t.origin.UID, m.Profile, t.only, m.Source, m.User, m.Group, m.Claims)).String()
}

// approversKeyOf tells apart the members with one offerKey, so that what was
// approved under one does not live on under another. Approvals store it too.
func approversKeyOf(m *member) string {
	var approvers []string
	for _, a := range m.OnRequest.Approvers {
		approvers = append(approvers, fmt.Sprintf("%q %q %q %q", a.Source, a.User, a.Group, a.Claims))
	}
	return digest.Of(fmt.Sprintf("%q %t %q", m.offerKey, m.OnRequest.SelfApprove, newSet(approvers))).String()
}

// HasApprover reports whether id is among the approvers, whoever is asking.
func (o Offer) HasApprover(id *authn.Identity) bool {
	return slices.ContainsFunc(o.member.OnRequest.Approvers, func(a Approver) bool {
		return a.Source == id.Source && a.asMember().matches(id)
	})
}

// OffersTo returns what id can ask for at a time, in the order of the grants.
func (p *Policy) OffersTo(id *authn.Identity, now time.Time) []Offer {
	var offers []Offer
	p.members.each(id, func(m *member) {
		listed := slices.ContainsFunc(offers, func(o Offer) bool { return o.member == m })
		if m.OnRequest != nil && !listed && !expired(m.Expires, now) && p.nameRefusal(m.grant, id.User) == "" {
			offers = append(offers, p.offer(m))
		}
	})
	slices.SortStableFunc(offers, func(a, b Offer) int { return compareGrants(a.Grant, b.Grant) })
	return offers
}

// offeredDiscovery returns the members on request that may serve req unapproved.
// That is only discovery, which names no object. kubectl reads it before all
// else, and cannot show why it was refused.
func (p *Policy) offeredDiscovery(id *authn.Identity, req *Request, now time.Time) (offered []Membership) {
	isDiscovery := req.Resource == "" && req.open()
	if !isDiscovery || req.Impersonating {
		return nil
	}
	for _, o := range p.OffersTo(id, now) {
		offered = append(offered, Membership{Grant: o.Grant, Expires: o.Expires, member: o.member})
	}
	return offered
}

// Offers returns those with one of the keys that allow a duration at a time.
func (p *Policy) Offers(keys []string, duration time.Duration, now time.Time) []Offer {
	var offers []Offer
	for _, key := range keys {
		for _, m := range p.offers[key] {
			if duration <= m.OnRequest.MaxDuration && !expired(m.Expires, now) {
				offers = append(offers, p.offer(m))
			}
		}
	}
	return offers
}

// RequestHint tells a caller how to ask for a grant that would allow req,
// whatever the object turns out to be. It returns "" if there is none.
func (p *Policy) RequestHint(id *authn.Identity, req Request, now time.Time) string {
	return hint(p.offersThatAllow(id, req.normalized(), now, (*Decision).Unconditional))
}

// requestMiss finds the members that would allow a request once approved.
func (p *Policy) requestMiss(id *authn.Identity, req Request, now time.Time) *miss {
	offers := p.offersThatAllow(id, req, now, func(d *Decision) bool { return d.Verdict != Deny })
	if len(offers) == 0 {
		return nil
	}
	return &miss{text: hint(offers), position: offers[0].member.Position, offers: offers}
}

func (p *Policy) offersThatAllow(id *authn.Identity, req Request, now time.Time, allows func(*Decision) bool) []Offer {
	if len(p.offers) == 0 {
		return nil
	}
	return slices.DeleteFunc(p.OffersTo(id, now), func(o Offer) bool {
		_, isHeld := p.membership(o.member, id, now)
		if isHeld || !o.Grant.serves(&req) {
			return true
		}
		d := p.decide([]Membership{{Grant: o.Grant, member: o.member}}, &req)
		return !allows(&d)
	})
}

// hint needs no quoting, since the names of tenants and profiles are plain words.
func hint(offers []Offer) string {
	var commands []string
	for _, o := range offers {
		command := "gatehouse access request --tenant " + o.Grant.Tenant()
		if profile := o.Grant.Profile(); profile != "" {
			command += " --profile " + profile
		}
		suggested := min(o.MaxDuration, time.Hour).Truncate(time.Second)
		command = fmt.Sprintf("`%s --for %s --reason TEXT`", command, protocol.ShortDuration(suggested))
		if len(commands) < maxHints && !slices.Contains(commands, command) {
			commands = append(commands, command)
		}
	}
	if len(commands) == 0 {
		return ""
	}
	return "that needs an approved request for access; run " + strings.Join(commands, " or ")
}

// ExplainedOffer is a member that would allow a request once approved.
type ExplainedOffer struct {
	Tenant      string   `json:"tenant"`
	Profile     string   `json:"profile,omitempty"`
	Member      Located  `json:"member"`
	MaxDuration string   `json:"maxDuration"`
	Approvers   []string `json:"approvers"`
}

func (o Offer) explain() ExplainedOffer {
	e := ExplainedOffer{
		Tenant: o.Grant.Tenant(), Profile: o.Grant.Profile(), Member: Located{o.member.String(), o.member.Position},
		MaxDuration: protocol.ShortDuration(o.MaxDuration),
	}
	for _, a := range o.member.OnRequest.Approvers {
		e.Approvers = append(e.Approvers, a.asMember().String())
	}
	if o.SelfApprove {
		e.Approvers = append(e.Approvers, "the requester")
	}
	return e
}
