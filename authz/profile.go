package authz

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
)

// profile is a Profile that is valid but has no tenant's params yet.
type profile struct {
	name         string
	position     Position
	fromCluster  bool
	clusterRole  string
	rules        []*profileRule
	params       paramUses
	dryRunGroups []string
	digest       digest.Sum
}

type profileRule struct {
	Rule
	// number counts from 1, for messages.
	number            int
	names, namespaces []template
	subjects          []template
	labels            map[string]template
	checks            []check
}

func (c *compiler) profile(doc *Profile) *profile {
	spec := &doc.Spec
	p := &profile{
		name: doc.Metadata.Name, position: doc.Position, fromCluster: doc.Origin.UID != "", digest: digestOf(spec),
		clusterRole: spec.ClusterRole, dryRunGroups: spec.DryRunGroups, params: c.declaredParams(spec.Params),
	}
	switch {
	case spec.ClusterRole == "" && len(spec.Rules) == 0:
		c.problems.Addf(doc.Position, "profile %q grants nothing; give it rules or a clusterRole", p.name)
	case spec.ClusterRole != "" && len(spec.Rules) > 0:
		c.problems.Addf(spec.Position.At("rules"), "profile %q has both rules and a clusterRole; make two profiles, and list the member once for each", p.name)
	case spec.ClusterRole != "" && nameFault(spec.ClusterRole) != "":
		c.problems.Addf(spec.Position.At("clusterRole"), "clusterRole %q %s", spec.ClusterRole, nameFault(spec.ClusterRole))
	}
	for i, written := range spec.Rules {
		p.rules = append(p.rules, c.profileRule(written, i+1, p.params))
	}
	return p
}

func (c *compiler) profileRule(written Rule, number int, uses paramUses) *profileRule {
	at := written.Position
	c.checkTarget(at, target{written.APIGroups, written.Resources, written.Verbs})
	r := &profileRule{Rule: written, number: number, labels: map[string]template{}, checks: c.onWrites.compile(written.Checks, uses)}
	r.subjects = c.eventSubjects(written, uses)
	for _, name := range written.Names {
		r.names = append(r.names, c.template(at.At("names"), name, uses, nameFault))
	}
	if !slices.Equal(written.Namespaces, []string{all}) {
		for _, namespace := range written.Namespaces {
			r.namespaces = append(r.namespaces, c.template(at.At("namespaces"), namespace, uses, namespaceFault))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(written.Labels)) {
		if faults := validation.IsQualifiedName(key); len(faults) > 0 {
			c.problems.Addf(at.At("labels"), "%q is not a label's key: %s", key, faults[0])
		}
		r.labels[key] = c.template(at.At("labels"), written.Labels[key], uses, labelFault)
	}

	emptyNames := written.Names != nil && len(written.Names) == 0
	emptyNamespaces := written.Namespaces != nil && len(written.Namespaces) == 0
	emptyLabels := written.Labels != nil && len(written.Labels) == 0
	switch {
	case emptyNames || emptyNamespaces || emptyLabels:
		c.problems.Addf(at, "names, namespaces and labels cannot be empty; give them values, or remove them")
	case written.ClusterScoped && len(written.Namespaces) > 0:
		c.problems.Addf(at.At("namespaces"), "a clusterScoped rule has no namespaces; remove one of the two keys")
	case written.StampLabels && len(written.Labels) == 0:
		c.problems.Addf(at.At("stampLabels"), "stampLabels has nothing to add; give the rule labels")
	case len(written.Checks) > 0 && !hasStoringVerb(written.Verbs):
		c.problems.Addf(at.At("checks"), "checks apply to create, update and patch, and this rule has none of them; limit reads and deletes with names or labels")
	}
	return r
}

// refersTo reports whether a param shapes what the rule gives.
func (r *profileRule) refersTo(param string) bool {
	templates := slices.Concat(r.names, r.namespaces, r.subjects, slices.Collect(maps.Values(r.labels)))
	inTemplate := slices.ContainsFunc(templates, func(t template) bool { return t.refersTo(param) })
	inCheck := slices.ContainsFunc(r.Checks, func(c Check) bool {
		return strings.Contains(c.Expression, "params") && strings.Contains(c.Expression, param)
	})
	return inTemplate || inCheck
}

func hasStoringVerb(verbs []string) bool {
	return matchesAny(verbs, "create") || matchesAny(verbs, "update") || matchesAny(verbs, "patch")
}

func (c *compiler) template(at Position, text string, uses paramUses, fault func(string) string) template {
	t, err := parseTemplate(text)
	if err != nil {
		c.problems.Addf(at, "%q %v", text, err)
		return template{text}
	}
	if t.literal() && fault(text) != "" {
		c.problems.Addf(at, "%q %s", text, fault(text))
	}
	for i := 1; i < len(t); i += 2 {
		uses.of(t[i])
	}
	return t
}

func (c *compiler) declaredParams(declared map[string]ParamSpec) paramUses {
	uses := paramUses{}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if !isParamName(name) {
			c.problems.Addf(declared[name].Position, "%q cannot name a param; use letters, digits and _", name)
		}
		use := uses.of(name)
		use.optional = declared[name].Optional
		use.checks = c.onValues.compile(declared[name].Checks, uses)
	}
	return uses
}

