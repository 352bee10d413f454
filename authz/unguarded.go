package authz

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// providersGuard has one rule with exceptions, for the kinds that it does not know.
const providersGuard = "capi-providers"

// Advice is a weakness that only the cluster's contents show.
type Advice struct {
	Text, Remedy string
}

// GuardAdvice says where guards leave a cluster's controllers open to tenants.
// Each of served gives a resource's group, name and scope. holdsState says that
// Gatehouse keeps its state in that cluster. The policy must know its roles.
func (p *Policy) GuardAdvice(served []Request, holdsState bool) []Advice {
	var advice []Advice
	for _, g := range p.guardsOff {
		if !p.projectIsAmong(g, served) {
			continue
		}
		kinds, tenants := p.writable(served, g.judges)
		if len(kinds) > 0 {
			advice = append(advice, Advice{
				Text:   fmt.Sprintf("the guard %s is off, and the tenants %s can write %s", g.name, brief(tenants), strings.Join(kinds, ", ")),
				Remedy: fmt.Sprintf("add %[1]s to guards in the Gateway; `gatehouse profile show %[1]s` prints it with its params", g.name),
			})
		}
	}
	advice = append(advice, p.unknownProviders(served)...)
	if holdsState {
		advice = append(advice, p.stateInReach(served)...)
	}
	return advice
}

func (g *guard) judges(kind Request) bool {
	return slices.ContainsFunc(g.rules, func(r *guardRule) bool { return r.judges(kind) })
}

func (r *guardRule) judges(kind Request) bool {
	return slices.ContainsFunc(writesTo(kind), r.matches)
}

func writesTo(kind Request) []*Request {
	var writes []*Request
	for _, verb := range []string{"create", "update", "patch"} {
		write := kind
		write.Verb = verb
		writes = append(writes, &write)
	}
	return writes
}

// projectIsAmong reports whether the guard's controller seems to be installed.
// A guard may also judge Ingresses or Secrets, which every cluster has, or a
// whole domain, in which a cloud may keep kinds that no tenant can write.
func (p *Policy) projectIsAmong(g *guard, served []Request) bool {
	isOfProject := func(kind Request) bool {
		isKubernetes := !strings.Contains(kind.APIGroup, ".") || strings.HasSuffix(kind.APIGroup, ".k8s.io")
		return !isKubernetes && g.judges(kind)
	}
	isNamed := func(kind Request) bool {
		names := func(r *guardRule) bool { return r.judges(kind) && slices.Contains(r.resources, kind.Resource) }
		return isOfProject(kind) && slices.ContainsFunc(g.rules, names)
	}
	if slices.ContainsFunc(served, isNamed) {
		return true
	}
	kinds, _ := p.writable(served, isOfProject)
	return len(kinds) > 0
}

// writable returns the chosen kinds that confined tenants can write, and those tenants.
func (p *Policy) writable(served []Request, chosen func(Request) bool) (kinds, tenants set) {
	writers := map[string]bool{}
	for _, kind := range served {
		if !chosen(kind) {
			continue
		}
		// Params change a rule's names and namespaces, but not its resources.
		answers := map[*profile]bool{}
		written := false
		for _, g := range p.grants {
			if g.tenant.wholeCluster {
				continue
			}
			if _, asked := answers[g.profile]; !asked {
				answers[g.profile] = p.canWrite(g, kind)
			}
			if answers[g.profile] {
				writers[g.tenant.name] = true
				written = true
			}
		}
		if written {
			kinds = append(kinds, kind.target())
		}
	}
	return newSet(kinds), slices.Sorted(maps.Keys(writers))
}

func (p *Policy) canWrite(g *Grant, kind Request) bool {
	writes := writesTo(kind)
	clusterScoped := kind.Scope == ClusterScoped
	if g.profile != nil && g.profile.clusterRole == "" {
		return slices.ContainsFunc(g.profile.rules, func(r *profileRule) bool {
			written := target{r.APIGroups, r.Resources, r.Verbs}
			return r.ClusterScoped == clusterScoped && slices.ContainsFunc(writes, written.matches)
		})
	}
	if clusterScoped {
		return false
	}
	// Only the apiserver knows what a passthrough member may write.
	return g.Passthrough() || slices.ContainsFunc(p.roleRules(g), func(r *rule) bool { return slices.ContainsFunc(writes, r.matches) })
}

func (p *Policy) unknownProviders(served []Request) []Advice {
	providers := compiledBuiltins().guards[providersGuard]
	isUnknown := func(kind Request) bool {
		catchAll := func(r *guardRule) bool { return len(r.written.Except) > 0 && r.judges(kind) }
		knows := func(g *guard) bool { return g != providers && g.judges(kind) }
		return slices.ContainsFunc(providers.rules, catchAll) && !slices.ContainsFunc(p.guardsOn, knows)
	}
	kinds, tenants := p.writable(served, isUnknown)
	if len(kinds) == 0 {
		return nil
	}
	remedy := "write a Guard for those that can name a shared credential, or turn on the guard " + providersGuard + ", which refuses them"
	if slices.Contains(p.guardsOn, providers) {
		remedy = "the guard " + providersGuard + " refuses them; before a tenant's param providerKinds allows one, write a Guard for the credentials that it can name"
	}
	return []Advice{{
		Text:   fmt.Sprintf("no guard knows the Cluster API provider kinds %s, which the tenants %s have rules to write", strings.Join(kinds, ", "), brief(tenants)),
		Remedy: remedy,
	}}
}

// stateInReach assumes that a controller can read every Secret, as each guarded
// one can by default. Gatehouse's credential may not read their bindings.
func (p *Policy) stateInReach(served []Request) []Advice {
	var installed, unguarded []string
	builtins := compiledBuiltins().guards
	for _, name := range slices.Sorted(maps.Keys(builtins)) {
		g := builtins[name]
		if name == "escapes" || !p.projectIsAmong(g, served) {
			continue
		}
		installed = append(installed, name)
		_, writers := p.writable(served, g.judges)
		for _, t := range p.tenants {
			isOff := slices.Contains(p.guardsOff, g) || slices.Contains(t.skipGuards, name)
			if isOff && writers.has(t.name) {
				unguarded = append(unguarded, t.name)
			}
		}
	}
	if len(installed) == 0 {
		return nil
	}
	text := fmt.Sprintf("the state namespace, with Gatehouse's keys, is within reach of the controllers behind the guards %s, which by default can read every Secret", strings.Join(installed, ", "))
	if len(unguarded) > 0 {
		text += fmt.Sprintf("; the tenants %s direct them without those guards", brief(newSet(unguarded)))
	}
	return []Advice{{
		Text:   text,
		Remedy: "keep the state elsewhere, with state.dir or a state.kubeconfig of another cluster; or confine those controllers, and let no param or shared store name that namespace",
	}}
}
