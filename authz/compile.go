package authz

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// The default limits are far above what a busy controller needs.
const (
	defaultRequestsPerSecond = 1000
	defaultInFlight          = 500
	defaultStreams           = 20000
)

// Documents is everything that a Policy is made from, besides the built-ins.
type Documents struct {
	Tenants  []Tenant
	Profiles []Profile
	Guards   []Guard
	// StateNamespace holds Gatehouse's state in this cluster, if any does. No
	// confined or passthrough tenant gets into it.
	StateNamespace string
	// NextStateNamespace holds the state after a restart, if that will move it.
	// It is closed in the same way, since another replica may have restarted.
	NextStateNamespace string
	// UpstreamUser is the name of Gatehouse's own credential. No passthrough
	// member goes upstream under it.
	UpstreamUser string
	// OptionalGuards turns on the built-in guards that are off by default. ["*"]
	// turns on all of them, those of later releases included.
	OptionalGuards []string
	// WatcherRole is the ClusterRole that WatcherUser holds in every namespace.
	// Without one no watch is shared.
	WatcherRole string
	// Position is that of the Gateway's spec, where these are written.
	Position Position
}

type compiler struct {
	policy             *Policy
	guards             map[string]*guard
	problems           document.Problems
	onWrites, onValues checkCompiler
	seen               map[string]Position
	// namings are the ways in which each source's callers go upstream.
	namings []naming
}

type naming struct {
	source string
	*Passthrough
}

func newCompiler() *compiler {
	c := &compiler{
		policy: &Policy{profiles: map[string]*profile{}, members: memberIndex{}, plainMembers: memberIndex{}},
		guards: map[string]*guard{},
		seen:   map[string]Position{},
	}
	c.onWrites = newCheckCompiler(&c.problems, "object", "oldObject", "request")
	c.onValues = newCheckCompiler(&c.problems, "value")
	return c
}

// compiledBuiltins never changes, so reloads share it.
var compiledBuiltins = sync.OnceValue(func() *compiler {
	c := newCompiler()
	for _, b := range Builtins() {
		c.define(b.profiles, b.guards)
		if b.Optional {
			c.guards[b.Name].optional = true
		}
		if !reservedBuiltin(b.Name) {
			delete(c.seen, strings.ToLower(b.Kind)+" "+b.Name)
		}
	}
	mustBeValid(c.problems.Err())
	return c
})

func (c *compiler) define(profiles []Profile, guards []Guard) {
	for _, doc := range profiles {
		if p := c.profile(&doc); c.claim("profile", doc.Metadata.Name, doc.Position) {
			c.policy.profiles[p.name] = p
		}
	}
	for _, doc := range guards {
		if g := c.guard(&doc); c.claim("guard", doc.Metadata.Name, doc.Position) {
			c.guards[g.name] = g
		}
	}
}

// Compile validates the documents and indexes them. Its error lists every
// problem, each with its file, line and remedy.
func Compile(docs Documents) (*Policy, error) {
	c := newCompiler()
	builtins := compiledBuiltins()
	c.policy.stateNamespaces = newSet([]string{docs.StateNamespace, docs.NextStateNamespace}).minus(set{""})
	c.policy.upstreamUser = docs.UpstreamUser
	c.policy.watcherRole = docs.WatcherRole
	if role := docs.WatcherRole; role != "" && nameFault(role) != "" {
		c.problems.Addf(docs.Position.At("upstream"), "the clusterRole %q of sharedWatches %s", role, nameFault(role))
	}
	c.policy.profiles, c.guards, c.seen = maps.Clone(builtins.policy.profiles), maps.Clone(builtins.guards), maps.Clone(builtins.seen)
	c.define(docs.Profiles, docs.Guards)
	c.chooseGuards(docs.OptionalGuards, docs.Position.At("guards"))
	for _, doc := range docs.Tenants {
		c.claim("tenant", doc.Metadata.Name, doc.Position)
		c.tenant(&doc)
	}
	if err := c.problems.Err(); err != nil {
		return nil, err
	}

	p := c.policy
	slices.SortFunc(p.tenants, func(a, b *tenant) int { return cmp.Compare(a.name, b.name) })
	// Only the apiserver knows what a passthrough grant gives, so it must not
	// shadow a grant that is known to allow the request.
	slices.SortFunc(p.grants, func(a, b *Grant) int {
		if a.Passthrough() != b.Passthrough() {
			return cmp.Compare(b.Profile(), a.Profile())
		}
		return cmp.Or(cmp.Compare(a.Tenant(), b.Tenant()), cmp.Compare(a.Profile(), b.Profile()))
	})
	for i, g := range p.grants {
		g.order = i
	}
	return p, nil
}

