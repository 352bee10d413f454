package authz

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// The default limits are far above what a busy controller needs.
const (
	defaultRequestsPerSecond = 1000
	defaultInFlight          = 500
	defaultStreams           = 20000
)

// tenant is a Tenant with its params filled into its profiles and guards.
type tenant struct {
	name     string
	position Position
	// wholeCluster marks a tenant with the namespaces ["*"], which lists none.
	wholeCluster bool
	namespaces   set
	limits       Limits
	passthrough  *Passthrough
	members      []*member
	grants       []*Grant
	guards       []*guardRule
	skipGuards   []string
	// unusedParams are those that none of its profiles and guards refer to.
	unusedParams []string
	// digest covers its document, and those of its profiles and guards.
	digest digest.Sum
}

// confined reports whether the tenant is limited to the namespaces that it lists.
func (t *tenant) confined() bool { return !t.wholeCluster }

func (t *tenant) covers(namespace string) bool { return t.wholeCluster || t.namespaces.has(namespace) }

// reachesState reports whether the tenant may have the namespace of Gatehouse's
// keys. A passthrough member may not, whatever RBAC gives its name.
func (t *tenant) reachesState() bool { return t.wholeCluster && t.passthrough == nil }

// tenantCompiler compiles one tenant. It only reads the definitions.
type tenantCompiler struct {
	defs     *definitions
	spec     *TenantSpec
	tenant   *tenant
	problems document.Problems
	// unusedParams and digests follow the profiles and guards as they are bound.
	unusedParams map[string]Param
	digests      []string
}

// compileTenant returns a tenant, which is incomplete if there are problems.
func (d *definitions) compileTenant(doc *Tenant) (*tenant, document.Problems) {
	spec := &doc.Spec
	t := &tenant{name: doc.Metadata.Name, position: doc.Position, passthrough: spec.Passthrough, skipGuards: spec.SkipGuards}
	c := &tenantCompiler{defs: d, spec: spec, tenant: t, unusedParams: maps.Clone(spec.Params)}
	c.setLimits()
	c.setNamespaces()
	c.checkParams()
	if t.passthrough != nil {
		t.passthrough.check(&c.problems)
	}
	c.bindGuards()
	c.addMembers()
	t.unusedParams = slices.Sorted(maps.Keys(c.unusedParams))
	t.digest = digestOf(struct {
		Spec *TenantSpec
		Uses []string
	}{spec, c.digests})
	return t, c.problems
}

// use notes that the tenant depends on a profile or a guard.
func (c *tenantCompiler) use(name string, sum digest.Sum, uses paramUses) {
	c.digests = append(c.digests, name, sum.String())
	maps.DeleteFunc(c.unusedParams, func(param string, _ Param) bool { return uses[param] != nil })
}

func (c *tenantCompiler) setLimits() {
	l := c.spec.Limits
	if min(l.RequestsPerSecond, l.Burst, l.InFlight, l.Streams) < 0 {
		c.problems.Addf(c.spec.Position.At("limits"), "limits cannot be negative; leave a key out for its default")
	}
	l.RequestsPerSecond = cmp.Or(l.RequestsPerSecond, defaultRequestsPerSecond)
	l.Burst = cmp.Or(l.Burst, 2*l.RequestsPerSecond)
	l.InFlight = cmp.Or(l.InFlight, defaultInFlight)
	l.Streams = cmp.Or(l.Streams, defaultStreams)
	c.tenant.limits = l
}

func (c *tenantCompiler) setNamespaces() {
	t, at := c.tenant, c.spec.Position.At("namespaces")
	t.wholeCluster = slices.Equal(c.spec.Namespaces, []string{all})
	if t.wholeCluster {
		return
	}
	t.namespaces = newSet(c.spec.Namespaces)
	for _, namespace := range t.namespaces {
		if fault := namespaceFault(namespace); fault != "" {
			c.problems.Addf(at, "%q %s", namespace, fault)
		}
	}
	c.keepOutOfState(at, t.namespaces)
}

func (c *tenantCompiler) keepOutOfState(at Position, namespaces set) {
	for _, state := range c.defs.stateNamespaces {
		if c.tenant.confined() && namespaces.has(state) {
			c.problems.Addf(at, "tenant %q reaches the namespace %q, which holds Gatehouse's keys; take it out, or move state.namespace and restart first", c.tenant.name, state)
		}
	}
}

func (c *tenantCompiler) checkParams() {
	for _, name := range slices.Sorted(maps.Keys(c.spec.Params)) {
		if !isParamName(name) || slices.Contains(c.spec.Params[name], "") {
			c.problems.Addf(c.spec.Position.At("params"), "param %q needs a name of letters, digits and _, and values that are not empty", name)
		}
	}
}

