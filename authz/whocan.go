package authz

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/claimname"
	"gatehouse.dev/gatehouse/internal/printable"
)

// Access is one rule by which one member can do something. In its lists, *
// stands for all.
type Access struct {
	// Cluster is empty for the management cluster.
	Cluster string  `json:"cluster,omitempty"`
	Tenant  string  `json:"tenant"`
	Member  Subject `json:"member"`
	// Position is the member's.
	Position Position `json:"position"`
	Profile  string   `json:"profile,omitempty"`
	Rule     Located  `json:"rule"`

	Verbs     []string `json:"verbs"`
	Resources []string `json:"resources"`
	// Namespaces are empty for what is outside any.
	Namespaces []string `json:"namespaces,omitempty"`
	Names      []string `json:"names,omitempty"`
	// Conditions must all hold.
	Conditions []string `json:"conditions,omitempty"`

	Expires time.Time `json:"expires,omitzero"`
	// Approval has the terms of a member that is on request.
	Approval string `json:"approval,omitempty"`
	// Passthrough says that the answer is the apiserver's.
	Passthrough bool `json:"passthrough,omitempty"`
	Recorded    bool `json:"recorded,omitempty"`
}

// Subject is the callers that a member matches.
type Subject struct {
	Source   string            `json:"source"`
	User     string            `json:"user,omitempty"`
	Group    string            `json:"group,omitempty"`
	Claims   map[string]string `json:"claims,omitempty"`
	Everyone bool              `json:"everyone,omitempty"`
}

// String describes the callers, as in "group oncall of corp". No two subjects read alike.
func (s Subject) String() string {
	written := (&member{Member: Member{User: s.User, Group: s.Group, Claims: s.Claims, Everyone: s.Everyone}}).quoted().String()
	return strings.TrimPrefix(written, "source , ") + " of " + s.Source
}

// quoted returns a member to describe, in which no name can pass for several conditions.
func (m *member) quoted() *member {
	q := Member{Source: m.Source, User: quoteIf(m.User, ","), Group: quoteIf(m.Group, ","), Everyone: m.Everyone, Claims: map[string]string{}}
	for claim, value := range m.Claims {
		q.Claims[quoteIf(claim, ",=")] = quoteIf(value, ",")
	}
	return &member{Member: q}
}

// quoteIf quotes text that has one of the separators, or that would not print as it is.
func quoteIf(text, separators string) string {
	if strings.ContainsAny(text, separators+`"`) || printable.Line(text) != text {
		return strconv.Quote(text)
	}
	return text
}

// asSubject spells each claim in one way.
func (m *member) asSubject() Subject {
	s := Subject{Source: m.Source, User: m.User, Group: m.Group, Everyone: m.Everyone}
	for claim, value := range m.Claims {
		if s.Claims == nil {
			s.Claims = map[string]string{}
		}
		s.Claims[claimname.Key(claim)] = value
	}
	return s
}

func (m *member) access(o *Option) Access {
	g := m.grant
	return Access{
		Cluster: g.Cluster(), Tenant: g.Tenant(), Member: m.asSubject(), Position: m.Position, Profile: g.Profile(), Rule: o.describeRule(),
		Expires: m.Expires, Approval: m.OnRequest.describe(), Passthrough: g.Passthrough(), Recorded: m.Record,
	}
}

// WhoCan returns every way in which a member could make a request at a time. A
// namespace or a name that the request leaves out stands for any. The
// management cluster's policy answers for every cluster, as it does in Review.
func (p *Policy) WhoCan(req Request, now time.Time) (found []Access) {
	for _, name := range clustersOf(p) {
		found = append(found, p.In(name).whoCanHere(req, now)...)
	}
	return found
}

func (p *Policy) whoCanHere(req Request, now time.Time) (found []Access) {
	p = p.assumingRoles().withFutureNamespaces(p)
	for _, m := range p.current(now) {
		places := []Request{req}
		if req.Resource != "" {
			words := newVocabulary()
			words.addRules(p, m.grant)
			places = words.places(req)
		}
		found = append(found, p.accessOf(m, places)...)
	}
	return found
}

// accessOf gives one entry for each rule, list of conditions and list of names.
func (p *Policy) accessOf(m *member, places []Request) (found []Access) {
	var entries []Access
	var names []map[string][]string // by namespace
	positions := map[[2]string]int{}
	for _, place := range places {
		req := place.normalized()
		for _, w := range p.waysOf(m, &req) {
			conditions := textsOf(w.conditions)
			id := [2]string{w.describeRule().String(), strings.Join(conditions, "\n")}
			i, known := positions[id]
			if !known {
				i, positions[id] = len(entries), len(entries)
				entry := m.access(&w.Option)
				entry.Verbs, entry.Resources, entry.Conditions = []string{req.Verb}, []string{cmp.Or(req.Path, req.target())}, conditions
				entries, names = append(entries, entry), append(names, map[string][]string{})
			}
			names[i][place.Namespace] = append(names[i][place.Namespace], place.Name)
		}
	}
	for i, entry := range entries {
		byNames := map[string][]string{}
		for namespace, inNamespace := range names[i] {
			text := strings.Join(collapse(inNamespace), "\n")
			byNames[text] = append(byNames[text], namespace)
		}
		for _, text := range slices.Sorted(maps.Keys(byNames)) {
			entry.Names, entry.Namespaces = set(strings.Split(text, "\n")).minus(set{""}), collapse(byNames[text]).minus(set{""})
			found = append(found, p.withStateException(entry, m))
		}
	}
	return found
}

