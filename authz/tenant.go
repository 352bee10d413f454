package authz

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
)

// The default limits are far above what a busy controller needs.
const (
	defaultRequestsPerSecond = 1000
	defaultInFlight          = 500
	defaultStreams           = 20000
)

// tenant is a Tenant with its params filled into its profiles and guards.
type tenant struct {
	name         string
	hasValidName bool
	position     Position
	origin       Origin
	defs         *definitions
	// cluster is "" for the management cluster.
	cluster string
	// wholeCluster marks a tenant with the namespaces ["*"], which lists none.
	wholeCluster bool
	// namespaces are the listed ones, the selected ones and the owned ones,
	// which its members have made. named are the listed ones and its rules'.
	namespaces, listed, owned, named set
	// only has the member's patterns, in a grant's view of the tenant.
	only        set
	selector    *namespaceSelector
	selfService *SelfService
	baseline    *TenantBaseline
	suspended   bool
	// lastResolved saves work while a tenant's namespaces stay the same.
	lastResolved *atomic.Pointer[tenant]

	limits      Limits
	passthrough *Passthrough
	members     []*member
	grants      []*Grant
	guards      []*guardRule
	skipGuards  []string
	// warnGuards are the rules of its guards in warn mode. trying marks the view in which they stand for guards.
	warnGuards []*guardRule
	trying     bool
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
	if spec.Cluster != "" {
		d = d.workloads()
	}
	t := &tenant{
		name: doc.Metadata.Name, position: doc.Position, origin: doc.Origin, defs: d, lastResolved: &atomic.Pointer[tenant]{},
		cluster: spec.Cluster, passthrough: spec.Passthrough, skipGuards: spec.SkipGuards, suspended: spec.Suspended,
	}
	c := &tenantCompiler{defs: d, spec: spec, tenant: t, unusedParams: maps.Clone(spec.Params)}
	t.hasValidName = checkName("tenant", t.name, t.position, &c.problems)
	c.checkCluster()
	c.setLimits()
	c.setNamespaces()
	c.setSelector()
	c.setBaseline()
	c.setSelfService()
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
		if c.spec.NamespaceSelector != nil || c.spec.SelfService != nil || c.spec.Baseline != nil {
			c.problems.Addf(at, `a tenant with the namespaces ["*"] has no namespaceSelector, selfService or baseline; remove them, or list its namespaces`)
		}
		return
	}
	t.listed = newSet(c.spec.Namespaces)
	t.namespaces = t.listed
	c.keepSetOutOfReserved(at, t.listed)
	for _, namespace := range t.namespaces {
		if fault := namespaceFault(namespace); fault != "" {
			c.problems.Addf(at, "%q %s", namespace, fault)
		}
	}
	c.name(at, t.namespaces)
}

// keepSetOutOfReserved is for namespaces that a set's values may have shaped.
func (c *tenantCompiler) keepSetOutOfReserved(at Position, namespaces set) {
	for _, namespace := range namespaces {
		if c.tenant.origin.Set != "" && c.defs.reserved(namespace) {
			c.problems.Addf(at, "tenant %q reaches the namespace %q, which is closed to sets; write a Tenant of its own if that is meant", c.tenant.name, namespace)
		}
	}
}

// name notes namespaces that the tenant lists or has rules in.
func (c *tenantCompiler) name(at Position, namespaces set) {
	c.tenant.named = append(c.tenant.named, namespaces...)
	// For a file, apply refuses this, since a flag may name another ServiceAccount.
	isFixed := c.tenant.origin.UID != "" || c.tenant.cluster != ""
	if isFixed && namespaces.has(c.defs.homeNamespace) {
		c.problems.Addf(at, "tenant %q reaches the namespace %q, and could take Gatehouse's ServiceAccount there; take it out", c.tenant.name, c.defs.homeNamespace)
	}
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
	t := c.tenant
	for _, name := range t.skipGuards {
		if c.defs.guards[name] == nil {
			c.problems.Addf(c.spec.Position.At("skipGuards"), "there is no guard %q; %s", name, document.Suggest(name, slices.Sorted(maps.Keys(c.defs.guards))))
		}
	}
	for _, g := range c.defs.guardsOn {
		if t.wholeCluster || slices.Contains(t.skipGuards, g.name) {
			continue
		}
		rules := c.bindGuard(g)
		if c.defs.warnGuards.has(g.name) {
			t.warnGuards = append(t.warnGuards, rules...)
			c.digests = append(c.digests, modeWarn)
		} else {
			t.guards = append(t.guards, rules...)
		}
		c.use(g.name, g.digest, g.params)
	}
	// Most tenants can share one list, which the collector then scans once.
	if slices.Equal(t.guards, c.defs.defaultGuardRules) {
		t.guards = slices.Clip(c.defs.defaultGuardRules)
	}
}

