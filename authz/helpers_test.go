package authz

import (
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/document"
)

var noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

// doc returns a document with a spec in YAML's flow style.
func doc(kind, name, spec string) string {
	return "---\napiVersion: gatehouse.dev/v1\nkind: " + kind + "\nmetadata: {name: " + name + "}\nspec: " + spec + "\n"
}

func compileText(t *testing.T, text string) (*Policy, error) {
	t.Helper()
	return Compile(documentsOf(t, text))
}

func documentsOf(t *testing.T, text string) Documents {
	t.Helper()
	parsed, problems := document.Parse("test.yaml", []byte(text))
	docs := Documents{StateNamespace: "gatehouse-state"}
	for _, d := range parsed {
		switch d.Kind {
		case "Tenant":
			docs.Tenants = appendDecoded(docs.Tenants, d, &problems)
		case "Profile":
			docs.Profiles = appendDecoded(docs.Profiles, d, &problems)
		default:
			docs.Guards = appendDecoded(docs.Guards, d, &problems)
		}
	}
	if err := problems.Err(); err != nil {
		t.Fatal(err)
	}
	return docs
}

func appendDecoded[T any](list []T, d document.Document, problems *document.Problems) []T {
	value, more := document.Decode[T](d)
	*problems = append(*problems, more...)
	return append(list, value)
}

// policyOf compiles documents for a cluster with small stand-ins for its roles.
func policyOf(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := compileText(t, text)
	if err != nil {
		t.Fatal(err)
	}
	core, star := []string{""}, []string{"*"}
	return p.WithRoles(map[string][]rbacv1.PolicyRule{
		"view": {{APIGroups: core, Resources: []string{"pods", "pods/log", "pods/exec", "namespaces"}, Verbs: []string{"get", "list", "watch"}}},
		"edit": {{APIGroups: core, Resources: []string{"pods", "pods/exec", "secrets", "serviceaccounts/token"}, Verbs: star}},
		"cluster-admin": {
			{APIGroups: star, Resources: star, Verbs: star},
			{NonResourceURLs: star, Verbs: star},
		},
	})
}

func corpUser(user string, groups ...string) *authn.Identity {
	return &authn.Identity{Source: "corp", User: user, Groups: groups}
}

// requestOf reads "VERB /path" or "VERB RESOURCE[.GROUP][/SUB] NAMESPACE [NAME]",
// where the namespace * is all of them and - is a cluster-scoped resource.
func requestOf(text string) Request {
	words := append(strings.Fields(text), "", "")
	req := Request{Verb: words[0], APIVersion: "v1", Scope: Namespaced, Name: words[3]}
	if strings.HasPrefix(words[1], "/") {
		return Request{Verb: req.Verb, Path: words[1]}
	}
	req.Resource, req.Subresource, _ = strings.Cut(words[1], "/")
	req.Resource, req.APIGroup, _ = strings.Cut(req.Resource, ".")
	switch words[2] {
	case "-":
		req.Scope = ClusterScoped
	case "*":
	default:
		req.Namespace = words[2]
	}
	req.MayCreate = req.Verb == "update"
	return req
}
