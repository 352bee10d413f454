package install

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

const ownRole = "ClusterRole gatehouse:proxy"

func bindingOf(tenant string) string {
	return "RoleBinding " + tenant + "/gatehouse:tenant:" + tenant + ":view:clusterrole:view"
}

func TestADryRunForetellsTheChangesAndASecondApplyWritesNothing(t *testing.T) {
	c, cfg := newFakeCluster(t), gateway(t, "", "a", "b")
	foretold, err := c.survey(cfg, Intent{}).Apply(t.Context(), true)
	if err != nil || len(c.writes) > 0 {
		t.Fatalf("the dry run wrote %q, and gave %v", c.writes, err)
	}
	if changes := c.apply(cfg, Intent{}); !slices.Equal(changes, foretold) || c.find(bindingOf("a")) == nil {
		t.Errorf("the changes are\n%v\nand the dry run gave\n%v", changes, foretold)
	}
	if first, last := c.writes[0], c.writes[len(c.writes)-1]; !strings.HasPrefix(first, "/api/v1/namespaces/") || !strings.HasSuffix(last, "/gatehouse:proxy") {
		t.Errorf("namespaces must come first, and the digest last: %q", c.writes)
	}
	c.apply(cfg, Intent{})
	if len(c.writes) > 0 {
		t.Errorf("the second apply wrote %q", c.writes)
	}
}

func TestPruningSparesNamespacesCopiesAndOtherInstances(t *testing.T) {
	c := newFakeCluster(t)
	c.apply(gateway(t, "rbac: {instance: other}", "b"), Intent{})
	c.apply(gateway(t, "", "a", "b"), Intent{})
	copied := c.find(bindingOf("b")).DeepCopy()
	copied.SetName("copied-with-its-label")
	c.objects[pathOf(copied)] = copied

	c.apply(gateway(t, "", "a"), Intent{})
	if c.find(bindingOf("b")) != nil {
		t.Error("the removed tenant is still bound")
	}
	for _, kept := range []string{bindingOf("a"), "Namespace b", "RoleBinding b/copied-with-its-label", "RoleBinding b/other:tenant:b:view:clusterrole:view"} {
		if c.find(kept) == nil {
			t.Errorf("%s is gone", kept)
		}
	}
}

func TestAFailedWriteStillPrunesAndLeavesNoValidDigest(t *testing.T) {
	c := newFakeCluster(t)
	c.apply(gateway(t, "", "a", "removed"), Intent{})
	c.refuse = "/namespaces/stuck/"
	_, err := c.survey(gateway(t, "", "a", "stuck"), Intent{}).Apply(t.Context(), false)
	if err == nil {
		t.Fatal("the failure was not reported")
	}
	authtest.Contains(t, err.Error(), bindingOf("stuck"), "run it again")
	if c.find(bindingOf("removed")) != nil {
		t.Error("the removed tenant is still bound")
	}
	if digest := c.find(ownRole).GetAnnotations()[authz.DigestAnnotation]; digest != "incomplete" {
		t.Errorf("the digest is %q", digest)
	}
}

func TestATerminatingNamespaceIsPassedOver(t *testing.T) {
	c := newFakeCluster(t)
	namespace := namespaceObject("a")
	namespace.SetDeletionTimestamp(new(metav1.Now()))
	c.objects[pathOf(namespace)] = namespace
	changes := c.apply(gateway(t, "", "a", "b"), Intent{})
	if !slices.Contains(changes, Change{Action: PassedOver, Object: bindingOf("a"), Namespace: "a", Tenant: "a"}) || c.find(bindingOf("a")) != nil || c.find(bindingOf("b")) == nil {
		t.Errorf("the changes are %v", changes)
	}
}

func TestTheWatchersBindingComesAndGoesWithItsKey(t *testing.T) {
	const binding = "ClusterRoleBinding gatehouse:watcher:clusterrole:view"
	c := newFakeCluster(t)
	c.apply(gateway(t, "upstream: {sharedWatches: {clusterRole: view}}", "a"), Intent{})
	if c.find(binding) == nil {
		t.Error("the watcher is not bound")
	}
	c.apply(gateway(t, "", "a"), Intent{})
	if c.find(binding) != nil {
		t.Error("the watcher is still bound")
	}
}
