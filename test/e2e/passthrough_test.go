package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// passthroughSite has two passthrough tenants with different prefixes. The
// site's own RBAC lets alice view the first tenant's namespaces and the
// neighbour's, and impersonate robot, who may edit all of them.
type passthroughSite struct {
	*narrowedSite
	first, second, robot string
	aliceToken           string
}

func startPassthroughSite(t *testing.T) *passthroughSite {
	p := &passthroughSite{first: testbed.Name("first"), second: testbed.Name("second"), robot: testbed.Name("robot")}
	p.narrowedSite = startNarrowedSite(t, 3, func(s *narrowedSite) string {
		const tenant = `
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: %[1]s}
spec:
  namespaces: [%[2]s]
  passthrough: {usernamePrefix: "%[1]s:", groupsPrefix: "%[1]s:", groups: [devs]}
  members: [{source: corp, group: %[1]s}]
`
		return fmt.Sprintf(tenant, p.first, strings.Join(s.namespaces[:2], ", ")) + fmt.Sprintf(tenant, p.second, s.namespaces[2])
	})
	p.aliceToken = bed.Provider.Token("alice", p.first, "devs", "unlisted")

	rbac, options := bed.Cluster.Client.RbacV1(), metav1.CreateOptions{}
	for _, namespace := range append([]string{p.neighbour}, p.namespaces...) {
		for role, subject := range map[string]rbacv1.Subject{"view": {Kind: "Group", Name: p.first + ":devs"}, "edit": {Kind: "User", Name: p.robot}} {
			_, err := rbac.RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
				ObjectMeta: metav1.ObjectMeta{Name: role}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{subject}}, options)
			testbed.Check(t, err)
		}
	}
	name := metav1.ObjectMeta{Name: p.robot}
	_, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"users", "groups"}, Verbs: []string{"impersonate"}, ResourceNames: []string{p.robot, "system:masters"}},
		{APIGroups: []string{""}, Resources: []string{"namespaces", "nodes"}, Verbs: []string{"list"}},
	}}, options)
	testbed.Check(t, err)
	_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: p.robot}, Subjects: []rbacv1.Subject{{Kind: "User", Name: p.first + ":alice"}}}, options)
	testbed.Check(t, err)
	t.Cleanup(func() {
		testbed.Check(t, rbac.ClusterRoleBindings().Delete(context.Background(), p.robot, metav1.DeleteOptions{}))
	})
	testbed.Check(t, bed.Cluster.SyncRBAC())
	return p
}

// getAs returns the answer, and the paths that went upstream for it.
func (p *passthroughSite) getAs(t *testing.T, token, path, user string, groups ...string) (answer testbed.Response, upstream []string) {
	t.Helper()
	before, req := len(p.Relay.Impersonated()), p.Request(t, token, http.MethodGet, path, "")
	req.Header["Impersonate-User"], req.Header["Impersonate-Group"] = []string{user}, groups
	answer = p.Do(t, req)
	for _, r := range p.Relay.Impersonated()[before:] {
		upstream = append(upstream, r.URL.Path)
	}
	return answer, upstream
}

