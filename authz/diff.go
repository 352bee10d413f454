package authz

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/authn"
)

// Grants only add. So if any caller's answer changes, it changes for the caller
// that has just what one member asks for, and Diff need try only those.

// Difference is what the callers of one subject gain or lose by one member.
type Difference struct {
	Gains   bool    `json:"gains"`
	Subject Subject `json:"subject"`
	// Cluster, Tenant, Profile and Position are of the member that gives it, or gave it.
	Cluster  string   `json:"cluster,omitempty"`
	Tenant   string   `json:"tenant"`
	Profile  string   `json:"profile,omitempty"`
	Position Position `json:"position"`
	// Terms are the member's own: its end, and its approval.
	Terms []string `json:"terms,omitempty"`
	Parts []Part   `json:"parts"`

	width width
}

// Part is some of a Difference. In its lists, * stands for all that the
// policies do not spell out.
type Part struct {
	// Whole says that it is all that the profile gives in the namespaces, so that
	// Verbs, Resources and Names are empty.
	Whole     bool     `json:"whole,omitempty"`
	Verbs     []string `json:"verbs,omitempty"`
	Resources []string `json:"resources,omitempty"`
	// Names are empty where it is for every name, or every one but those of Except.
	Names  []string `json:"names,omitempty"`
	Except []string `json:"except,omitempty"`
	// Namespaces has "" for what is outside any.
	Namespaces []string `json:"namespaces"`
	// Terms are those under which it is given, or was. They leave out the guards that are no part of the change.
	Terms []string `json:"terms,omitempty"`
	// Instead are the further terms under which the other policy gives it, if it does.
	Instead []string `json:"instead,omitempty"`
}

// width ranks differences.
type width struct{ callers, everywhere, writes, requests int }

// Diff returns who gains and who loses what, the gains first and the widest
// first. For the management cluster's policies it covers every cluster. scopeOf
// is called concurrently, and may return ScopeUnknown. Either both policies know
// the ClusterRoles, or neither does.
func Diff(before, after *Policy, scopeOf func(group, resource string) Scope, now time.Time) []Difference {
	var pairs [][2]*side
	for _, name := range clustersOf(before, after) {
		pairs = append(pairs, changedSides(before.In(name), after.In(name), now)...)
	}
	bySubject := make([][]Difference, len(pairs))
	var work errgroup.Group
	work.SetLimit(runtime.GOMAXPROCS(0))
	for i, pair := range pairs {
		work.Go(func() error {
			bySubject[i] = diffSides(pair[0], pair[1], scopeOf)
			pairs[i] = [2]*side{} // their findings are large
			return nil
		})
	}
	_ = work.Wait() // nothing there fails
	differences := slices.Concat(bySubject...)
	slices.SortStableFunc(differences, func(a, b Difference) int {
		x, y := a.width, b.width
		return cmp.Or(oneIf(b.Gains)-oneIf(a.Gains), y.callers-x.callers, y.everywhere-x.everywhere, y.writes-x.writes, y.requests-x.requests)
	})
	return differences
}

