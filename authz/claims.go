package authz

import (
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/document"
)

// namespaceClaims keeps a self-service prefix from covering another tenant's
// prefix, or a namespace that another tenant names. A member could otherwise
// make that namespace first, and own it.
type namespaceClaims struct {
	// lengths are those of all prefixes, so that only these starts of a name are kept.
	lengths []int
	// prefixes are the tenants' own, and starts the beginnings of all that tenants claim.
	prefixes, starts map[string]claim
}

// claim is a tenant's namespace, or its prefix.
type claim struct {
	tenant *tenant
	// namespace is an index of the tenant's named ones, or prefixClaim.
	namespace int
}

const prefixClaim = -1

func (c claim) String() string {
	if c.namespace == prefixClaim {
		return c.tenant.selfService.Prefix + all
	}
	return c.tenant.named[c.namespace]
}

func newNamespaceClaims(docs []*Tenant) *namespaceClaims {
	var lengths []int
	prefixes := 0
	for _, doc := range docs {
		s := doc.Spec.SelfService
		if s == nil || s.Prefix == "" {
			continue
		}
		prefixes++
		if !slices.Contains(lengths, len(s.Prefix)) {
			lengths = append(lengths, len(s.Prefix))
		}
	}
	return &namespaceClaims{lengths: lengths, prefixes: make(map[string]claim, prefixes), starts: make(map[string]claim, prefixes*len(lengths))}
}

// eachStart visits each beginning of the tenant's claims that a prefix could be.
func (c *namespaceClaims) eachStart(t *tenant, visit func(start string, own claim)) {
	visitStarts := func(name string, own claim) {
		for _, length := range c.lengths {
			if length <= len(name) {
				visit(name[:length], own)
			}
		}
	}
	// The namespace of a set's object was there before the tenant, whoever made it.
	home, _, namespaced := strings.Cut(t.origin.Object, "/")
	for i, namespace := range t.named {
		if !namespaced || namespace != home {
			visitStarts(namespace, claim{t, i})
		}
	}
	if t.selfService != nil {
		visitStarts(t.selfService.Prefix, claim{t, prefixClaim})
	}
}

func (c *namespaceClaims) add(t *tenant) {
	c.eachStart(t, func(start string, own claim) { c.starts[start] = own })
	if t.selfService != nil {
		c.prefixes[t.selfService.Prefix] = claim{t, prefixClaim}
	}
}

// conflicts compares a tenant with those that were added.
func (c *namespaceClaims) conflicts(t *tenant) (problems document.Problems) {
	c.eachStart(t, func(start string, own claim) {
		if other, taken := c.prefixes[start]; taken {
			problems.Addf(t.position, "%s of tenant %q lies within %s, which the members of tenant %q can make; choose another name", own, t.name, other, other.tenant.name)
		}
	})
	if t.selfService == nil || len(problems) > 0 {
		return problems
	}
	if other, taken := c.starts[t.selfService.Prefix]; taken {
		problems.Addf(t.selfService.Position.At("prefix"), "the prefix %q covers %s of tenant %q; choose a longer one", t.selfService.Prefix, other, other.tenant.name)
	}
	return problems
}
