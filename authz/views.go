package authz

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
)

// A caller's view is the slices that its lists and watches get. A client whose
// view has changed must list again, even at a replica that never served it. So
// replicas compare digests of all that decides views, under these keys:
//
//	across/SUBJECT              the grants of the members that name a subject
//	within/SUBJECT              those of them that select by names or labels
//	role/NAME/GROUP/RESOURCE    what a ClusterRole lets callers list and watch
//	shared/GROUP/RESOURCE       what the watcher's role lets it watch
//
// A subject is a source with one of its users, groups or claims, or everyone.
const (
	acrossKey = "across/"
	withinKey = "within/"
	roleKey   = "role/"
	sharedKey = "shared/"
)

// Views returns the digests of what decides callers' slices at a time, and when
// the next member or approval ends, if any will. The digests are never zero, and are the
// same in every process that has the same documents, roles and approvals.
func (p *Policy) Views(now time.Time) (digests map[string]uint64, until time.Time) {
	parts := make(viewParts, len(p.tenants))
	for _, t := range p.tenants {
		for _, m := range t.members {
			if expired(m.Expires, now) || m.OnRequest != nil {
				continue
			}
			until = earlierEnd(until, m.Expires)
			p.addView(parts, m.view().keys, m)
		}
	}
	until = earlierEnd(until, p.addApprovedViews(parts, now))
	for name, role := range p.roles {
		for _, r := range role.rules {
			parts.addRoleRule(roleKey+name+"/", r)
			if name == p.watcherRole && r.names == nil && matchesAny(r.verbs, "watch") {
				for _, resource := range r.resourceKeys() {
					parts.add(sharedKey+resource, newViewPart("watch"))
				}
			}
		}
	}

	digests = make(map[string]uint64, len(parts))
	for key, ofKey := range parts {
		digests[key] = digestOfParts(ofKey)
	}
	return digests, until
}

// memberView is what a member adds to the views of any policy that has it.
type memberView struct {
	keys subjectKeys
	part *viewPart
}

type subjectKeys struct{ across, within string }

func keysOf(subject string) subjectKeys { return subjectKeys{acrossKey + subject, withinKey + subject} }

func (m *member) view() *memberView {
	if m.knownView.Load() == nil {
		m.knownView.Store(&memberView{keysOf(m.subject()), newViewPart(m.String() + " " + m.grant.viewDigest().String())})
	}
	return m.knownView.Load()
}

func (g *Grant) viewDigest() digest.Sum {
	known := g.known
	known.digestOnce.Do(func() { known.viewDigest = g.tenant.defs.viewDigest(g) })
	return known.viewDigest
}

func (p *Policy) addView(parts viewParts, keys subjectKeys, m *member) {
	part := m.view().part
	parts.add(keys.across, part)
	if p.selective(m.grant) {
		parts.add(keys.within, part)
	}
}

// ViewKeys returns the keys in Views that decide id's slices for a list or
// watch. If an earlier policy or time also allowed the request, but with other
// slices, then one of these keys had another digest. A key that is absent counts
// as zero, and is listed too: it may be that of a member who has been removed.
func (p *Policy) ViewKeys(id *authn.Identity, req Request, now time.Time) []string {
	req = req.normalized()
	held := p.Memberships(id, now)
	selective := slices.ContainsFunc(held, func(m Membership) bool { return p.selective(m.Grant) })
	// Such a request is not narrowed now. It matters only whether it was before.
	if req.Namespace != "" && !selective {
		return prefixed(withinKey, subjectsOf(id))
	}

	keys := prefixed(acrossKey, subjectsOf(id))
	resources := []string{req.APIGroup + "/" + req.Resource, req.APIGroup + "/*", "*/" + req.Resource, "*/*"}
	for _, m := range held {
		if role := m.Grant.clusterRole(); role != "" {
			keys = append(keys, prefixed(roleKey+role+"/", resources)...)
		}
	}
	if acrossNamespaces(&req) {
		keys = append(keys, prefixed(sharedKey, resources)...)
	}
	return newSet(keys)
}

// viewParts holds what goes into each key's digest, in any order.
type viewParts map[string][]*viewPart

