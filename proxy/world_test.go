package proxy

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/auth/rbac/validation"

	"gatehouse.dev/gatehouse/authz"
)

// world is a rig with random policies for alice, before a model of an apiserver
// that has a few Pods and Namespaces and stores nothing. The model enforces the
// policy's own RBAC, and random RBAC for passthrough names. Thousands of
// policies would take the real one hours.
type world struct {
	*rig
	random *rand.Rand
	named  int

	// These are guarded by the rig's mutex.
	objects   map[string][]metav1.PartialObjectMetadata // by resource
	installed []authz.Object
	// siteVerbs holds the verbs of "USER NAMESPACE", where "" is the cluster.
	siteVerbs map[string][]string
}

func newWorld(r *rig, seed uint64) *world {
	w := &world{rig: r, random: rand.New(rand.NewPCG(seed, 1)), objects: map[string][]metav1.PartialObjectMetadata{}, siteVerbs: map[string][]string{}}
	for _, namespace := range []string{"a", "b", ""} {
		for _, user := range []string{"p:alice", "q:alice"} {
			w.siteVerbs[user+" "+namespace] = oneOf(w, nil, nil, []string{"get", "list", "watch"}, []string{"get", "update"}, []string{"*"})
		}
	}
	for _, namespace := range []string{"a", "b"} {
		w.objects["namespaces"] = append(w.objects["namespaces"], w.object("", namespace))
		w.objects["pods"] = append(w.objects["pods"], w.object(namespace, "dev"), w.object(namespace, "prod"))
	}
	r.answer = w.serve
	return w
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) object(namespace, name string) metav1.PartialObjectMetadata {
	return metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: "uid", ResourceVersion: "5",
		Labels: map[string]string{"kubernetes.io/metadata.name": name, "app": oneOf(w, "web", "db"), "size": oneOf(w, "big", "small")},
	}}
}

func (w *world) checks() []authz.Check {
	expression := oneOf(w, `object.metadata.name == 'dev'`, `object.metadata.name == params.pod`, `object.metadata.labels.app == 'web'`)
	return []authz.Check{{Expression: expression}}
}

func (w *world) rule() authz.Rule {
	rule := authz.Rule{
		APIGroups: []string{""}, Resources: []string{"pods", "pods/exec", "pods/log"},
		Verbs:      oneOf(w, []string{"*"}, []string{"*"}, []string{"get", "list", "watch", "update"}, []string{"get", "create"}),
		Labels:     oneOf(w, nil, nil, map[string]string{"app": "web"}, map[string]string{"app": "db"}, map[string]string{"size": "big"}),
		Names:      oneOf(w, nil, nil, nil, []string{"dev"}),
		Namespaces: oneOf(w, nil, nil, nil, []string{"*"}),
		Checks:     oneOf(w, nil, w.checks()),
	}
	if w.random.IntN(6) == 0 {
		rule.Resources, rule.Namespaces, rule.ClusterScoped = []string{"namespaces"}, nil, true
	}
	return rule
}

// withGrant returns the documents with one more tenant, whose name may sort anywhere.
func (w *world) withGrant(docs authz.Documents) authz.Documents {
	w.named++
	name := fmt.Sprintf("t%d-%d", w.random.IntN(10), w.named)
	spec := authz.TenantSpec{
		Namespaces: oneOf(w, []string{"a"}, []string{"a"}, []string{"a", "b"}, []string{"b"}, []string{"*"}),
		Params:     map[string]authz.Param{"pod": {oneOf(w, "dev", "prod")}},
		Members:    []authz.Member{{Source: "corp", User: "alice", Expires: oneOf(w, time.Time{}, time.Now().Add(time.Minute))}},
	}
	switch w.random.IntN(6) {
	case 0:
		spec.Members[0].Profile = "cluster-admin"
	case 1, 2:
		spec.Passthrough = &authz.Passthrough{UsernamePrefix: oneOf(w, "p:", "q:")}
	default:
		spec.Members[0].Profile = name
		docs.Profiles = append(slices.Clip(docs.Profiles), authz.Profile{Metadata: authz.Metadata{Name: name}, Spec: authz.ProfileSpec{Rules: []authz.Rule{w.rule()}}})
	}
	docs.Tenants = append(slices.Clip(docs.Tenants), authz.Tenant{Metadata: authz.Metadata{Name: name}, Spec: spec})
	return docs
}

