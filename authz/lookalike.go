package authz

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/claimname"
)

// Names are compared exactly, and one that was pasted from a document or a chat
// can differ in ways that nobody sees. Nothing in this file admits a caller; it
// only explains why one was not admitted.

// plainForm returns the same text for names that read alike.
func plainForm(name string) string {
	plain := strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case r <= unicode.MaxASCII:
			return r
		case isInvisible(r):
			return -1
		case unicode.Is(unicode.Dash, r):
			return '-'
		case strings.ContainsRune("‘’‚‛", r):
			return '\''
		case unicode.Is(unicode.Quotation_Mark, r):
			return '"'
		}
		return r
	}, norm.NFKC.String(name))
	return strings.Trim(plain, ` '"`)
}

func isInvisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// oddity names what a reader would overlook in a name, or returns "".
func oddity(name string) string {
	for _, r := range name {
		switch {
		case r == ' ':
		case unicode.IsSpace(r):
			return fmt.Sprintf("an unusual space (%U)", r)
		case isInvisible(r) || unicode.IsControl(r):
			return fmt.Sprintf("an invisible character (%U)", r)
		case r <= unicode.MaxASCII:
		case unicode.Is(unicode.Quotation_Mark, r):
			return fmt.Sprintf("a typographic quote (%U)", r)
		case unicode.Is(unicode.Dash, r):
			return fmt.Sprintf("a typographic dash (%U)", r)
		}
	}
	if strings.TrimSpace(name) != name {
		return "a space at one end"
	}
	return ""
}

// plainMember returns a copy of m that matches the plain form of a caller, or nil
// if m's names are their own plain forms, as nearly all are.
func plainMember(m *member) *member {
	plain := &member{Member: m.Member, grant: m.grant, original: m}
	plain.User, plain.Group = plainForm(m.User), plainForm(m.Group)
	plain.Claims = map[string]string{}
	for claim, value := range m.Claims {
		plain.Claims[plainForm(claim)] = plainForm(value)
	}
	if plain.User == m.User && plain.Group == m.Group && maps.Equal(plain.Claims, m.Claims) {
		return nil
	}
	return plain
}

func plainIdentity(id *authn.Identity) *authn.Identity {
	plain := &authn.Identity{Source: id.Source, User: plainForm(id.User), Groups: plainForms(id.Groups), Claims: map[string][]string{}}
	for claim, values := range id.Claims {
		plain.Claims[claim] = plainForms(values)
	}
	return plain
}

func plainForms(names []string) []string {
	plain := make([]string, len(names))
	for i, name := range names {
		plain[i] = plainForm(name)
	}
	return plain
}

// condition is one name that a member asks for, and the caller's names of that kind.
type condition struct {
	what, wanted string
	given        []string
}

func (m *member) conditions(id *authn.Identity) []condition {
	var conditions []condition
	if m.User != "" {
		conditions = append(conditions, condition{"user", m.User, []string{id.User}})
	}
	if m.Group != "" {
		conditions = append(conditions, condition{"group", m.Group, id.Groups})
	}
	for _, claim := range slices.Sorted(maps.Keys(m.Claims)) {
		conditions = append(conditions, condition{"claim's name", claim, []string{plainForm(claim)}})
		conditions = append(conditions, condition{"claim's value", m.Claims[claim], id.Claims[claimname.Key(claim)]})
	}
	return conditions
}

// lookAlike shows a name of the member's and one of the caller's that read
// alike and differ, or returns "". It does not name the member's tenant, to
// which the caller does not belong.
func (m *member) lookAlike(id *authn.Identity) string {
	for _, c := range m.conditions(id) {
		alike := slices.Index(plainForms(c.given), plainForm(c.wanted))
		if alike >= 0 && !slices.Contains(c.given, c.wanted) {
			return fmt.Sprintf("a member has the %s %+q, which looks like the caller's %+q but is not the same; an administrator can type it again", c.what, c.wanted, c.given[alike])
		}
	}
	return ""
}
