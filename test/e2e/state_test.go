package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/statetest"
	"gatehouse.dev/gatehouse/test/testbed"
)

// newStateNamespace returns a namespace and a credential with only the rights that the store documents.
func newStateNamespace(t *testing.T, cluster *testbed.Cluster) (string, *rest.Config) {
	ctx, meta := t.Context(), metav1.ObjectMeta{Name: testbed.Name("state")}
	_, err := cluster.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	testbed.Check(t, err)
	_, err = cluster.Client.RbacV1().Roles(meta.Name).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{"secrets", "leases"},
		Verbs: []string{"get", "list", "watch", "create", "update", "delete"},
	}}}, metav1.CreateOptions{})
	testbed.Check(t, err)
	_, err = cluster.Client.RbacV1().RoleBindings(meta.Name).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: meta.Name}},
	}, metav1.CreateOptions{})
	testbed.Check(t, errors.Join(err, cluster.SyncRBAC()))
	return meta.Name, cluster.Config(cluster.CA.Client(meta.Name))
}

func openStateNamespace(t *testing.T, namespace string, config *rest.Config) *state.Namespace {
	client, err := kube.ForConfig(config)
	testbed.Check(t, err)
	return state.OpenNamespace(client, namespace)
}

// relayedStateNamespace is a store whose connections the test can cut.
func relayedStateNamespace(t *testing.T, namespace string, config *rest.Config) (*state.Namespace, *testbed.TCPRelay) {
	relay, err := testbed.StartTCPRelay(bed.Cluster.APIServer.Addr)
	testbed.Check(t, err)
	t.Cleanup(relay.Close)
	config = rest.CopyConfig(config)
	config.Host = "https://" + relay.Addr
	return openStateNamespace(t, namespace, config), relay
}

func TestNamespaceStoreConforms(t *testing.T) {
	t.Parallel()
	statetest.Run(t, func(t *testing.T) statetest.Subject {
		namespace, config := newStateNamespace(t, bed.Cluster)
		secrets := bed.Cluster.Client.CoreV1().Secrets(namespace)
		// What else lives in the namespace is none of the store's business.
		_, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "gatehouse-tls"}}, metav1.CreateOptions{})
		testbed.Check(t, err)
		corrupt := func(edit func([]byte) []byte) {
			list, err := secrets.List(t.Context(), metav1.ListOptions{LabelSelector: "gatehouse.dev/state"})
			testbed.Check(t, err)
			for _, secret := range list.Items {
				secret.Data["record"] = edit(secret.Data["record"])
				_, err := secrets.Update(t.Context(), &secret, metav1.UpdateOptions{})
				testbed.Check(t, err)
			}
		}
		return statetest.Subject{A: openStateNamespace(t, namespace, config), B: openStateNamespace(t, namespace, config), Corrupt: corrupt}
	})
}

func TestNamespaceStoreNeverTakesAFailureForEmptiness(t *testing.T) {
	t.Parallel()
	namespace, config := newStateNamespace(t, bed.Cluster)
	direct := openStateNamespace(t, namespace, config)
	relayed, relay := relayedStateNamespace(t, namespace, config)
	watcher := statetest.Watch(t, relayed, "revoked/")
	watcher.AwaitValues(nil)

	relay.Cut()
	testbed.Check(t, direct.Put(t.Context(), "revoked/alice", []byte("1")))
	watcher.AwaitValues(map[string]string{"revoked/alice": "1"})
	relay.Close()
	watcher.Await(func(_ map[string][]byte, err error) bool { return err != nil })

	_, getErr := openStateNamespace(t, "default", config).Get(t.Context(), "ca/serving")
	_, listErr := openStateNamespace(t, "default", config).List(t.Context(), "revoked/")
	putErr := openStateNamespace(t, testbed.Name("missing"), bed.Cluster.Admin).Put(t.Context(), "a", nil)
	for _, err := range []error{getErr, listErr, putErr} {
		if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "gatehouse apply") {
			t.Errorf("got %v, want an error with its remedy", err)
		}
	}
}

func TestNamespaceLockIsFreedOnlyWhenItsHolderIsGone(t *testing.T) {
	t.Parallel()
	namespace, config := newStateNamespace(t, bed.Cluster)
	store := openStateNamespace(t, namespace, config)
	dying, relay := relayedStateNamespace(t, namespace, config)
	for name, holder := range map[string]*state.Namespace{"dead": dying, "alive": store} {
		unlock, err := holder.Lock(t.Context(), name)
		testbed.Check(t, err)
		defer unlock()
	}
	relay.Close()

	// Longer than a Lease lasts without renewal.
	ctx, cancel := context.WithTimeout(t.Context(), 18*time.Second)
	defer cancel()
	stolen := make(chan error)
	go func() {
		_, err := store.Lock(ctx, "alive")
		stolen <- err
	}()
	patient, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	if unlock, err := store.Lock(patient, "dead"); err != nil {
		t.Errorf("the dead holder's lock: %v", err)
	} else {
		unlock()
	}
	if err := <-stolen; !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the living holder's lock: got %v", err)
	}
}

func TestNamespaceStoreHoldsTenThousandRecords(t *testing.T) {
	t.Parallel()
	const count = 10_000
	cluster := testbed.New(t).Cluster // so many Secrets would slow every other test's lists
	namespace, config := newStateNamespace(t, cluster)
	store := openStateNamespace(t, namespace, config)
	early := statetest.Watch(t, store, "tokens/")
	var writers errgroup.Group
	writers.SetLimit(16)
	for i := range count {
		writers.Go(func() error { return store.Create(t.Context(), fmt.Sprint("tokens/", i), make([]byte, 200)) })
	}
	testbed.Check(t, writers.Wait())

	late := statetest.Watch(t, store, "tokens/")
	late.Await(func(values map[string][]byte, _ error) bool { return len(values) == count })
	testbed.Check(t, store.Delete(t.Context(), "tokens/7"))
	for _, watcher := range []*statetest.Watcher{early, late} {
		watcher.Await(func(values map[string][]byte, _ error) bool {
			return len(values) == count-1 && values["tokens/7"] == nil
		})
	}
}
