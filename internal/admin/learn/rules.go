package learn

import (
	"maps"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/authz"
)

// The comments that say why a rule is as it is.
const (
	noteHelm         = "Helm numbers the records of a release, so they are matched by their labels."
	noteEvents       = "Each Event has a new name, and is patched when it repeats."
	noteStamped      = "Others of its kind record Events here too, so Gatehouse labels its own."
	noteNamespace    = "`gatehouse apply` creates the namespaces that a tenant lists or has rules in."
	noteInferred     = "The log has no name for its create, as with an aggregated API, so these are the names that appeared. If it uses generateName, remove them."
	noteLease        = "Whoever takes a Lease first has to create it."
	noteApply        = "An apply creates its object if that is absent."
	noteTooMany      = "Any name, since it used more than a few."
	noteGenerated    = "Any name, since it used names that look generated."
	noteUnnamed      = "Any name, since the log has none for a create, as with generateName."
	noteOwnNamespace = "Any name, since it acts on what it watches in a namespace of its own."
	noteSelected     = "It always asked for these labels."
	noteOwnObjects   = "It listed all of these, and will now be shown only its own."
	noteItsNamespace = "It listed all Namespaces, and will now be shown those that it works in."
	noteAcross       = "It listed these in all namespaces, and will now be shown only those where it works on them."
	noteAtHome       = `It listed these in all namespaces, and will now be shown only its own. If it needs all, write namespaces: ["*"].`
	noteTenant       = `It listed these in all namespaces, and will now be shown only the tenant's. If it needs all, add namespaces: ["*"].`
	noteScope        = "The log does not show whether these are in namespaces, so there is a rule for each case. Remove the wrong one."
	noteRefused      = "The log has refused requests for this."
)

// rule is a rule of the profile. Its names, namespaces and labels' values may
// refer to params.
type rule struct {
	group     string
	resources []string
	verbs     []string
	// names is nil for any name, and namespaces for the tenant's.
	names, namespaces []string
	labels            map[string]string
	stampLabels       bool
	clusterScoped     bool

	notes, dangers []string
	// blocked says why Gatehouse refuses a part of the rule all the same.
	blocked []string
}

// builder turns a Learner's sums into rules. It does not change them.
type builder struct {
	*Learner
	sums  map[resource]byNamespace
	rules []rule
}

func (l *Learner) buildRules() []rule {
	b := &builder{Learner: l, sums: l.resources}
	b.sums = b.withCreatedNames()
	for what, places := range b.sums {
		b.addResource(what, places)
	}
	b.stampSharedEvents()
	return b.rules
}

func (b *builder) template(text string) string { return b.params.replace(text, param.reference) }

func (b *builder) add(r rule) {
	r.dangers = dangersOf(&r)
	if (resource{r.group, r.resources[0]}) == namespaces && r.hasAny("create") {
		r.notes = append(r.notes, noteNamespace)
	}
	b.rules = append(b.rules, r)
}

func (b *builder) addResource(what resource, places byNamespace) {
	target := rule{group: what.group, resources: []string{what.name}}
	outside := places[""]
	worksIn := b.namespacesOf(what)
	scope := b.scopes.of(what)
	onlyListed := len(outside) == 1 && outside["list"] != nil
	switch {
	case scope != authz.ScopeUnknown:
	case len(outside) > 0 && !onlyListed:
		scope = authz.ClusterScoped
	case len(worksIn) > 0:
		scope = authz.Namespaced
	default:
		target.notes = []string{noteScope}
	}

	// Gatehouse narrows a list across namespaces to those of the rules.
	var across *use
	if scope != authz.ClusterScoped {
		across = outside["list"]
	}
	for _, namespace := range worksIn {
		at, verbs := target, byVerb{}
		at.namespaces = []string{b.template(namespace)}
		for verb, u := range places[namespace] {
			verbs.join(verb, u, b.options.MaxNames)
		}
		p := place{rule: at, what: what, namespace: namespace, verbs: verbs}
		if across != nil {
			verbs.join("list", across, b.options.MaxNames)
		}
		if across != nil && namespace != everywhere {
			p.narrowed = noteAcross
		}
		b.addPlace(p)
	}
	if across != nil && len(worksIn) == 0 {
		b.addOnlyListed(place{rule: target, what: what, verbs: byVerb{"list": across}})
	}
	if len(outside) > 0 && (scope != authz.Namespaced || !onlyListed) {
		target.clusterScoped = true
		b.addPlace(place{rule: target, what: what, verbs: outside})
	}
}

