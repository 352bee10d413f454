package e2e

import (
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/test/testbed"
)

func TestApplyInstallsAndPrunesTheWatcher(t *testing.T) {
	t.Parallel()
	// Every instance has the same watcher, so the role is told by its own resource.
	admin, team, role := bed.Cluster.Kubectl, testbed.Name("team"), testbed.Name("watched")
	admin.Input(`{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "`+role+`"},
"rules": [{"apiGroups": [""], "resources": ["`+role+`"], "verbs": ["watch"]}]}`, "create", "-f", "-").OK(t)
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Documents: testbed.Tenant(team, "view", team),
		Spec:      "upstream: {sharedWatches: {clusterRole: " + role + "}}",
	})
	may := func(user string, action authorizationv1.ResourceAttributes) bool {
		question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &action}}
		review, err := bed.Cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), question, metav1.CreateOptions{})
		testbed.Check(t, err)
		return review.Status.Allowed
	}
	applyAndWant := func(want bool) {
		testbed.Check(t, g.Apply())
		testbed.Eventually(t, func() error {
			watches := may(authz.WatcherUser, authorizationv1.ResourceAttributes{Verb: "watch", Resource: role})
			impersonated := may(g.Options.Instance, authorizationv1.ResourceAttributes{Verb: "impersonate", Resource: "users", Name: authz.WatcherUser})
			if watches != want || impersonated != want {
				return fmt.Errorf("the watcher may watch: %t, and be impersonated: %t; want %t", watches, impersonated, want)
			}
			return nil
		})
		schema := admin.Run("get", "flowschema", g.Options.Instance+"-tenants", "-o", "yaml").OK(t)
		for _, installed := range []string{schema, installedRBAC(t, g)} {
			if strings.Contains(installed, authz.WatcherUser) != want {
				t.Errorf("want the watcher: %t, in\n%s", want, installed)
			}
		}
	}
	applyAndWant(true)
	wantTexts(t, applyWith(g).OK(t), "0 created, 0 updated, 0 deleted")
	explained := g.Run("explain", "--live", "--source", "corp", "--user", "u", "--group", team, "watch", "pods").OK(t)
	wantTexts(t, explained, "one stream for each namespace", "the ClusterRole "+role+" does not give watch on all pods")

	g.Options.Spec = ""
	testbed.Check(t, g.WriteConfig())
	applyAndWant(false)
}
