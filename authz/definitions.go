package authz

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"gatehouse.dev/gatehouse/internal/document"
)

// definitions is all that tenants are compiled against: the profiles, the
// guards, and the Gateway's part of the policy.
type definitions struct {
	profiles map[string]*profile
	guards   map[string]*guard
	// guardsOn hold for confined tenants. guardsOff are optional and not listed.
	guardsOn, guardsOff []*guard
	// warnGuards are those of guardsOn that refuse nothing.
	warnGuards set
	// defaultGuardRules are the guards' rules for a tenant that changes nothing about them.
	defaultGuardRules []*guardRule
	// stateNamespaces hold Gatehouse's keys. credentialNamespace, if set, is among them.
	stateNamespaces     set
	credentialNamespace string
	upstreamUser        string
	// watcherRole is "" unless watches are shared.
	watcherRole   string
	homeNamespace string
	// reservedNamespaces are closed to selectors, prefixes and sets, like all of kube-*.
	reservedNamespaces set
	fromCluster        bool
	// brokenProfiles are the resources that could not be compiled.
	brokenProfiles set
	// workloads returns them as they hold in a workload cluster.
	workloads func() *definitions
}

const systemPrefix = "kube-"

func (d *definitions) reserved(namespace string) bool {
	return strings.HasPrefix(namespace, systemPrefix) || d.reservedNamespaces.has(namespace)
}

// compiler compiles profiles and guards.
type compiler struct {
	definitions
	names              takenNames
	problems           document.Problems
	onWrites, onValues checkCompiler
}

func newCompiler() *compiler {
	c := &compiler{names: takenNames{}}
	c.profiles, c.guards = map[string]*profile{}, map[string]*guard{}
	c.onWrites = newCheckCompiler(&c.problems, "object", "oldObject", "request")
	c.onValues = newCheckCompiler(&c.problems, "value")
	return c
}

// compiledBuiltins never changes, so reloads share it.
var compiledBuiltins = sync.OnceValue(func() *compiler {
	c := newCompiler()
	c.onWrites.late, c.onValues.late = true, true
	for _, b := range Builtins() {
		c.define(b.profiles, b.guards)
		if b.Optional {
			c.guards[b.Name].optional = true
		}
		if !reservedBuiltin(b.Name) {
			delete(c.names, kindAndName{strings.ToLower(b.Kind), b.Name})
		}
	}
	mustBeValid(c.problems.Err())
	return c
})

func compileDefinitions(docs *Documents) (definitions, document.Problems) {
	c := compileFiles(docs)
	c.chooseGuards(docs)
	return c.definitions, c.problems
}

// compileFiles leaves the guards to be chosen.
func compileFiles(docs *Documents) *compiler {
	c, builtins := newCompiler(), compiledBuiltins()
	maps.Copy(c.profiles, builtins.profiles)
	maps.Copy(c.guards, builtins.guards)
	maps.Copy(c.names, builtins.names)
	c.define(docs.Profiles, docs.Guards)

	c.stateNamespaces = newSet([]string{docs.StateNamespace, docs.NextStateNamespace, docs.CredentialNamespace}).minus(set{""})
	c.homeNamespace, c.fromCluster = docs.HomeNamespace, docs.FromCluster
	c.reservedNamespaces = newSet(slices.Concat(docs.ReservedNamespaces, c.stateNamespaces, []string{"default", docs.HomeNamespace})).minus(set{""})
	c.upstreamUser, c.credentialNamespace = docs.UpstreamUser, docs.CredentialNamespace
	c.workloads = sync.OnceValue(c.forWorkloads)
	c.watcherRole = docs.WatcherRole
	if fault := nameFault(c.watcherRole); fault != "" && c.watcherRole != "" {
		c.problems.Addf(docs.Position.At("upstream"), "the clusterRole %q of sharedWatches %s", c.watcherRole, fault)
	}
	return c
}

func (c *compiler) define(profiles []Profile, guards []Guard) {
	for _, doc := range profiles {
		p := c.profile(&doc)
		if c.names.take("profile", p.name, doc.Position, &c.problems) {
			c.profiles[p.name] = p
		}
	}
	for _, doc := range guards {
		g := c.guard(&doc)
		if c.names.take("guard", g.name, doc.Position, &c.problems) {
			c.guards[g.name] = g
		}
	}
}

// chooseGuards sorts the guards into those that hold and those that are off.
func (c *compiler) chooseGuards(docs *Documents) {
	names := slices.Sorted(maps.Keys(c.guards))
	for key, listed := range map[string][]string{"guards": newSet(docs.OptionalGuards).minus(set{all}), "warnGuards": docs.WarnGuards} {
		for _, name := range listed {
			if c.guards[name] == nil {
				c.problems.Addf(docs.Position.At(key), "there is no guard %q; %s", name, document.Suggest(name, names))
			}
		}
	}
	for _, name := range names {
		g := c.guards[name]
		warns := g.warns || slices.Contains(docs.WarnGuards, name)
		if warns {
			c.warnGuards = append(c.warnGuards, name)
		}
		if g.optional && !warns && !matchesAny(docs.OptionalGuards, name) {
			c.guardsOff = append(c.guardsOff, g)
		} else {
			c.guardsOn = append(c.guardsOn, g)
		}
	}
	for _, g := range c.guardsOn {
		if !slices.Contains(c.warnGuards, g.name) {
			c.defaultGuardRules = append(c.defaultGuardRules, g.defaults...)
		}
	}
}
