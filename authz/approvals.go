package authz

import (
	"maps"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

// Approval lets one caller hold members that are on request, for as long as it
// matches them and they allow the duration.
type Approval struct {
	// ID goes into the audit records.
	ID           string
	Source, User string
	// Offers are the keys of the members.
	Offers []string
	// Duration is what was approved, and Expires its end. Neither may be zero.
	Duration time.Duration
	Expires  time.Time
}

// holder is whom an approval is bound to.
type holder struct{ source, user string }

// WithApprovals returns a policy that knows these approvals and no others. If
// that changes nothing it returns p itself.
func (p *Policy) WithApprovals(approvals []Approval) *Policy {
	byHolder := map[holder][]Approval{}
	for _, a := range approvals {
		key := holder{a.Source, a.User}
		byHolder[key] = append(byHolder[key], a)
	}
	if maps.EqualFunc(p.approvals, byHolder, sameApprovals) {
		return p
	}
	next := *p
	next.approvals = byHolder
	return &next
}

func sameApprovals(a, b []Approval) bool {
	return slices.EqualFunc(a, b, func(a, b Approval) bool {
		return a.ID == b.ID && a.Duration == b.Duration && a.Expires.Equal(b.Expires) && slices.Equal(a.Offers, b.Offers)
	})
}

func (a *Approval) opens(m *member, now time.Time) bool {
	withinTerms := a.Duration > 0 && a.Duration <= m.OnRequest.MaxDuration
	named := slices.Contains(a.Offers, m.offerKey) || slices.Contains(a.Offers, m.approversKey)
	return withinTerms && named && now.Before(a.Expires)
}

// membership returns what a member that matches id gives it at a time.
func (p *Policy) membership(m *member, id *authn.Identity, now time.Time) (Membership, bool) {
	held := Membership{Grant: m.grant, Expires: m.Expires, member: m}
	if expired(m.Expires, now) {
		return held, false
	}
	if m.OnRequest == nil {
		return held, true
	}
	var longest *Approval
	approvals := p.approvals[holder{id.Source, id.User}]
	for i := range approvals {
		a := &approvals[i]
		if a.opens(m, now) && (longest == nil || a.Expires.After(longest.Expires)) {
			longest = a
		}
	}
	if longest == nil {
		return held, false
	}
	held.Approval, held.Expires = longest.ID, earlierEnd(m.Expires, longest.Expires)
	return held, true
}

// addApprovedViews files each approved member under its holder, as if it named
// that user, and returns when the next approval ends.
func (p *Policy) addApprovedViews(parts viewParts, now time.Time) (until time.Time) {
	for who, approvals := range p.approvals {
		for _, a := range approvals {
			for _, o := range p.Offers(a.Offers, a.Duration, now) {
				if a.opens(o.member, now) {
					p.addView(parts, keysOf(who.source+"/user/"+who.user), o.member)
					until = earlierEnd(until, earlierEnd(o.Expires, a.Expires))
				}
			}
		}
	}
	return until
}
