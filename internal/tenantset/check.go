package tenantset

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/workload"
)

var (
	reference  = regexp.MustCompile(`\$\{[^}]*\}?`)
	apiVersion = regexp.MustCompile(`^([a-z0-9][-a-z0-9.]*/)?[a-z][a-z0-9]*$`)
)

// Check returns what is wrong with a set, whichever objects it will meet. Its
// Tenants have their own problems, which show when they are compiled.
func Check(set *v1.TenantSet) (problems document.Problems) {
	name := set.Metadata.Name
	if len(name) > validation.LabelValueMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		problems.Addf(set.Position.At("metadata"), "%q cannot name a set; use at most 63 lower-case letters, digits, dots and hyphens", name)
	}
	checkForEach(set, &problems)
	if len(set.Spec.Templates) == 0 {
		problems.Addf(set.Position, "set %q makes nothing; give it templates", name)
	}
	for i := range set.Spec.Templates {
		checkTemplate(&set.Spec.Templates[i], &problems)
		checkOwnCluster(set, &set.Spec.Templates[i], &problems)
	}
	if len(problems) > 0 {
		return problems
	}
	for _, value := range set.Spec.ForEach.Values {
		_, found := Fill(set, Source{Name: value})
		problems = append(problems, found...)
	}
	return problems
}

func checkForEach(set *v1.TenantSet, problems *document.Problems) {
	each, at := &set.Spec.ForEach, set.Spec.Position.At("forEach")
	// An empty list of values is a set whose last one has been removed.
	byValues := each.Values != nil || each.Position.Has("values")
	byObjects := each.Kind != "" || each.APIVersion != "" || each.Selector != nil
	switch {
	case byValues == byObjects:
		problems.Addf(at, "forEach needs either values, or an apiVersion and a kind")
	case byValues:
	case each.Kind == "" || !apiVersion.MatchString(each.APIVersion):
		problems.Addf(at, "forEach needs the objects' apiVersion and kind, such as cluster.x-k8s.io/v1beta2 and Cluster")
	case each.APIVersion == document.APIVersion:
		problems.Addf(at, "a set cannot read Gatehouse's own resources, since it makes them")
	case each.Selector != nil:
		selector, err := each.Selector.Selector()
		if err != nil {
			problems.Addf(at, "forEach.selector: %v", err)
		} else if selector.Empty() {
			problems.Addf(at, "forEach.selector is empty; give it matchLabels, or remove it for every object")
		}
	}
}

func checkTemplate(template *v1.Template, problems *document.Problems) {
	at, name := template.Position, template.Metadata.Name
	if template.APIVersion != document.APIVersion || !slices.Contains([]string{"Tenant", workload.Kind}, template.Kind) {
		problems.Addf(at, "a template starts with apiVersion: %s and kind: Tenant or WorkloadCluster", document.APIVersion)
	}
	if template.Kind == workload.Kind && (template.ClusterSpec.AdminSecret == nil || template.ClusterSpec.Kubeconfig != "") {
		problems.Addf(at.At("spec"), "a WorkloadCluster that a set makes has an adminSecret, and no kubeconfig")
	}
	switch {
	case strings.Count(name, nameRef) != 1:
		problems.Addf(at.At("metadata"), "the name %q needs %s exactly once, so that each tenant has its own", name, nameRef)
	case mentions(*template, namespaceRef) && isChosen(name):
		problems.Addf(at.At("metadata"), "%s", ambiguous("the name", name))
	}
	// A baseline's objects may hold text for other programs.
	own := *template
	if baseline := own.Spec.Baseline; baseline != nil {
		own.Spec.Baseline = &authz.Baseline{Labels: baseline.Labels, Quota: baseline.Quota}
	}
	mapText(own, func(text string) string {
		for _, found := range reference.FindAllString(text, -1) {
			if found != nameRef && found != namespaceRef {
				problems.Addf(at, "%q has %s; only %s and %s are filled in, since a tenant may write the rest of an object", text, found, nameRef, namespaceRef)
			}
		}
		return text
	})
}