// changedSides returns, for one cluster, both sides of each subject in a tenant that has changed.
func changedSides(before, after *Policy, now time.Time) (pairs [][2]*side) {
	changes := after.ChangesSince(before)
	old, next := before.assumingRoles().withFutureNamespaces(before, after), after.assumingRoles().withFutureNamespaces(before, after)
	subjects := map[string]Subject{}
	for _, m := range slices.Concat(old.current(now), next.current(now)) {
		if changes.tenants.has(m.grant.Tenant()) {
			subjects[m.asSubject().String()] = m.asSubject()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(subjects)) {
		pairs = append(pairs, [2]*side{old.side(subjects[name], now), next.side(subjects[name], now)})
	}
	return pairs
}

func diffSides(was, is *side, scopeOf func(group, resource string) Scope) []Difference {
	words := newVocabulary()
	for _, s := range []*side{was, is} {
		for _, m := range s.members {
			words.addRules(s.policy, m.grant)
			words.addGuards(m.grant.tenant)
		}
	}
	words.each(scopeOf, func(req *Request) {
		had, has := was.ways(req), is.ways(req)
		was.compare(req, had, has)
		is.compare(req, has, had)
	})
	return slices.Concat(is.differences(true), was.differences(false))
}

func oneIf(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// leastCaller has what the subject asks for, and nothing else that a member could name.
func (s Subject) leastCaller() *authn.Identity {
	id := &authn.Identity{Source: s.Source, User: cmp.Or(s.User, "\x00"), Claims: map[string][]string{}}
	if s.Group != "" {
		id.Groups = []string{s.Group}
	}
	for key, value := range s.Claims {
		id.Claims[key] = []string{value}
	}
	return id
}

// side is one subject under one policy, and what it has that the other policy does not give.
type side struct {
	policy  *Policy
	subject Subject
	// members match the subject's least caller. Those among them that name the
	// subject itself have findings; a wider one is reported as its own subject.
	members  []*member
	findings map[*member]*findings
	recorded bool
}

// findings are by namespace, where "" is outside any.
type findings struct {
	// given counts the ways that the member has, and lone holds those that the other side lacks.
	given map[string]int
	lone  map[string][]finding
	// short holds those that the other side has, but with a shortfall.
	short map[string][]finding
	// shared has the names for which the other side does not lack them.
	shared map[place][]string
	width  width
}

type place struct{ namespace, verb, resource string }

type finding struct {
	place
	name, terms, instead string
}

func (p *Policy) side(subject Subject, now time.Time) *side {
	s, id := &side{policy: p, subject: subject, findings: map[*member]*findings{}}, subject.leastCaller()
	p.members.each(id, func(m *member) {
		if expired(m.Expires, now) || p.nameRefusal(m.grant, id.User) != "" {
			return
		}
		s.members = append(s.members, m)
		if m.asSubject().String() == subject.String() {
			s.findings[m] = &findings{given: map[string]int{}, lone: map[string][]finding{}, short: map[string][]finding{}, shared: map[place][]string{}}
		}
	})
	s.recorded = p.Records(id, now)
	return s
}

func (s *side) ways(req *Request) (ways []way) {
	if s.recorded && req.isNodeProxy() {
		return nil
	}
	for _, m := range s.members {
		ways = append(ways, s.policy.waysOf(m, req)...)
	}
	return ways
}

// compare notes each of own ways that none of the other side's covers.
func (s *side) compare(req *Request, own, others []way) {
	namespace, name := req.Namespace, req.Name
	if isNamespaces(req.APIGroup, req.Resource) && name != all {
		namespace, name = name, ""
	}
	for i := range own {
		w := &own[i]
		f := s.findings[w.member]
		if f == nil {
			continue
		}
		at := place{namespace, req.Verb, req.target()}
		if req.Resource == "" {
			at.resource = "/" + strings.TrimPrefix(req.Path, "/")
		}
		shortfall, isShared := w.leastShortfall(others, req)
		// Every profile gives these, so that sharing them leaves a gain whole.
		comesWithAny := req.open() || (isNamespaces(req.APIGroup, req.Resource) && req.reads())
		if !isShared || !comesWithAny {
			f.given[namespace]++
		}
		if len(shortfall) > 0 {
			f.short[namespace] = append(f.short[namespace], finding{place: at, name: name, instead: strings.Join(shortfall, "\n")})
		}
		if isShared {
			if name != all && name != "" {
				f.shared[at] = append(f.shared[at], name)
			}
			continue
		}
		nearest, instead := w.nearest(others)
		f.lone[namespace] = append(f.lone[namespace], finding{at, name, strings.Join(w.termsBeside(nearest), "\n"), strings.Join(instead, "\n")})
		f.width.requests++
		f.width.everywhere |= oneIf(namespace == all)
		f.width.writes |= oneIf(!req.reads())
	}
}

// terms words some of a way's conditions, and its end and its approval unless beside has them too.
func (w *way) terms(conditions []requirement, beside *way) (terms []string) {
	for _, text := range textsOf(conditions) {
		terms = append(terms, "if "+text)
	}
	if !w.Expires.IsZero() && (beside == nil || !earlierEnd(w.Expires, beside.Expires).Equal(beside.Expires)) {
		terms = append(terms, "until "+w.Expires.UTC().Format(time.RFC3339))
	}
	if w.member.OnRequest != nil && (beside == nil || !w.member.OnRequest.covers(beside.member.OnRequest)) {
		terms = append(terms, w.member.OnRequest.describe())
	}
	return terms
}

// nearest returns the one among the other side's ways that has the fewest further
// terms, and those terms. One that rests on another role, or on passthrough, is not near.
func (w *way) nearest(others []way) (nearest *way, further []string) {
	for i := range others {
		lacking := others[i].lacks(w)
		if restsOnRBAC(lacking) && restsOnRBAC(w.conditions) {
			continue
		}
		terms := others[i].terms(lacking, w)
		if len(terms) == 0 {
			terms = []string{termUnstamped}
		}
		if nearest == nil || len(terms) < len(further) {
			nearest, further = &others[i], terms
		}
	}
	return nearest, further
}

func restsOnRBAC(conditions []requirement) bool {
	return slices.ContainsFunc(conditions, func(c requirement) bool { return c.kind == onRBAC })
}

// termsBeside words the conditions that a reader needs to tell w from the other side's nearest way, if any.
func (w *way) termsBeside(nearest *way) []string {
	telling := slices.DeleteFunc(slices.Clone(w.conditions), func(c requirement) bool {
		if nearest == nil {
			return c.kind == byGuard
		}
		return c.kind != onRBAC && nearest.has(c)
	})
	return w.terms(telling, w)
}

func (s *side) differences(gains bool) (differences []Difference) {
	for _, m := range s.members {
		f := s.findings[m]
		if f == nil || len(f.lone)+len(f.short) == 0 {
			continue
		}
		if len(f.lone) == 0 {
			f.lone = f.short
		}
		f.width.callers = oneIf(m.User == "") + oneIf(m.Everyone)
		bare := way{Option: Option{Membership: Membership{Expires: m.Expires, member: m}}}
		differences = append(differences, Difference{
			Gains: gains, Subject: s.subject, Cluster: m.grant.Cluster(), Tenant: m.grant.Tenant(), Profile: m.grant.Profile(), Position: m.Position,
			Terms: bare.terms(nil, nil), Parts: f.parts(), width: f.width,
		})
	}
	return differences
}

// parts joins findings: names first, and then verbs, resources and namespaces.
func (f *findings) parts() []Part {
	var parts []Part
	for _, namespace := range slices.Sorted(maps.Keys(f.lone)) {
		lone := f.lone[namespace]
		if namespace == "" && len(f.lone) > 1 && !slices.ContainsFunc(lone, finding.worthSaying) {
			continue
		}
		sameInstead := !slices.ContainsFunc(lone, func(x finding) bool { return x.instead != lone[0].instead })
		if len(lone) == f.given[namespace] && sameInstead {
			parts = append(parts, Part{Whole: true, Namespaces: []string{namespace}, Instead: lines(lone[0].instead)})
			continue
		}
		parts = append(parts, join(f.partsOf(lone), func(p *Part) *[]string { return &p.Verbs })...)
	}
	parts = join(parts, func(p *Part) *[]string { return &p.Resources })
	parts = join(parts, func(p *Part) *[]string { return &p.Namespaces })
	slices.SortStableFunc(parts, func(a, b Part) int { return oneIf(b.Whole) - oneIf(a.Whole) })
	return parts
}

// partsOf gives one part to the findings that differ only by name.
func (f *findings) partsOf(lone []finding) (parts []Part) {
	var order []finding
	names := map[finding][]string{}
	for _, x := range lone {
		name := x.name
		x.name = ""
		if names[x] == nil {
			order = append(order, x)
		}
		names[x] = append(names[x], name)
	}
	for _, x := range order {
		part := Part{Verbs: []string{x.verb}, Resources: []string{x.resource}, Namespaces: []string{x.namespace}, Terms: lines(x.terms), Instead: lines(x.instead)}
		if own := newSet(names[x]); own.has(all) {
			part.Except = newSet(f.shared[x.place]).minus(own)
		} else {
			part.Names = own.minus(set{""})
		}
		parts = append(parts, part)
	}
	return parts
}

// worthSaying is false for discovery and the list of Namespaces, which come with any namespace.
func (x finding) worthSaying() bool {
	isDiscovery := x.verb == "get" && isOpenPath(x.resource) && strings.HasPrefix(x.resource, "/")
	return !isDiscovery && (x.resource != "namespaces" || !(&Request{Verb: x.verb}).readsCollection())
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// join unites the parts that differ only in one list.
func join(parts []Part, list func(*Part) *[]string) (joined []Part) {
	positions := map[string]int{}
	for _, part := range parts {
		rest := part
		*list(&rest) = nil
		key := fmt.Sprintf("%t %q", rest.Whole, [][]string{rest.Verbs, rest.Resources, rest.Names, rest.Except, rest.Namespaces, rest.Terms, rest.Instead})
		i, known := positions[key]
		if !known {
			i, positions[key] = len(joined), len(joined)
			joined = append(joined, rest)
		}
		*list(&joined[i]) = append(*list(&joined[i]), *list(&part)...)
	}
	for i := range joined {
		*list(&joined[i]) = newSet(*list(&joined[i]))
	}
	return joined
}