// addOnlyListed finds a place for a resource that was used in no namespace, but
// listed across all. That is the namespaces named after a param, or else the tenant's.
func (b *builder) addOnlyListed(p place) {
	isShared := func(namespace string) bool { return !hasParam(b.template(namespace)) }
	own := slices.DeleteFunc(b.allNamespaces(), isShared)
	if len(own) == 0 {
		p.narrowed = noteTenant
		b.addPlace(p)
	}
	for _, namespace := range own {
		p.namespace, p.rule.namespaces, p.narrowed = namespace, []string{b.template(namespace)}, noteAtHome
		b.addPlace(p)
	}
}

// family returns a resource with its subresources.
func (b *builder) family(what resource) []byNamespace {
	if what != what.base() {
		return []byNamespace{b.sums[what]}
	}
	var family []byNamespace
	for other, places := range b.sums {
		if other.base() == what {
			family = append(family, places)
		}
	}
	return family
}

// namespacesOf returns where a resource or its subresources were used.
func (b *builder) namespacesOf(what resource) []string {
	return namespacesIn(b.family(what))
}

func (b *builder) allNamespaces() []string {
	return namespacesIn(slices.Collect(maps.Values(b.sums)))
}

func namespacesIn(resources []byNamespace) []string {
	seen := map[string]bool{}
	for _, places := range resources {
		for namespace := range places {
			seen[namespace] = true
		}
	}
	delete(seen, "")
	return slices.Sorted(maps.Keys(seen))
}

// place is what was done to one resource in one namespace, or outside any.
type place struct {
	// rule has the resource and the place, and notes that hold for all verbs.
	rule      rule
	what      resource
	namespace string
	verbs     byVerb
	// narrowed is the note for lists that were across all namespaces, and no longer are.
	narrowed string
}

func (b *builder) addPlace(p place) {
	b.helmRules(p.rule, p.verbs)

	reaches := map[string]*reach{}
	for _, verb := range append(slices.Clone(verbOrder), "apply") {
		reaches[verb] = &reach{}
		if p.verbs[verb] != nil {
			*reaches[verb] = b.reachOf(p, verb)
		}
	}
	if !reaches["apply"].unnamed {
		reaches["create"].widenTo(*reaches["apply"], noteApply)
	}
	if isEvents(p.what) {
		reaches["patch"].widenTo(*reaches["create"], noteEvents)
	}
	if p.what == leases {
		reaches["update"].widenTo(*reaches["create"], noteLease)
		reaches["create"].widenTo(*reaches["update"], noteLease)
		reaches["get"].widenTo(*reaches["update"], noteLease)
	}
	reaches["watch"] = reaches["list"]

	// Each object, or each set of labels, gets one rule with all of its verbs.
	rules := map[string]*rule{}
	give := func(verb string, names []string, labels map[string]string) {
		key := strings.Join(names, "") + " " + formatLabels(labels)
		if rules[key] == nil {
			r := p.rule
			r.names, r.labels, r.notes = names, labels, slices.Clone(r.notes)
			rules[key] = &r
		}
		rules[key].verbs = append(rules[key].verbs, verb)
		rules[key].notes = append(rules[key].notes, reaches[verb].notes...)
	}
	for _, verb := range verbOrder {
		if reaches[verb].unnamed {
			give(verb, nil, reaches[verb].labels)
		}
		for _, name := range reaches[verb].names {
			give(verb, []string{name}, nil)
		}
	}
	for _, r := range rules {
		b.add(*r)
	}
}

func refusedNote(verbs byVerb) []string {
	for _, u := range verbs {
		if u.refused {
			return []string{noteRefused}
		}
	}
	return nil
}

func withLabel(labels map[string]string, key, value string) map[string]string {
	if labels == nil {
		labels = map[string]string{}
	}
	labels[key] = value
	return labels
}

func sortedSet(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
