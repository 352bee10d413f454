package learn

import (
	"maps"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
)

// withCreatedNames returns the sums, with names for the creates that an
// aggregated API served. The apiserver passes those on unread, so in its log
// they look like generateName.
func (b *builder) withCreatedNames() map[resource]byNamespace {
	sums := maps.Clone(b.sums)
	for what, places := range b.sums {
		if isBuiltinGroup(what.group) || what != what.base() {
			continue
		}
		sums[what] = maps.Clone(places)
		for namespace, verbs := range places {
			create := verbs["create"]
			if !create.mayHideNames() {
				continue
			}
			appeared := b.namesThatAppeared(what, namespace)
			if len(appeared) > 0 {
				sums[what][namespace] = maps.Clone(verbs)
				sums[what][namespace]["create"] = &use{names: appeared, inferred: true, refused: create.refused}
			}
		}
	}
	return sums
}

// namesThatAppeared returns the objects that the client found both absent and
// present. It returns none if a name may have been generated after all.
func (b *builder) namesThatAppeared(what resource, namespace string) map[string]found {
	all := map[string]found{}
	for _, places := range b.family(what) {
		for _, u := range places[namespace] {
			if u.tooMany {
				return nil
			}
			for name, f := range u.names {
				if looksGenerated(b.template(name), true) {
					return nil
				}
				all[name] |= f
			}
		}
	}
	maps.DeleteFunc(all, func(_ string, f found) bool { return f != absent|present })
	return all
}

// dryRunGroups returns the groups that may be aggregated, and in which only a
// dry run shows a create's name. A built-in profile vouches for the known ones.
func dryRunGroups(rules []rule) (known, unknown []string) {
	vouched := builtinDryRunGroups()
	for _, r := range rules {
		switch {
		case isBuiltinGroup(r.group) || r.names == nil || !r.hasAny("create"):
		case slices.Contains(vouched, r.group):
			known = append(known, r.group)
		default:
			unknown = append(unknown, r.group)
		}
	}
	return sortedSet(known), sortedSet(unknown)
}

func builtinDryRunGroups() []string {
	var groups []string
	for _, builtin := range authz.Builtins() {
		if builtin.Kind != "Profile" {
			continue
		}
		// Builtins has checked that each is one valid document.
		docs, _ := document.Parse(builtin.Name, builtin.YAML)
		profile, _ := document.Decode[authz.Profile](docs[0])
		groups = append(groups, profile.Spec.DryRunGroups...)
	}
	return groups
}