type viewPart struct {
	text string
	// alone is the digest of a key that has no other part, as most have.
	alone uint64
}

func newViewPart(text string) *viewPart { return &viewPart{text, digestOfTexts(set{text})} }

func digestOfParts(parts []*viewPart) uint64 {
	if len(parts) == 1 {
		return parts[0].alone
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.text
	}
	return digestOfTexts(newSet(texts))
}

func digestOfTexts(texts set) uint64 {
	sum := digestOf(texts)
	return max(binary.BigEndian.Uint64(sum[:]), 1)
}

func (parts viewParts) add(key string, part *viewPart) { parts[key] = append(parts[key], part) }

func (parts viewParts) addRoleRule(prefix string, r *rule) {
	for _, verb := range r.collectionVerbs() {
		for _, resource := range r.resourceKeys() {
			parts.add(prefix+resource, newViewPart(fmt.Sprintf("%s %q", verb, r.names)))
		}
	}
}

// collectionVerbs returns those of list and watch that the target has.
func (t *target) collectionVerbs() []string {
	return slices.DeleteFunc([]string{"list", "watch"}, func(verb string) bool { return !matchesAny(t.verbs, verb) })
}

// resourceKeys returns each GROUP/RESOURCE of the target, with wildcards as they
// are written. Subresources have no lists.
func (t *target) resourceKeys() []string {
	resources := slices.DeleteFunc(slices.Clone(t.resources), func(resource string) bool { return strings.Contains(resource, "/") })
	var keys []string
	for _, group := range t.groups {
		keys = append(keys, prefixed(group+"/", resources)...)
	}
	return keys
}

func prefixed(prefix string, texts []string) []string {
	joined := make([]string, len(texts))
	for i, text := range texts {
		joined[i] = prefix + text
	}
	return joined
}

// subject names the condition under which memberIndex files the member.
func (m *member) subject() string {
	switch {
	case m.User != "":
		return m.Source + "/user/" + m.User
	case m.Group != "":
		return m.Source + "/group/" + m.Group
	case len(m.Claims) > 0:
		key, value := m.firstClaim()
		return m.Source + "/claim/" + key + "=" + value
	}
	return m.Source + "/everyone"
}

// subjectsOf returns the subject of every member that could match id.
func subjectsOf(id *authn.Identity) []string {
	subjects := append(prefixed("group/", id.Groups), "user/"+id.User, "everyone")
	for key, values := range id.Claims {
		subjects = append(subjects, prefixed("claim/"+key+"=", values)...)
	}
	return prefixed(id.Source+"/", subjects)
}

// selective reports whether the grant could narrow a list or watch within one
// namespace.
func (p *Policy) selective(g *Grant) bool {
	selects := func(r *rule) bool {
		return r.reach != inCluster && r.selects() && len(r.collectionVerbs()) > 0
	}
	return slices.ContainsFunc(g.rules, selects) || slices.ContainsFunc(p.roleRules(g), selects)
}

// viewDigest covers all that a grant adds to a view, but the rules of its
// ClusterRole. Names count, since they order the grants, and order shapes slices.
func (d *definitions) viewDigest(g *Grant) digest.Sum {
	var text strings.Builder
	t := g.tenant
	fmt.Fprintf(&text, "%q %q %q %q %q\n", t.name, g.Profile(), g.clusterRole(), g.Namespaces(), d.stateNamespaces)
	if through := t.passthrough; through != nil {
		fmt.Fprintf(&text, "passthrough %q %q %q %q\n", through.UsernamePrefix, through.GroupsPrefix, through.Groups, d.upstreamUser)
	}
	for _, r := range g.rules {
		if verbs := r.collectionVerbs(); len(verbs) > 0 {
			fmt.Fprintf(&text, "allow %q %q %q %d %q %q %q %q\n", verbs, r.groups, r.resources, r.reach, r.namespaces, r.names, r.labels, r.subjects)
		}
	}
	for _, r := range t.guards {
		if verbs := r.collectionVerbs(); len(verbs) > 0 && r.written.Deny != "" {
			fmt.Fprintf(&text, "deny %q %q %q %q\n", verbs, r.groups, r.resources, r.written.Except)
		}
	}
	return digest.Of(text.String())
}
