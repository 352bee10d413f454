package authz

import (
	"strings"

	"gatehouse.dev/gatehouse/internal/document"
)

// namespaceClaims keeps a self-service prefix from covering another tenant's
// prefix, or a namespace that another tenant names. A member could otherwise
// make that namespace first, and own it.
type namespaceClaims struct {
	// lengths are those of all prefixes, so that only these starts of a name are kept.
	lengths map[int]bool
	// prefixes are the tenants' own, and starts the beginnings of all that tenants claim.
	prefixes, starts map[string]claim
}

// claim is a tenant's namespace, or its prefix followed by *.
type claim struct{ tenant, text string }

func newNamespaceClaims(docs []*Tenant) *namespaceClaims {
	c := &namespaceClaims{lengths: map[int]bool{}, prefixes: map[string]claim{}, starts: map[string]claim{}}
	for _, doc := range docs {
		if s := doc.Spec.SelfService; s != nil && s.Prefix != "" {
			c.lengths[len(s.Prefix)] = true
		}
	}
	return c
}

// eachStart visits each beginning of the tenant's claims that a prefix could be.
func (c *namespaceClaims) eachStart(t *tenant, visit func(start, text string)) {
	visitStarts := func(name, text string) {
		for length := range c.lengths {
			if length <= len(name) {
				visit(name[:length], text)
			}
		}
	}
	// The namespace of a set's object was there before the tenant, whoever made it.
	home, _, namespaced := strings.Cut(t.origin.Object, "/")
	for _, namespace := range t.named {
		if !namespaced || namespace != home {
			visitStarts(namespace, namespace)
		}
	}
	if t.selfService != nil {
		visitStarts(t.selfService.Prefix, t.selfService.Prefix+all)
	}
}

func (c *namespaceClaims) add(t *tenant) {
	c.eachStart(t, func(start, text string) { c.starts[start] = claim{t.name, text} })
	if t.selfService != nil {
		c.prefixes[t.selfService.Prefix] = claim{t.name, t.selfService.Prefix + all}
	}
}

// conflicts compares a tenant with those that were added.
func (c *namespaceClaims) conflicts(t *tenant) (problems document.Problems) {
	c.eachStart(t, func(start, text string) {
		if other, taken := c.prefixes[start]; taken {
			problems.Addf(t.position, "%s of tenant %q lies within %s, which the members of tenant %q can make; choose another name", text, t.name, other.text, other.tenant)
		}
	})
	if t.selfService == nil || len(problems) > 0 {
		return problems
	}
	if other, taken := c.starts[t.selfService.Prefix]; taken {
		problems.Addf(t.selfService.Position.At("prefix"), "the prefix %q covers %s of tenant %q; choose a longer one", t.selfService.Prefix, other.text, other.tenant)
	}
	return problems
}