// collapse takes the stand-in for all other words, with any of them, for all.
func collapse(words []string) set {
	if slices.Contains(words, all) {
		return set{all}
	}
	return newSet(words)
}

func (p *Policy) withStateException(entry Access, m *member) Access {
	if slices.Contains(entry.Namespaces, all) && !m.grant.tenant.reachesState() && len(p.stateNamespaces) > 0 {
		entry.Conditions = append(slices.Clip(entry.Conditions), "it is not in "+strings.Join(p.stateNamespaces, " or "))
	}
	return entry
}

// Review returns every rule of every member at a time or, given a namespace,
// those that hold there. It names the guards and does not subtract what they
// deny, which WhoCan does.
func (p *Policy) Review(namespace string, now time.Time) (found []Access) {
	for _, name := range clustersOf(p) {
		found = append(found, p.In(name).reviewHere(namespace, now)...)
	}
	return found
}

func (p *Policy) reviewHere(namespace string, now time.Time) (found []Access) {
	p = p.assumingRoles().withFutureNamespaces(p)
	for _, m := range p.current(now) {
		g := m.grant
		for _, r := range slices.Concat(p.roleRules(g), g.rules, selfServiceRules(g.tenant)) {
			entry, gives := p.reviewRule(m, r)
			if gives && namespace != "" {
				closed := p.stateNamespaces.has(namespace) && !g.tenant.reachesState()
				gives, entry.Namespaces = matchesAny(entry.Namespaces, namespace) && !closed, []string{namespace}
			}
			if gives {
				found = append(found, p.withStateException(entry, m))
			}
		}
	}
	return found
}

func selfServiceRules(t *tenant) []*rule {
	if t.selfService == nil || len(t.owned) == 0 {
		return nil
	}
	return []*rule{{target: target{[]string{""}, []string{"namespaces"}, []string{"create", "delete"}}, reach: inCluster, names: t.owned, selfService: true}}
}

func (p *Policy) reviewRule(m *member, r *rule) (entry Access, gives bool) {
	t := m.grant.tenant
	o := Option{Membership: Membership{Grant: m.grant, member: m}, rule: r, checks: r.checks}
	entry = m.access(&o)
	entry.Verbs, entry.Names = r.verbs, set{all}
	if r.names != nil {
		entry.Names = r.names.minus(set{noNamespace})
	}
	for _, group := range r.groups {
		for _, pattern := range r.resources {
			resource, subresource, _ := strings.Cut(pattern, "/")
			entry.Resources = append(entry.Resources, Request{APIGroup: group, Resource: resource, Subresource: subresource}.target())
		}
	}
	if t.wholeCluster {
		for _, path := range r.paths {
			entry.Resources = append(entry.Resources, "/"+strings.TrimPrefix(path, "/"))
		}
	}
	switch {
	case r.everywhere(t):
		entry.Namespaces = []string{all}
	case r.reach != inCluster:
		entry.Namespaces = r.listed(t)
	}

	named := Request{Verb: "get", Name: all}
	if len(r.names) > 0 {
		named.Name = r.names[0]
	}
	entry.Conditions = textsOf(o.conditionsFor(&named))
	if len(r.labels) > 0 {
		entry.Conditions = append(entry.Conditions, "it has the labels "+r.labels.String())
	}
	if guards := guardsNear(t, r); len(guards) > 0 {
		entry.Conditions = append(entry.Conditions, "the guards "+strings.Join(guards, ", ")+" let it through")
	}
	if t.suspended {
		entry.Conditions = append(entry.Conditions, "it only reads, since the tenant is suspended")
	}
	hasPlace := r.reach == inCluster || len(entry.Namespaces) > 0
	return entry, hasPlace && len(entry.Names) > 0 && len(entry.Resources) > 0
}

// guardsNear returns the guards that could judge a request that the rule gives.
func guardsNear(t *tenant, r *rule) set {
	meet := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(x string) bool {
			x, _, _ = strings.Cut(x, "/")
			return slices.ContainsFunc(b, func(y string) bool {
				y, _, _ = strings.Cut(y, "/")
				return matchesSuffix(x, y) || matchesSuffix(y, x)
			})
		})
	}
	var names []string
	for _, g := range t.guards {
		sameVerb := meet(g.verbs, r.verbs) || (slices.Contains(g.verbs, "delete") && slices.Contains(r.verbs, "deletecollection"))
		if sameVerb && meet(g.groups, r.groups) && meet(g.resources, r.resources) && (!r.selfService || g.guard.name != escapesGuard) {
			names = append(names, g.guard.name)
		}
	}
	return newSet(names)
}