// refuseChosen is for a param that would let an object's name open what is not the tenant's.
func (c *tenantCompiler) refuseChosen(param, kind, name string) {
	c.paramReporter(kind, name)(param, "reaches beyond the tenant's namespaces, and whoever names the set's object chooses it; write ${namespace}.${name} in it, or a fixed value")
}

// addMembers also makes one grant for each profile and list of namespaces that they name.
func (c *tenantCompiler) addMembers() {
	type grantKey struct{ profile, only string }
	t, grants, rules := c.tenant, map[grantKey]*Grant{}, map[string][]*rule{}
	valid := slices.DeleteFunc(slices.Clone(c.spec.Members), func(m Member) bool { return !c.checkMember(&m) })
	for _, written := range valid {
		if _, bound := rules[written.Profile]; !bound {
			rules[written.Profile] = c.bindProfile(c.defs.profiles[written.Profile])
		}
	}
	t.named = newSet(t.named)
	for _, written := range valid {
		if written.OnRequest != nil {
			written.OnRequest.check(&c.problems)
		}
		only := c.memberNamespaces(&written)
		key := grantKey{written.Profile, strings.Join(only, " ")}
		if grants[key] == nil {
			grants[key] = t.newGrant(c.defs.profiles[written.Profile], only, rules[written.Profile])
			t.grants = append(t.grants, grants[key])
		}
		written.Record = written.Record || c.spec.Record
		t.members = append(t.members, newMember(written, grants[key]))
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
	case c.defs.brokenProfiles.has(m.Profile):
		c.problems.Addf(m.Position.At("profile"), "the profile %q is broken; `kubectl describe profiles.gatehouse.dev %[1]s` says why", m.Profile)
	case !passthrough && c.defs.profiles[m.Profile] == nil:
		c.problems.Addf(m.Position.At("profile"), "there is no profile %q; %s", m.Profile, document.Suggest(m.Profile, slices.Sorted(maps.Keys(c.defs.profiles))))
	default:
		return true
	}
	return false
}

// bindProfile returns a profile's own rules for the tenant. In a passthrough tenant p is nil.
func (c *tenantCompiler) bindProfile(p *profile) []*rule {
	t, rules := c.tenant, []*rule{passthroughRule()}
	if p != nil {
		rules = c.bindRules(p)
		c.use(p.name, p.digest, p.params)
	}
	bindsRole := p != nil && p.clusterRole != ""
	needsNamespaces := bindsRole || slices.ContainsFunc(rules, (*rule).followsTenant)
	if needsNamespaces && t.confined() && len(t.namespaces) == 0 && !t.changeable() {
		c.problems.Addf(t.position, `tenant %q has no namespaces for its members to work in; list them under namespaces, or write ["*"] for the whole cluster`, t.name)
	}
	return rules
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
			c.checkReach(p, r)
			rules = append(rules, r)
		}
	}
	return rules
}

// checkReach judges where the tenant's params have taken a rule.
func (c *tenantCompiler) checkReach(p *profile, r *rule) {
	at, written := c.spec.Position.At("members"), r.written
	c.name(at, r.namespaces)
	c.keepSetOutOfReserved(at, r.namespaces.minus(newSet(written.Namespaces)))
	for _, chosen := range c.tenant.origin.ChosenParams {
		if !r.followsTenant() && written.refersTo(chosen) {
			c.refuseChosen(chosen, "profile", p.name)
		}
	}
}
