package authz

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func objectOf(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), &object.Object); err != nil {
		t.Fatal(err)
	}
	object.SetName(cmp.Or(object.GetName(), "x"))
	return object
}

// judgeWrite returns why alice's write is refused. Without a stored object it
// is one that creates.
func judgeWrite(t *testing.T, p *Policy, req Request, stored, object *unstructured.Unstructured) error {
	d := p.Decide(corpUser("alice"), req, noon)
	switch {
	case d.Verdict != Allow:
		return errors.New(d.Reason)
	case d.Unconditional():
		return nil
	case len(d.Slices) > 0:
		d.Options, req.Verb = d.Slices[0].Owners, "delete"
	}
	var refusals []error
	for _, o := range d.Options {
		err := o.Admit(t.Context(), Write{Caller: corpUser("alice"), Request: req, Stored: stored, OldObject: stored, Object: object})
		if err == nil {
			return nil
		}
		refusals = append(refusals, err)
	}
	return errors.Join(refusals...)
}

func wantRefusal(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "could not be evaluated") {
		t.Errorf("%s: got %v, want a refusal with %q", what, err, text)
	}
}

func TestOnlyAWriteThatCreatesASecretIsChecked(t *testing.T) {
	p := mustCompile(t, guardedDocuments())
	if !goesStraightThrough(p, "patch secrets a x") {
		t.Error("a patch, which can neither create a Secret nor change its type, is checked")
	}
	token, apply := objectOf(t, "type: kubernetes.io/service-account-token"), requestOf("patch secrets a x")
	apply.MayCreate = true
	for _, req := range []Request{requestOf("create secrets a"), requestOf("update secrets a x"), apply} {
		wantRefusal(t, req.String(), judgeWrite(t, p, req, nil, token), "cannot mint")
		if err := judgeWrite(t, p, req, nil, objectOf(t, "type: Opaque")); err != nil {
			t.Errorf("%s: %v", req, err)
		}
	}
}

func TestTenantsCannotChangeOrDeleteWhatGatehouseInstalled(t *testing.T) {
	p := mustCompile(t, guardedDocuments())
	const installed = "metadata: {labels: {gatehouse.dev/instance: gatehouse}}"
	for _, group := range []string{"rbac.authorization.k8s.io", "authorization.openshift.io"} {
		for _, c := range []struct{ resource, stored string }{
			{"roles", installed},
			{"rolebindings", installed},
			{"rolebindings", "subjects: [{name: alice}, {name: 'gatehouse:tenant:a:edit'}], userNames: null"},
			{"rolebindings", "subjects: null, userNames: ['gatehouse:tenant:a']"},
			{"rolebindings", "groupNames: ['gatehouse:profile:edit']"},
		} {
			for _, request := range []string{"update %s a x", "patch %s a x", "delete %s a x", "deletecollection %s a"} {
				req := requestOf(strings.Replace(request, "%s", c.resource+"."+group, 1))
				stored, own := objectOf(t, c.stored), objectOf(t, "subjects: [{name: alice}], groupNames: null")
				wantRefusal(t, req.String()+" with "+c.stored, judgeWrite(t, p, req, stored, stored), "gatehouse apply")
				if err := judgeWrite(t, p, req, own, own); err != nil {
					t.Errorf("%s of the tenant's own: %v", req, err)
				}
			}
		}
	}
	openshift := p.Decide(corpUser("alice"), requestOf("create rolebindings.authorization.openshift.io a"), noon)
	if !openshift.Options[0].TrustsDryRun("authorization.openshift.io") {
		t.Error("every binding would be refused on OpenShift, where the API is aggregated")
	}
	docs := guardedDocuments()
	docs.Profiles[0].Spec.Rules[0].ClusterScoped = true
	wantRefusal(t, "a Project", judgeWrite(t, mustCompile(t, docs), requestOf("delete projects.project.openshift.io - a"), nil, nil), "a Project is a Namespace")
}

func TestChecksOnWritesNeverHoldBackADelete(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], members: [{source: corp, user: alice, profile: p}]}`)+
		doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [pods], verbs: ["*"], labels: {k: v}, checks: [{expression: "false"}]}]}`)+
		doc("Guard", "g", `{rules: [{apiGroups: [""], resources: [pods], verbs: ["*"], checks: [{expression: "false"}]}]}`))
	pod := objectOf(t, "metadata: {labels: {k: v}}")
	for _, request := range []string{"delete pods a x", "deletecollection pods a"} {
		if err := judgeWrite(t, p, requestOf(request), pod, pod); err != nil {
			t.Errorf("%s: %v", request, err)
		}
	}
}
