package randompolicy

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
)

// Callers are those that the policies tell apart.
func Callers() []*authn.Identity {
	return []*authn.Identity{
		{Source: "corp", User: "alice"},
		{Source: "corp", User: "alice", Groups: []string{"ops", "devs"}},
		{Source: "corp", User: "bob"},
		{Source: "corp", User: "job", Claims: map[string][]string{"ref": {"main"}}},
	}
}

// Namespaces are those of the policies, and one that none names.
func Namespaces(prefix string) []string {
	return []string{prefix + "1", prefix + "2", prefix + "3", prefix + "4"}
}

// Labelled returns Namespaces as a cluster has them.
func Labelled(prefix string) map[string]*metav1.ObjectMeta {
	labelled := map[string]*metav1.ObjectMeta{}
	teams := []string{"red", "green", "none", "red"}
	for i, name := range Namespaces(prefix) {
		labelled[name] = &metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": teams[i]}}
	}
	return labelled
}

// Probe is a request about one object. A create is of a Secret that does not
// exist, and every other request is for a ConfigMap that does.
type Probe struct {
	Verb, Resource string
	Object         *unstructured.Unstructured
}

func (p Probe) String() string {
	return fmt.Sprintf("%s %s %s/%s", p.Verb, p.Resource, p.Object.GetNamespace(), p.Object.GetName())
}

// Request names the object, as a question to who-can does.
func (p Probe) Request() authz.Request {
	return authz.Request{
		Verb: p.Verb, APIVersion: "v1", Resource: p.Resource, Namespace: p.Object.GetNamespace(), Name: p.Object.GetName(),
		Scope: authz.Namespaced, MayCreate: p.Verb == "update",
	}
}

// Probes are the requests that the policies tell apart.
func Probes(prefix string) (probes []Probe) {
	for _, namespace := range Namespaces(prefix) {
		for _, written := range [][3]string{{"x", "x", "small"}, {"y", "x", "blue"}, {"z", "y", "small"}, {"w", "other", "plain"}} {
			object := func(kind string) *unstructured.Unstructured {
				o := &unstructured.Unstructured{}
				o.SetAPIVersion("v1")
				o.SetKind(kind)
				o.SetNamespace(namespace)
				o.SetName(written[0])
				o.SetLabels(map[string]string{"k": written[1]})
				o.SetAnnotations(map[string]string{written[2]: "yes"})
				return o
			}
			probes = append(probes, Probe{"create", "secrets", object("Secret")})
			for _, verb := range []string{"get", "list", "update", "delete"} {
				probes = append(probes, Probe{verb, "configmaps", object("ConfigMap")})
			}
		}
	}
	return probes
}

func matches(s authz.Subject, id *authn.Identity) bool {
	hasClaim := s.Claims["ref"] == "" || slices.Contains(id.Claims["ref"], s.Claims["ref"])
	return hasClaim && (s.User == "" || s.User == id.User) && (s.Group == "" || slices.Contains(id.Groups, s.Group))
}

// Promised reads who-can's answer as a person would: it reports whether some
// entry is for the caller and the object, needs no approval, and has conditions that all hold.
func Promised(entries []authz.Access, id *authn.Identity, p Probe) bool {
	fails := func(condition string) bool {
		label, isLabel := strings.CutPrefix(condition, "it has the label k=")
		if isLabel {
			return p.Object.GetLabels()["k"] != label
		}
		if strings.HasPrefix(condition, "the apiserver") {
			return false
		}
		name := strings.Split(condition, `"`)[1] // of a check or a guard
		return name != "escapes" && p.Object.GetAnnotations()[name] == ""
	}
	return slices.ContainsFunc(entries, func(a authz.Access) bool {
		forObject := covers(a.Namespaces, p.Object.GetNamespace()) && covers(a.Names, p.Object.GetName())
		return forObject && matches(a.Member, id) && a.Approval == "" && !slices.ContainsFunc(a.Conditions, fails)
	})
}

// covers takes * for every word, and *maps for those with that ending.
func covers(list []string, word string) bool {
	return slices.ContainsFunc(list, func(pattern string) bool {
		ending, isFamily := strings.CutPrefix(pattern, "*")
		return pattern == word || (isFamily && strings.HasSuffix(word, ending))
	})
}

// reaches also reads a stand-in such as n1*[team=red], for a namespace of Labelled.
func reaches(list []string, namespace string) bool {
	isSelected := func(entry string) bool {
		start, text, isStandIn := strings.Cut(strings.TrimSuffix(entry, "]"), "*[")
		selector, err := labels.Parse(text)
		if !isStandIn || err != nil {
			return false
		}
		prefix := namespace[:len(namespace)-1]
		return strings.HasPrefix(namespace, start) && selector.Matches(labels.Set(Labelled(prefix)[namespace].Labels))
	}
	return covers(list, namespace) || slices.ContainsFunc(list, isSelected)
}

// Reported says whether some gain, or some loss, is of the caller's and takes in the request.
func Reported(differences []authz.Difference, gains bool, id *authn.Identity, p Probe) bool {
	name := p.Object.GetName()
	takesIn := func(part authz.Part) bool {
		forName := (len(part.Names) == 0 || slices.Contains(part.Names, name)) && !slices.Contains(part.Except, name)
		forRequest := slices.Contains(part.Verbs, p.Verb) && covers(part.Resources, p.Resource) && forName
		return reaches(part.Namespaces, p.Object.GetNamespace()) && (part.Whole || forRequest)
	}
	return slices.ContainsFunc(differences, func(d authz.Difference) bool {
		return d.Gains == gains && matches(d.Subject, id) && slices.ContainsFunc(d.Parts, takesIn)
	})
}
