package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestOwnCredentialHoldsNoMoreThanItsTenants(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	tenant := "gatehouse:tenant:" + name
	member := rest.ImpersonationConfig{UserName: tenant, Groups: []string{tenant + ":edit", "gatehouse:profile:edit"}}
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{})
	listSecrets := func(as rest.ImpersonationConfig, namespace string) error {
		config := rest.CopyConfig(g.Upstream)
		config.Impersonate = as
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})
		return err
	}
	ownRights := []string{"get clusterroles []", "list clusterroles []", "watch clusterroles []"}

	// The last step shows that apply takes back what it gave.
	for _, step := range []struct {
		name, documents string
		rights          []string
	}{
		{name: "no tenant"},
		{"one tenant", testbed.Tenant(name, "edit", name), []string{
			fmt.Sprintf("impersonate users [%s]", tenant),
			fmt.Sprintf("impersonate groups [gatehouse:profile:edit %s:edit]", tenant),
			"impersonate userextras/gatehouse.dev/user []",
		}},
		{name: "the tenant removed"},
	} {
		t.Run(step.name, func(t *testing.T) {
			g.Options.Documents = step.documents
			testbed.Check(t, g.WriteConfig())
			applyWith(g, "--user", g.Options.Instance, "--remove-all-tenants").OK(t)
			testbed.Check(t, bed.Cluster.SyncRBAC())
			for _, as := range []rest.ImpersonationConfig{
				{}, {UserName: "admin"}, {UserName: "gatehouse:tenant:unconfigured"}, {UserName: "system:kube-controller-manager"},
				{UserName: "system:serviceaccount:kube-system:default"},
				{UserName: tenant, Groups: []string{"system:masters"}},
				{UserName: tenant, Groups: []string{"gatehouse:profile:cluster-admin"}},
			} {
				for _, namespace := range []string{"", "kube-system", name} {
					if err := listSecrets(as, namespace); !apierrors.IsForbidden(err) {
						t.Errorf("listing Secrets in %q as %+v: %v", namespace, as, err)
					}
				}
			}
			if err := listSecrets(member, "kube-system"); !apierrors.IsForbidden(err) {
				t.Errorf("listing Secrets outside the tenant as the tenant: %v", err)
			}
			if err := listSecrets(member, name); (err == nil) != (step.documents != "") {
				t.Errorf("listing the tenant's Secrets as the tenant: %v", err)
			}

			everyone := upstreamRights(t, bed.Cluster.Config(bed.Cluster.CA.Client("nobody")), name)
			got := slices.DeleteFunc(upstreamRights(t, g.Upstream, name), func(right string) bool { return slices.Contains(everyone, right) })
			if diff := cmp.Diff(slices.Sorted(slices.Values(slices.Concat(ownRights, step.rights))), got); diff != "" {
				t.Errorf("the credential's rights (-want +got):\n%s", diff)
			}
		})
	}
}

// upstreamRights asks the apiserver for everything that a credential may do in a namespace.
func upstreamRights(t *testing.T, config *rest.Config, namespace string) (rights []string) {
	t.Helper()
	review, err := kubernetes.NewForConfigOrDie(config).AuthorizationV1().SelfSubjectRulesReviews().Create(t.Context(),
		&authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}, metav1.CreateOptions{})
	testbed.Check(t, err)
	for _, rule := range review.Status.ResourceRules {
		for _, verb := range rule.Verbs {
			for _, resource := range rule.Resources {
				rights = append(rights, fmt.Sprint(verb, " ", resource, " ", slices.Sorted(slices.Values(rule.ResourceNames))))
			}
		}
	}
	for _, rule := range review.Status.NonResourceRules {
		rights = append(rights, fmt.Sprint(rule.Verbs, rule.NonResourceURLs))
	}
	slices.Sort(rights)
	return slices.Compact(rights)
}

func TestManifestsPipedToKubectlAreEnoughToServe(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "edit", name)})
	bed.Cluster.Kubectl.Run("create", "namespace", name).OK(t)
	manifests := g.Run("manifests", "--user", g.Options.Instance, "--instance", g.Options.Instance).OK(t)
	bed.Cluster.Kubectl.Input(manifests, "apply", "-f", "-").OK(t)
	testbed.Check(t, bed.Cluster.SyncRBAC())
	testbed.Check(t, g.Start())
	g.Get(t, bed.Provider.Token("alice", name), "/api/v1/namespaces/"+name+"/secrets").Want(t, 200)
}
