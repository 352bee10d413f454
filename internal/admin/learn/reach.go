package learn

import (
	"slices"
	"strings"
)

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

func (b *builder) reachOf(p place, verb string) reach {
	u := p.verbs[verb]
	r := reach{notes: refusedNote(byVerb{verb: u})}
	if verb == "list" && p.narrowed != "" {
		r.notes = append(r.notes, p.narrowed)
	}
	if u.inferred {
		r.notes = append(r.notes, noteInferred)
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
	parent := b.sums[p.what.base()]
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
		worksIn := b.allNamespaces()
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
