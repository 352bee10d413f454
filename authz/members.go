package authz

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/claimname"
)

type member struct {
	Member
	grant *Grant
	// plain is the member's plain form if that differs, and original the member of which this is that.
	plain, original *member
	// offerKey and approversKey are set if the member is on request.
	offerKey, approversKey string
	// knownView is nil until Views has needed it.
	knownView atomic.Pointer[memberView]
}

func newMember(written Member, g *Grant) *member {
	m := &member{Member: written, grant: g}
	m.plain = plainMember(m)
	if m.OnRequest != nil {
		m.offerKey = offerKeyOf(m)
		m.approversKey = approversKeyOf(m)
	}
	return m
}

func (m *member) matches(id *authn.Identity) bool {
	if m.User != "" && m.User != id.User {
		return false
	}
	if m.Group != "" && !slices.Contains(id.Groups, m.Group) {
		return false
	}
	for claim, value := range m.Claims {
		if !slices.Contains(id.Claims[claimname.Key(claim)], value) {
			return false
		}
	}
	return true
}

// firstClaim returns the claim that sorts first, as Identity.Claims has it.
func (m *member) firstClaim() (key, value string) {
	claim := slices.Min(slices.Collect(maps.Keys(m.Claims)))
	return claimname.Key(claim), m.Claims[claim]
}

// String describes the member as it was written.
func (m *member) String() string {
	parts := []string{"source " + m.Source}
	if m.User != "" {
		parts = append(parts, "user "+m.User)
	}
	if m.Group != "" {
		parts = append(parts, "group "+m.Group)
	}
	for _, claim := range slices.Sorted(maps.Keys(m.Claims)) {
		parts = append(parts, "claim "+claim+"="+m.Claims[claim])
	}
	if m.Everyone {
		parts = append(parts, "everyone")
	}
	return strings.Join(parts, ", ")
}

// memberIndex files each member under one of its conditions, by source, so
// that finding a caller's members does not depend on the number of tenants.
type memberIndex map[string]*sourceMembers

type sourceMembers struct {
	everyone []*member
	byUser   map[string][]*member
	byGroup  map[string][]*member
	byClaim  map[string]map[string][]*member
}

func (index memberIndex) add(m *member) {
	s := index[m.Source]
	if s == nil {
		s = &sourceMembers{byUser: map[string][]*member{}, byGroup: map[string][]*member{}, byClaim: map[string]map[string][]*member{}}
		index[m.Source] = s
	}
	switch {
	case m.User != "":
		s.byUser[m.User] = append(s.byUser[m.User], m)
	case m.Group != "":
		s.byGroup[m.Group] = append(s.byGroup[m.Group], m)
	case len(m.Claims) > 0:
		key, value := m.firstClaim()
		if s.byClaim[key] == nil {
			s.byClaim[key] = map[string][]*member{}
		}
		s.byClaim[key][value] = append(s.byClaim[key][value], m)
	case m.Everyone:
		s.everyone = append(s.everyone, m)
	}
}

// each calls visit for every member that matches id, expired or not.
func (index memberIndex) each(id *authn.Identity, visit func(*member)) {
	s := index[id.Source]
	if s == nil {
		return
	}
	try := func(members []*member) {
		for _, m := range members {
			if m.matches(id) {
				visit(m)
			}
		}
	}
	try(s.byUser[id.User])
	for _, group := range id.Groups {
		try(s.byGroup[group])
	}
	for claim, byValue := range s.byClaim {
		for _, value := range id.Claims[claim] {
			try(byValue[value])
		}
	}
	try(s.everyone)
}

// Memberships returns the grants that id holds at a time, in the order in
// which they are tried.
func (p *Policy) Memberships(id *authn.Identity, now time.Time) []Membership {
	return p.membershipsIn(nil, id, now)
}

// membershipsIn is Memberships into an empty slice, whose room it uses.
func (p *Policy) membershipsIn(held []Membership, id *authn.Identity, now time.Time) []Membership {
	p.members.each(id, func(m *member) {
		membership, holds := p.membership(m, id, now)
		if holds && p.nameRefusal(m.grant, id.User) == "" {
			held = append(held, membership)
		}
	})
	// Of several members that lead to one grant, the longest-lived counts.
	slices.SortFunc(held, func(a, b Membership) int {
		switch {
		case a.Grant != b.Grant:
			return compareGrants(a.Grant, b.Grant)
		case a.Expires.Equal(b.Expires):
			return a.member.Position.Line - b.member.Position.Line
		case earlierEnd(a.Expires, b.Expires).Equal(b.Expires):
			return -1
		}
		return 1
	})
	return slices.CompactFunc(held, func(a, b Membership) bool { return a.Grant == b.Grant })
}

func expired(expires, now time.Time) bool { return !expires.IsZero() && !now.Before(expires) }

// earlierEnd returns the earlier of two times, of which zero means never.
func earlierEnd(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