func (w *world) guards() []authz.Guard {
	rule := authz.GuardRule{APIGroups: []string{""}, Resources: []string{"pods", "pods/exec"}, Checks: w.checks()}
	return oneOf(w, nil, []authz.Guard{{Metadata: authz.Metadata{Name: "guard"}, Spec: authz.GuardSpec{Rules: []authz.GuardRule{rule}}}})
}

// apply installs the documents' RBAC and puts them in force.
func (w *world) apply(docs authz.Documents) {
	policy, err := authz.Compile(docs)
	if err != nil {
		w.Fatal(err)
	}
	w.locked(func() { w.installed = policy.Manifests(authz.ManifestOptions{}) })
	w.settings.Policy = policy
	w.proxy.Configure(w.settings)
}

func (w *world) allows(header http.Header, a *authorizationv1.ResourceAttributes) bool {
	user := header.Get(userHeader)
	verbs := slices.Concat(w.siteVerbs[user+" "], w.siteVerbs[user+" "+a.Namespace])
	everything := []string{"*"}
	given := []rbacv1.PolicyRule{{APIGroups: everything, Resources: everything, Verbs: verbs}}
	roles := map[string][]rbacv1.PolicyRule{"cluster-admin": {{APIGroups: everything, Resources: everything, Verbs: everything}}}
	bind := func(ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
		if slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool { return s.Name == user || slices.Contains(header[groupHeader], s.Name) }) {
			given = append(given, roles[ref.Name]...)
		}
	}
	for _, object := range w.installed {
		if namespace := object.GetNamespace(); namespace != "" && namespace != a.Namespace {
			continue
		}
		switch o := object.(type) {
		case *rbacv1.Role:
			roles[o.Name] = o.Rules
		case *rbacv1.ClusterRole:
			roles[o.Name] = o.Rules
		case *rbacv1.RoleBinding:
			bind(o.RoleRef, o.Subjects)
		case *rbacv1.ClusterRoleBinding:
			bind(o.RoleRef, o.Subjects)
		}
	}
	resource := strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")
	needed := rbacv1.PolicyRule{APIGroups: []string{a.Group}, Resources: []string{resource}, Verbs: []string{a.Verb}, ResourceNames: []string{a.Name}}
	allowed, _ := validation.Covers(given, []rbacv1.PolicyRule{needed})
	return allowed
}

func respondWith[T any](code int, value T) (*http.Response, error) {
	body, err := json.Marshal(value)
	return respond(code, string(body)), err
}

func (w *world) serve(req *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	info, err := requestInfo.NewRequestInfo(req)
	if err != nil {
		return nil, err
	}
	if info.Resource == accessReviews {
		var review authorizationv1.SelfSubjectAccessReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			return nil, err
		}
		review.Status.Allowed = w.allows(req.Header, review.Spec.ResourceAttributes)
		return respondWith(http.StatusCreated, review)
	}
	asked := authorizationv1.ResourceAttributes{Verb: info.Verb, Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name}
	create := asked
	create.Verb = "create"
	at := slices.IndexFunc(w.objects[info.Resource], func(o metav1.PartialObjectMetadata) bool { return o.Namespace == info.Namespace && o.Name == info.Name })
	switch {
	case !w.allows(req.Header, &asked), info.Verb == "update" && at < 0 && !w.allows(req.Header, &create):
		return respond(http.StatusForbidden, "{}"), nil
	case info.Verb == "watch" || info.Subresource != "":
		return idle(req)
	case info.Verb == "list":
		return w.list(info.Resource, info.Namespace, req)
	case info.Verb == "create" || info.Verb == "update":
		body, err := io.ReadAll(req.Body)
		return respond(http.StatusOK, string(body)), err
	case at < 0:
		return respond(http.StatusNotFound, "{}"), nil
	}
	return respondWith(http.StatusOK, w.objects[info.Resource][at])
}

func (w *world) list(resource, namespace string, req *http.Request) (*http.Response, error) {
	byLabels, err := labels.Parse(req.URL.Query().Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	byFields := fields.ParseSelectorOrDie(req.URL.Query().Get("fieldSelector"))
	list := metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: "5"}, Items: []metav1.PartialObjectMetadata{}}
	for _, o := range w.objects[resource] {
		selected := byLabels.Matches(labels.Set(o.Labels)) && byFields.Matches(fields.Set{"metadata.namespace": o.Namespace, "metadata.name": o.Name})
		if selected && (namespace == "" || namespace == o.Namespace) {
			list.Items = append(list.Items, o)
		}
	}
	return respondWith(http.StatusOK, list)
}