func TestPassthroughLeavesTheTenantsNamespacesToRBAC(t *testing.T) {
	t.Parallel()
	p := startPassthroughSite(t)
	own := " -n " + p.namespaces[0]
	keys := putInEach(t, "item", p.namespaces[0], p.namespaces[1], p.namespaces[2], p.neighbour)
	alice := newRawReader(t, p.Config(p.aliceToken))
	alice.wantListed(t, allLimitRanges, keys[:2]...)
	alice.wantListed(t, "/api/v1/namespaces", p.namespaces[:2]...)
	for _, r := range p.Relay.Impersonated() {
		if r.Header.Get("Impersonate-User") != p.first+":alice" || !slices.Equal(r.Header["Impersonate-Group"], []string{p.first + ":devs"}) {
			t.Errorf("%s went upstream with %v", r.URL, r.Header)
		}
	}
	p.Get(t, p.aliceToken, "/api/v1/namespaces/"+p.namespaces[0]+"/secrets").Want(t, http.StatusForbidden, p.first+":alice")
	// RBAC allows these two, but they are outside the tenant.
	p.Get(t, p.aliceToken, "/api/v1/namespaces/"+p.neighbour+"/limitranges").Want(t, http.StatusForbidden, "corp:alice")
	p.Get(t, p.aliceToken, "/api/v1/nodes").Want(t, http.StatusForbidden, "corp:alice")

	kubectl, asRobot := p.Kubectl(t, p.aliceToken), " --as "+p.robot
	for question, want := range map[string]string{
		"list pods -A":                    "yes",
		"list secrets -A":                 "no",
		"list pods -n " + p.neighbour:     "no",
		"list nodes" + own:                "no",
		"get secrets" + own + asRobot:     "yes",
		"impersonate users/" + p.robot:    "yes",
		"impersonate users/somebody-else": "no",
	} {
		if result := kubectl.Run(strings.Fields("auth can-i " + question)...); !strings.HasPrefix(result.Stdout, want) {
			t.Errorf("can-i %s: got %q %q, want %s", question, result.Stdout, result.Stderr, want)
		}
	}
	if list := kubectl.Run(strings.Fields("auth can-i --list" + own)...).OK(t); !strings.Contains(list, "\npods ") || strings.Contains(list, "\nsecrets ") {
		t.Errorf("can-i --list:\n%s", list)
	}
	kubectl.Run(strings.Fields("create configmap made" + own + asRobot)...).OK(t)
	kubectl.Run(strings.Fields("create configmap made -n "+p.neighbour+asRobot)...).Fails(t, "corp:alice")
}

func TestImpersonationIsReviewedOrRefused(t *testing.T) {
	t.Parallel()
	p := startPassthroughSite(t)
	const review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	secrets := "/api/v1/namespaces/" + p.namespaces[0] + "/secrets"
	for name, test := range map[string]struct {
		token, path, user string
		groups            []string
		code              int
		text              string
		upstream          []string
	}{
		"allowed":           {p.aliceToken, secrets, p.robot, []string{p.robot}, http.StatusOK, "SecretList", []string{review, review, secrets}},
		"another user":      {p.aliceToken, secrets, "bob", nil, http.StatusForbidden, "impersonate the user bob", []string{review}},
		"another group":     {p.aliceToken, secrets, p.robot, []string{"ops"}, http.StatusForbidden, "impersonate the group ops", []string{review, review}},
		"a ServiceAccount":  {p.aliceToken, secrets, "system:serviceaccount:" + p.neighbour + ":default", nil, http.StatusForbidden, "serviceaccount default", []string{review}},
		"a system group":    {p.aliceToken, secrets, p.robot, []string{"system:masters"}, http.StatusForbidden, "system:", nil},
		"the watcher":       {p.aliceToken, secrets, "gatehouse:watcher", nil, http.StatusForbidden, "gatehouse:", nil},
		"a tenant":          {p.aliceToken, secrets, "gatehouse:tenant:" + p.team, nil, http.StatusForbidden, "gatehouse:", nil},
		"too many groups":   {p.aliceToken, secrets, p.robot, slices.Repeat([]string{p.robot}, 17), http.StatusForbidden, "at most 16", nil},
		"a confined tenant": {p.token, secrets, p.robot, nil, http.StatusForbidden, "leave out --as", nil},
		// Under the second tenant's prefix alice may impersonate nobody.
		"across tenants": {bed.Provider.Token("alice", p.first, p.second), "/api/v1/secrets", p.robot, nil, http.StatusForbidden, p.second + ":alice", []string{review, review}},
	} {
		t.Run(name, func(t *testing.T) {
			answer, upstream := p.getAs(t, test.token, test.path, test.user, test.groups...)
			answer.Want(t, test.code, test.text)
			if !slices.Equal(upstream, test.upstream) {
				t.Errorf("upstream got %v, want %v", upstream, test.upstream)
			}
		})
	}

	t.Run("a review that hangs", func(t *testing.T) {
		p.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
			if r.URL.Path == review {
				<-r.Context().Done()
				return
			}
			apiserver.ServeHTTP(w, r)
		})
		answer, upstream := p.getAs(t, p.aliceToken, secrets, p.robot)
		answer.Want(t, http.StatusServiceUnavailable, "access review")
		if !slices.Equal(upstream, []string{review}) {
			t.Errorf("upstream got %v", upstream)
		}
	})
}
