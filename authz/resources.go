package authz

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/recent"
)

// Resources are the documents that come from the cluster, in order of
// precedence. A document that has not changed keeps its address.
type Resources struct {
	Tenants  []*Tenant
	Profiles []*Profile
	Guards   []*Guard
}

// ErrNameTaken is among the problems of a document that an earlier one wins over.
var ErrNameTaken = errors.New("the name is taken")

// Compiler joins one configuration's files with resources that keep changing.
// It compiles again only what has changed. It is not for concurrent use.
type Compiler struct {
	files Documents
	// profiles and guards are the resources that defs has, and rejected their problems.
	profiles []*Profile
	guards   []*Guard
	defs     *definitions
	rejected map[*Origin]error
	tenants  recent.Map[*Tenant, compiledTenant]
}

type compiledTenant struct {
	*tenant
	problems document.Problems
}

// NewCompiler needs files that Compile accepts.
func NewCompiler(files Documents) *Compiler { return &Compiler{files: files} }

// Compile returns the policy, and the problems of each document that is not
// in it as written, under the address of its Origin. A file wins over a resource.
//
// A bad Tenant is left out, and so is one that uses a bad Profile. A bad Guard
// denies all that it may have been meant to judge.
func (c *Compiler) Compile(resources Resources) (*Policy, map[*Origin]error) {
	if c.defs == nil || !slices.Equal(c.profiles, resources.Profiles) || !slices.Equal(c.guards, resources.Guards) {
		c.define(resources)
	}
	rejected := maps.Clone(c.rejected)
	docs := slices.Concat(pointersTo(c.files.Tenants), resources.Tenants)
	b := newBuilder(c.defs, docs)
	var unconfirmed []string
	for _, doc := range docs {
		t := c.tenants.Get(doc, func() compiledTenant {
			compiled, problems := c.defs.compileTenant(doc)
			return compiledTenant{compiled, problems}
		})
		first := b.byName[t.name]
		if doc.Origin.Unconfirmed && first == nil {
			unconfirmed = append(unconfirmed, t.name)
		}
		conflicts := b.conflicts(t.tenant)
		switch {
		case doc.Origin.Err != nil:
			rejected[&doc.Origin] = doc.Origin.Err
		case len(t.problems) > 0:
			rejected[&doc.Origin] = t.problems
		case first != nil:
			rejected[&doc.Origin] = orNameTaken(nil, first.position)
		case len(conflicts) > 0:
			rejected[&doc.Origin] = conflicts
		default:
			b.add(t.tenant)
		}
	}
	c.tenants.Turn()
	p := b.finish()
	p.unconfirmed = newSet(unconfirmed)
	return p, rejected
}

func (c *Compiler) define(resources Resources) {
	c.profiles, c.guards = resources.Profiles, resources.Guards
	c.tenants, c.rejected = recent.Map[*Tenant, compiledTenant]{}, map[*Origin]error{}
	defs := compileFiles(&c.files)
	for _, doc := range resources.Profiles {
		if err := defs.defineProfileResource(doc); err != nil {
			c.rejected[&doc.Origin] = err
		}
	}
	for _, doc := range resources.Guards {
		if err := defs.defineGuardResource(doc); err != nil {
			c.rejected[&doc.Origin] = err
		}
	}
	defs.chooseGuards(&c.files)
	c.defs = &defs.definitions
}

// resourceProblems returns those of the resource that has just been compiled.
func (c *compiler) resourceProblems(origin Origin) error {
	problems := c.problems
	c.problems = nil
	if origin.Err != nil {
		return origin.Err
	}
	return problems.Err()
}

func (c *compiler) defineProfileResource(doc *Profile) error {
	name := doc.Metadata.Name
	p := c.profile(doc)
	first, taken := c.names[kindAndName{"profile", name}]
	if taken {
		return orNameTaken(c.resourceProblems(doc.Origin), first)
	}
	c.names.take("profile", name, doc.Position, &c.problems)
	err := c.resourceProblems(doc.Origin)
	if err != nil {
		// A built-in of that name must not stand in for it.
		c.brokenProfiles = newSet(append(c.brokenProfiles, name))
		return err
	}
	c.profiles[name] = p
	return nil
}

// orNameTaken prefers a document's own problems, which will matter once it wins.
func orNameTaken(err error, first Position) error {
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %s wins", ErrNameTaken, first)
}

func (c *compiler) defineGuardResource(doc *Guard) error {
	name := doc.Metadata.Name
	g := c.guard(doc)
	first, taken := c.names[kindAndName{"guard", name}]
	if taken {
		return orNameTaken(c.resourceProblems(doc.Origin), first)
	}
	c.names.take("guard", name, doc.Position, &c.problems)
	err := c.resourceProblems(doc.Origin)
	if err != nil {
		g = c.brokenGuard(doc, g)
	}
	c.guards[name] = g
	return err
}

// brokenGuard denies what a guard's rules are for. Where that is in doubt, as
// after a misspelt key, it denies everything.
func (c *compiler) brokenGuard(doc *Guard, attempt *guard) *guard {
	var targets []GuardRule
	for _, r := range attempt.rules {
		c.checkGuardTarget(r)
		targets = append(targets, GuardRule{APIGroups: r.groups, Resources: r.resources, Verbs: r.verbs, Except: r.written.Except})
	}
	// A built-in that it would have replaced guarded other resources.
	replaces := c.guards[doc.Metadata.Name] != nil
	if c.resourceProblems(doc.Origin) != nil || len(targets) == 0 || replaces {
		everything := []string{all}
		targets = []GuardRule{{APIGroups: everything, Resources: everything, Verbs: everything}}
	}
	for i := range targets {
		targets[i].Deny = fmt.Sprintf("the guard %q is broken, so it refuses all that it might judge; an administrator can see why with `kubectl describe guards.gatehouse.dev %[1]s`", doc.Metadata.Name)
	}
	g := c.guard(&Guard{Position: doc.Position, Metadata: doc.Metadata, Spec: GuardSpec{Rules: targets}})
	// One that says that it only warns has never refused anything, unless it takes a built-in's place.
	g.broken, g.warns = true, attempt.warns && !replaces
	return g
}