// checkOwnCluster keeps the tenant for an object in the cluster that is made for that object.
func checkOwnCluster(set *v1.TenantSet, template *v1.Template, problems *document.Problems) {
	name := template.Spec.Cluster
	makesIt := func(other v1.Template) bool { return other.Kind == workload.Kind && other.Metadata.Name == name }
	if name != "" && ByObjects(set) && !slices.ContainsFunc(set.Spec.Templates, makesIt) {
		problems.Addf(template.Spec.Position.At("cluster"), "a tenant that is made for an object can be only in the cluster that is made for it; add a template of kind: WorkloadCluster with the name %q", name)
	}
}

// isChosen reports whether text has ${name} in a way that lets an object of one
// namespace give what an object of another would. It does not if a character
// that no namespace has stands between it and ${namespace}.
func isChosen(text string) bool {
	if !strings.Contains(text, nameRef) {
		return false
	}
	if strings.Count(text, nameRef) != 1 || strings.Count(text, namespaceRef) != 1 {
		return true
	}
	parts := reference.Split(text, -1)
	return strings.Trim(parts[1], "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func ambiguous(what, text string) string {
	return fmt.Sprintf("%s %q could be filled alike for objects in two namespaces; write %s.%s in it, with a dot between the two", what, text, namespaceRef, nameRef)
}

// checkChosenName is for namespaced objects, whose names a tenant may choose.
func checkChosenName(template *v1.Template, problems *document.Problems) {
	at := template.Position
	if isChosen(template.Metadata.Name) {
		problems.Addf(at.At("metadata"), "%s", ambiguous("the name", template.Metadata.Name))
	}
	if secret := template.ClusterSpec.AdminSecret; secret != nil && secret.Namespace != namespaceRef {
		if isChosen(secret.Name) || strings.Contains(secret.Namespace+secret.Key, nameRef) {
			problems.Addf(secret.Position, "whoever names the object could choose another namespace's Secret; write namespace: %q in adminSecret", namespaceRef)
		}
	}
	// What remains of the spec must not have the name at all.
	rest := template.Spec
	rest.Cluster, rest.Params, rest.Members = "", nil, slices.Clone(rest.Members)
	if rest.Baseline != nil {
		rest.Baseline = &authz.Baseline{Labels: rest.Baseline.Labels, Quota: rest.Baseline.Quota}
	}
	for i := range rest.Members {
		m := &rest.Members[i]
		mapText(authz.Member{User: m.User, Group: m.Group, Claims: m.Claims}, func(text string) string {
			if isChosen(text) {
				problems.Addf(m.Position, "%s", ambiguous("the member", text))
			}
			return text
		})
		m.User, m.Group, m.Claims = "", "", nil
	}
	if mentions(rest, nameRef) {
		problems.Addf(at.At("spec"), "whoever creates a namespaced object chooses %s, so it can stand only in the name, the cluster, the params, the baseline's objects and a member's user, group or claims; use %s elsewhere", nameRef, namespaceRef)
	}
}

// Names keeps the templates of sets that read objects from making one name. An
// object could otherwise be named so as to take another's tenant away.
type Names struct{ patterns []namePattern }

type namePattern struct{ set, kind, text, start, end string }

// Take returns problems, and takes nothing, if a name of the set's could be one that is taken.
func (n *Names) Take(set *v1.TenantSet) (problems document.Problems) {
	if !ByObjects(set) {
		return nil
	}
	taken := slices.Clip(n.patterns)
	for _, template := range set.Spec.Templates {
		parts := reference.Split(template.Metadata.Name, -1)
		own := namePattern{set.Metadata.Name, template.Kind, template.Metadata.Name, parts[0], parts[len(parts)-1]}
		if i := slices.IndexFunc(taken, own.meets); i >= 0 {
			problems.Addf(template.Position.At("metadata"), "the name %q could be filled like %q of set %q; give each a start of its own, as in scaler. and viewer.", own.text, taken[i].text, taken[i].set)
		}
		taken = append(taken, own)
	}
	if len(problems) == 0 {
		n.patterns = taken
	}
	return problems
}

func (p namePattern) meets(other namePattern) bool {
	sameStart := strings.HasPrefix(p.start, other.start) || strings.HasPrefix(other.start, p.start)
	sameEnd := strings.HasSuffix(p.end, other.end) || strings.HasSuffix(other.end, p.end)
	return p.kind == other.kind && sameStart && sameEnd
}