// claim reports whether the name is valid and its first use for that kind.
// Names become parts of upstream users and groups, so they hold no colon.
func (c *compiler) claim(kind, name string, at Position) bool {
	first, taken := c.seen[kind+" "+name]
	switch {
	case name == "":
		c.problems.Addf(at, "the %s has no name; give it metadata.name", kind)
	case len(name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0:
		c.problems.Addf(at.At("metadata"), "%q cannot name a %s; use at most 63 lower-case letters, digits, dots and hyphens", name, kind)
	case taken:
		c.problems.Addf(at, "%s %q is already defined (%s); give this one another name", kind, name, first)
	default:
		c.seen[kind+" "+name] = at
		return true
	}
	return false
}

func (c *compiler) tenant(doc *Tenant) {
	spec, at := &doc.Spec, doc.Spec.Position
	t := &tenant{name: doc.Metadata.Name, position: doc.Position, passthrough: spec.Passthrough, limits: c.limits(at.At("limits"), spec.Limits)}
	c.policy.tenants = append(c.policy.tenants, t)
	if t.wide = slices.Equal(spec.Namespaces, []string{all}); !t.wide {
		t.namespaces = newSet(spec.Namespaces)
	}
	for _, namespace := range t.namespaces {
		if fault := namespaceFault(namespace); fault != "" {
			c.problems.Addf(at.At("namespaces"), "%q %s", namespace, fault)
		}
	}
	c.keepOutOfState(at.At("namespaces"), t, t.namespaces)
	for _, name := range slices.Sorted(maps.Keys(spec.Params)) {
		if !isParamName(name) || slices.Contains(spec.Params[name], "") {
			c.problems.Addf(at.At("params"), "param %q needs a name of letters, digits and _, and values that are not empty", name)
		}
	}
	if spec.Passthrough != nil {
		c.checkPassthrough(spec.Passthrough)
	}

	unused := maps.Clone(spec.Params)
	use := func(uses paramUses) {
		maps.DeleteFunc(unused, func(name string, _ Param) bool { return uses[name] != nil })
	}
	for _, g := range c.bindGuards(t, spec) {
		use(g.params)
	}
	grants := map[string]*Grant{}
	for _, written := range spec.Members {
		if !c.checkMember(t, &written) {
			continue
		}
		if grants[written.Profile] == nil {
			p := c.policy.profiles[written.Profile]
			grants[written.Profile] = c.grant(t, p, spec)
			if p != nil {
				use(p.params)
			}
		}
		m := &member{Member: written, grant: grants[written.Profile]}
		t.members = append(t.members, m)
		c.policy.members.add(m)
		c.policy.plainMembers.add(plainMember(m))
	}
	t.unusedParams = slices.Sorted(maps.Keys(unused))
}

func (c *compiler) paramReporter(t *tenant, spec *TenantSpec, kind, user string) func(name, fault string) {
	return func(name, fault string) {
		c.problems.Addf(spec.Position.At("params"), "tenant %q: for %s %q the param %s %s", t.name, kind, user, name, fault)
	}
}

func (c *compiler) grant(t *tenant, p *profile, spec *TenantSpec) *Grant {
	g := &Grant{tenant: t, profile: p}
	c.policy.grants = append(c.policy.grants, g)
	needsNamespaces := p == nil || p.clusterRole != ""
	if p == nil {
		g.rules = []*rule{passthroughRule()}
	} else {
		g.upstream = Upstream{User: rbacname.TenantUser(t.name), Groups: []string{rbacname.GrantGroup(t.name, p.name), rbacname.ProfileGroup(p.name)}}
		before := len(c.problems)
		values := p.params.bind(spec.Params, false, c.paramReporter(t, spec, "profile", p.name))
		for _, written := range p.rules {
			if len(c.problems) > before {
				break // one bad param would be reported for every rule
			}
			r, err := written.bind(spec.Params, values)
			if err != nil {
				c.problems.Addf(spec.Position.At("params"), "tenant %q: in rule %d of profile %q, %v", t.name, written.number, p.name, err)
			} else if r != nil {
				c.keepOutOfState(spec.Position.At("members"), t, r.namespaces)
				g.rules, needsNamespaces = append(g.rules, r), needsNamespaces || r.reach == inTenant
			}
		}
	}
	if needsNamespaces && !t.wide && len(t.namespaces) == 0 {
		c.problems.Addf(t.position, `tenant %q has no namespaces for its members to work in; list them under namespaces, or write ["*"] for the whole cluster`, t.name)
	}
	g.rules = append(g.rules, namespaceRules(t, p)...)
	return g
}

func (c *compiler) keepOutOfState(at Position, t *tenant, namespaces set) {
	for _, state := range c.policy.stateNamespaces {
		if !t.wide && namespaces.has(state) {
			c.problems.Addf(at, "tenant %q reaches the namespace %q, which holds Gatehouse's keys; take it out, or move state.namespace and restart first", t.name, state)
		}
	}
}

func (c *compiler) checkMember(t *tenant, m *Member) bool {
	particular := m.User != "" || m.Group != "" || len(m.Claims) > 0
	switch {
	case m.Source == "":
		c.problems.Addf(m.Position, "the member has no source; name the source that vouches for it")
	case !particular && !m.Everyone:
		c.problems.Addf(m.Position, "the member matches nobody; give it a user, a group, claims or everyone: true")
	case particular && m.Everyone:
		c.problems.Addf(m.Position.At("everyone"), "the member has everyone as well as a user, group or claims; keep the one that you mean")
	case t.passthrough != nil && m.Profile != "":
		c.problems.Addf(m.Position.At("profile"), "members of a passthrough tenant have no profile, since the apiserver's RBAC decides; remove it")
	case t.passthrough == nil && m.Profile == "":
		c.problems.Addf(m.Position, "the member has no profile; give it one, such as view or edit")
	case t.passthrough == nil && c.policy.profiles[m.Profile] == nil:
		c.problems.Addf(m.Position.At("profile"), "there is no profile %q; %s", m.Profile, document.Suggest(m.Profile, slices.Sorted(maps.Keys(c.policy.profiles))))
	default:
		return t.passthrough == nil || c.onePassthroughSource(t, m)
	}
	return false
}

// onePassthroughSource keeps names from colliding across sources: whoever
// could choose a name at one source would be that user of another upstream.
func (c *compiler) onePassthroughSource(t *tenant, m *Member) bool {
	own := naming{m.Source, t.passthrough}
	if slices.Contains(c.namings, own) {
		return true
	}
	for _, other := range c.namings {
		switch {
		case other.source == own.source:
		case strings.HasPrefix(own.UsernamePrefix, other.UsernamePrefix) || strings.HasPrefix(other.UsernamePrefix, own.UsernamePrefix):
			c.problems.Addf(m.Position, "users of the sources %q and %q would go upstream with the prefixes %q and %q, so their names could collide; give each source a passthrough tenant with its own usernamePrefix, neither the start of the other",
				other.source, own.source, other.UsernamePrefix, own.UsernamePrefix)
			return false
		case own.canClaimGroupOf(other) || other.canClaimGroupOf(own):
			c.problems.Addf(m.Position, "groups of the sources %q and %q would go upstream with the prefixes %q and %q, so their names could collide; give each its own groupsPrefix, neither the start of the other, or list the groups",
				other.source, own.source, other.GroupsPrefix, own.GroupsPrefix)
			return false
		}
	}
	c.namings = append(c.namings, own)
	return true
}

// canClaimGroupOf leaves alone a group that both list, which is shared on purpose.
func (n naming) canClaimGroupOf(other naming) bool {
	return slices.Contains(n.Groups, all) && slices.ContainsFunc(other.Groups, func(group string) bool {
		return strings.HasPrefix(other.GroupsPrefix+group, n.GroupsPrefix)
	})
}

func (c *compiler) checkPassthrough(p *Passthrough) {
	for _, key := range []struct{ name, prefix string }{{"usernamePrefix", p.UsernamePrefix}, {"groupsPrefix", p.GroupsPrefix}} {
		if Reserved(key.prefix) || strings.ContainsFunc(key.prefix, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
			c.problems.Addf(p.Position.At(key.name), "%s cannot hold spaces or start with system: or gatehouse:; use one such as oidc:", key.name)
		}
	}
	for _, group := range p.Groups {
		if Reserved(p.GroupsPrefix + group) {
			c.problems.Addf(p.Position.At("groups"), "the group %q is reserved and is never passed on; remove it", p.GroupsPrefix+group)
		}
	}
}

func (c *compiler) limits(at Position, l Limits) Limits {
	if min(l.RequestsPerSecond, l.Burst, l.InFlight, l.Streams) < 0 {
		c.problems.Addf(at, "limits cannot be negative; leave a key out for its default")
	}
	l.RequestsPerSecond = cmp.Or(l.RequestsPerSecond, defaultRequestsPerSecond)
	l.Burst = cmp.Or(l.Burst, 2*l.RequestsPerSecond)
	l.InFlight = cmp.Or(l.InFlight, defaultInFlight)
	l.Streams = cmp.Or(l.Streams, defaultStreams)
	return l
}
