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
	clusterScoped     bool

	notes, dangers []string
	// blocked says why Gatehouse refuses a part of the rule all the same.
	blocked []string
}

// builder turns a Learner's sums into rules. It does not change them.
type builder struct {
	*Learner
	rules []rule
}

func (l *Learner) buildRules() []rule {
	b := &builder{Learner: l}
	for what, places := range l.resources {
		b.addResource(what, places)
	}
	return b.rules
}

func (b *builder) template(text string) string { return b.params.replace(text, param.reference) }

func (b *builder) add(r rule) {
	r.dangers = dangersOf(&r)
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
		if across != nil {
			verbs.join("list", across, b.options.MaxNames)
		}
		b.addPlace(place{rule: at, what: what, namespace: namespace, verbs: verbs, listedAcross: across != nil})
	}
	if across != nil && len(worksIn) == 0 {
		b.addPlace(place{rule: target, what: what, verbs: byVerb{"list": across}, listedAcross: true})
	}
	if len(outside) > 0 && (scope != authz.Namespaced || !onlyListed) {
		target.clusterScoped = true
		b.addPlace(place{rule: target, what: what, verbs: outside})
	}
}

// family returns a resource with its subresources.
func (b *builder) family(what resource) []byNamespace {
	if what != what.base() {
		return []byNamespace{b.resources[what]}
	}
	var family []byNamespace
	for other, places := range b.resources {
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

func namespacesIn(resources []byNamespace) []string {
	found := map[string]bool{}
	for _, places := range resources {
		for namespace := range places {
			found[namespace] = true
		}
	}
	delete(found, "")
	return slices.Sorted(maps.Keys(found))
}

// place is what was done to one resource in one namespace, or outside any.
type place struct {
	// rule has the resource and the place, and notes that hold for all verbs.
	rule      rule
	what      resource
	namespace string
	verbs     byVerb
	// listedAcross says that the lists include some across all namespaces.
	listedAcross bool
}

// reach is the objects that one verb is given.
type reach struct {
	names []string
	// unnamed gives every object that has the labels, whatever its name.
	unnamed bool
	labels  map[string]string
	notes   []string
}

func (r *reach) isEverything() bool { return r.unnamed && len(r.labels) == 0 }

// widenTo adds another verb's objects, and says why if that changes anything.
func (r *reach) widenTo(other reach, why string) {
	names := sortedSet(slices.Concat(r.names, other.names))
	switch {
	case r.isEverything():
	case other.isEverything():
		*r = reach{unnamed: true, notes: append(slices.Clone(other.notes), why)}
	case len(names) > len(r.names):
		r.names, r.notes = names, append(r.notes, why)
	}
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

func (b *builder) reachOf(p place, verb string) reach {
	u := p.verbs[verb]
	r := reach{notes: refusedNote(byVerb{verb: u})}
	if verb == "list" && p.listedAcross && p.namespace != everywhere {
		note := noteAcross
		if p.namespace == "" {
			note = noteTenant
		}
		r.notes = append(r.notes, note)
	}
	for name := range u.names {
		r.names = append(r.names, b.template(name))
	}
	slices.Sort(r.names)

	why := b.whyAnyName(p, verb, r.names)
	if why != "" {
		return reach{unnamed: true, notes: append(r.notes, why)}
	}
	if !u.unnamed {
		return r
	}

	for key, value := range u.labels {
		if !looksGenerated(b.template(value), strings.HasSuffix(key, "hash")) {
			r.labels = withLabel(r.labels, key, b.template(value))
		}
	}
	if len(r.labels) > 0 {
		r.unnamed, r.notes = true, append(r.notes, noteSelected)
		return r
	}
	own, note := b.ownObjects(p)
	if verb == "list" && len(own) > 0 {
		r.names, r.notes = sortedSet(slices.Concat(r.names, own)), append(r.notes, note)
		return r
	}
	return reach{unnamed: true, notes: r.notes}
}

// whyAnyName returns why the names that were seen will not do next time, or "".
func (b *builder) whyAnyName(p place, verb string, names []string) string {
	u := p.verbs[verb]
	onlyUnknown := u.nameUnknown && len(names) == 0 && len(u.releases) == 0
	parent := b.resources[p.what.base()]
	generates := parent[p.namespace]["create"].isUnnamed()
	watches := parent[p.namespace]["list"].watchesAll() || parent[""]["list"].watchesAll()
	isGenerated := func(name string) bool { return looksGenerated(name, generates || p.what.base() == pods) }
	isOthers := func(name string) bool { return !hasParam(name) }

	switch {
	case isEvents(p.what) && (len(names) > 0 || u.tooMany || verb == "create"):
		return noteEvents
	case u.tooMany:
		return noteTooMany
	case verb == "create" && (u.unnamed || onlyUnknown):
		return noteUnnamed
	case slices.ContainsFunc(names, isGenerated):
		return noteGenerated
	case watches && hasParam(b.template(p.namespace)) && slices.ContainsFunc(names, isOthers):
		return noteOwnNamespace
	}
	return ""
}

// ownObjects returns the names to which a list of everything can be narrowed.
// It takes them to be enough if the client touched only objects that are named
// after a param, as an agent does that reads all Clusters to find its own.
func (b *builder) ownObjects(p place) (names []string, note string) {
	note = noteOwnObjects
	if p.what == namespaces {
		worksIn := namespacesIn(slices.Collect(maps.Values(b.resources)))
		if len(worksIn) == 0 || slices.Contains(worksIn, everywhere) {
			return nil, ""
		}
		for _, namespace := range worksIn {
			names = append(names, b.template(namespace))
		}
		note = noteItsNamespace
	}

	for _, places := range b.family(p.what) {
		for verb, u := range places[p.namespace] {
			if u.tooMany || (u.unnamed && verb != "list") {
				return nil, ""
			}
			for name := range u.names {
				name = b.template(name)
				isOwn := hasParam(name) || p.what == namespaces
				if !isOwn || looksGenerated(name, false) {
					return nil, ""
				}
				names = append(names, name)
			}
		}
	}
	return names, note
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