func (c *compiler) checkTarget(at Position, t target) {
	if len(t.groups) == 0 || len(t.resources) == 0 || len(t.verbs) == 0 {
		c.problems.Addf(at, `a rule needs apiGroups, resources and verbs; the core group is [""]`)
	}
	for _, group := range t.groups {
		meantAsCore := group == "v1" || group == "core"
		wellFormed := group == "" || group == all || len(validation.IsDNS1123Subdomain(group)) == 0
		if meantAsCore || !wellFormed {
			c.problems.Addf(at.At("apiGroups"), `%q is not an API group; leave out the version, and write "" for the core group`, group)
		}
	}
	for _, pattern := range t.resources {
		name, sub, hasSub := strings.Cut(pattern, "/")
		badName := name != all && !isResourceName(strings.TrimPrefix(name, all))
		badSubresource := hasSub && !isResourceName(sub)
		if badName || badSubresource {
			c.problems.Addf(at.At("resources"), "%q is not a resource; write its plural in lower case and without its group, such as pods or deployments/scale", pattern)
		}
	}
	known := []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection",
		"use", "bind", "escalate", "approve", "sign", "attest", all}
	for _, verb := range t.verbs {
		if !slices.Contains(known, verb) {
			c.problems.Addf(at.At("verbs"), "%q is not a verb; %s", verb, document.Suggest(verb, known))
		}
	}
}

// bind fills in a tenant's params. It returns nil if an optional param leaves
// the rule without a name, a namespace or a label value, so that it grants nothing.
func (r *profileRule) bind(given map[string]Param, values paramValues) (*rule, error) {
	bound := &rule{target: target{r.APIGroups, r.Resources, r.Verbs}, checks: checks{r.checks, values}, written: r}
	var err error
	bound.names, err = expand(r.names, given, nameFault)
	if err != nil {
		return nil, err
	}
	bound.namespaces, err = expand(r.namespaces, given, namespaceFault)
	if err != nil {
		return nil, err
	}
	bound.subjects, err = expand(r.subjects, given, subjectFault)
	if err != nil {
		return nil, err
	}
	emptied := func(written []template, filled set) bool { return len(written) > 0 && len(filled) == 0 }
	empty := emptied(r.names, bound.names) || emptied(r.namespaces, bound.namespaces) || emptied(r.subjects, bound.subjects)
	for key, t := range r.labels {
		values, err := expand([]template{t}, given, labelFault)
		if err != nil {
			return nil, err
		}
		if r.StampLabels && len(values) > 1 {
			return nil, fmt.Errorf("the label %s is stamped on new objects, so it takes one value", key)
		}
		if bound.labels == nil {
			bound.labels = selector{}
		}
		bound.labels[key] = values
		empty = empty || len(values) == 0
	}

	switch {
	case empty:
		return nil, nil
	case r.ClusterScoped:
		bound.reach = inCluster
	case len(r.namespaces) > 0:
		bound.reach = inListed
	case len(r.Namespaces) > 0:
		bound.reach = inEvery
	}
	return bound, nil
}