func (c *tenantCompiler) paramReporter(kind, name string) func(param, fault string) {
	return func(param, fault string) {
		c.problems.Addf(c.spec.Position.At("params"), "tenant %q: for %s %q the param %s %s", c.tenant.name, kind, name, param, fault)
	}
}

// bindGuards gives the tenant the rules of the guards that hold for it.
func (c *tenantCompiler) bindGuards() {
	t, params := c.tenant, c.spec.Params
	for _, name := range t.skipGuards {
		if c.defs.guards[name] == nil {
			c.problems.Addf(c.spec.Position.At("skipGuards"), "there is no guard %q; %s", name, document.Suggest(name, slices.Sorted(maps.Keys(c.defs.guards))))
		}
	}
	for _, g := range c.defs.guardsOn {
		if t.wholeCluster || slices.Contains(t.skipGuards, g.name) {
			continue
		}
		rules := g.defaults
		if len(params) > 0 {
			rules = g.bind(g.params.bind(params, true, c.paramReporter("guard", g.name)))
		}
		t.guards = append(t.guards, rules...)
		c.use(g.name, g.digest, g.params)
	}
}

// addMembers also makes one grant for each profile that they name.
func (c *tenantCompiler) addMembers() {
	t, grants := c.tenant, map[string]*Grant{}
	for _, written := range c.spec.Members {
		if !c.checkMember(&written) {
			continue
		}
		g := grants[written.Profile]
		if g == nil {
			g = c.grant(c.defs.profiles[written.Profile])
			grants[written.Profile] = g
			t.grants = append(t.grants, g)
		}
		t.members = append(t.members, &member{Member: written, grant: g})
	}
}

func (c *tenantCompiler) checkMember(m *Member) bool {
	particular := m.User != "" || m.Group != "" || len(m.Claims) > 0
	passthrough := c.tenant.passthrough != nil
	switch {
	case m.Source == "":
		c.problems.Addf(m.Position, "the member has no source; name the source that vouches for it")
	case !particular && !m.Everyone:
		c.problems.Addf(m.Position, "the member matches nobody; give it a user, a group, claims or everyone: true")
	case particular && m.Everyone:
		c.problems.Addf(m.Position.At("everyone"), "the member has everyone as well as a user, group or claims; keep the one that you mean")
	case passthrough && m.Profile != "":
		c.problems.Addf(m.Position.At("profile"), "members of a passthrough tenant have no profile, since the apiserver's RBAC decides; remove it")
	case !passthrough && m.Profile == "":
		c.problems.Addf(m.Position, "the member has no profile; give it one, such as view or edit")
	case !passthrough && c.defs.profiles[m.Profile] == nil:
		c.problems.Addf(m.Position.At("profile"), "there is no profile %q; %s", m.Profile, document.Suggest(m.Profile, slices.Sorted(maps.Keys(c.defs.profiles))))
	default:
		return true
	}
	return false
}

// grant binds a profile to the tenant. In a passthrough tenant p is nil.
func (c *tenantCompiler) grant(p *profile) *Grant {
	t, defs := c.tenant, c.defs
	g := &Grant{tenant: t, profile: p}
	g.viewDigest = sync.OnceValue(func() digest.Sum { return defs.viewDigest(g) })
	if p == nil {
		g.rules = []*rule{passthroughRule()}
	} else {
		g.identity = Upstream{User: rbacname.TenantUser(t.name), Groups: []string{rbacname.GrantGroup(t.name, p.name), rbacname.ProfileGroup(p.name)}}
		g.rules = c.bindRules(p)
		c.use(p.name, p.digest, p.params)
	}

	needsNamespaces := g.clusterRole() != "" || slices.ContainsFunc(g.rules, (*rule).followsTenant)
	if needsNamespaces && t.confined() && len(t.namespaces) == 0 {
		c.problems.Addf(t.position, `tenant %q has no namespaces for its members to work in; list them under namespaces, or write ["*"] for the whole cluster`, t.name)
	}
	g.rules = append(g.rules, namespaceRules(t, p)...)
	return g
}

// bindRules fills the tenant's params into a profile's own rules.
func (c *tenantCompiler) bindRules(p *profile) []*rule {
	before := len(c.problems)
	values := p.params.bind(c.spec.Params, false, c.paramReporter("profile", p.name))
	var rules []*rule
	for _, written := range p.rules {
		if len(c.problems) > before {
			break // one bad param would be reported for every rule
		}
		r, err := written.bind(c.spec.Params, values)
		if err != nil {
			c.problems.Addf(c.spec.Position.At("params"), "tenant %q: in rule %d of profile %q, %v", c.tenant.name, written.number, p.name, err)
		} else if r != nil {
			c.keepOutOfState(c.spec.Position.At("members"), r.namespaces)
			rules = append(rules, r)
		}
	}
	return rules
}
