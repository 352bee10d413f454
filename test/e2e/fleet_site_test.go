package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/test/testbed"
)

// A fleetSite is a management cluster whose controller serves two more.
type fleetSite struct {
	liveSite
	// alpha is the Cluster team-a/prod, and beta is team-b/prod.
	alpha, beta *testbed.Bed
	// alice is in the group team-a.
	alice string
}

const (
	alphaName, betaName = "team-a.prod", "team-b.prod"
	fleetCredentials    = "fleet-clusters"
)

// startBeds starts one for each list of apiserver flags, all at once.
func startBeds(t *testing.T, flags ...[]string) []*testbed.Bed {
	beds, errs := make([]*testbed.Bed, len(flags)), make([]error, len(flags))
	var starting sync.WaitGroup
	for i := range flags {
		starting.Go(func() {
			beds[i], errs[i] = testbed.Start(flags[i]...)
			if errs[i] == nil {
				t.Cleanup(beds[i].Close)
			}
		})
	}
	starting.Wait()
	testbed.Check(t, errors.Join(errs...))
	return beds
}

func kubeconfigText(t *testing.T, connection *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	testbed.Check(t, testbed.WriteKubeconfig(path, connection))
	text, err := os.ReadFile(path)
	testbed.Check(t, err)
	return string(text)
}

// putAdminSecret writes a kubeconfig as Cluster API does.
func (s *fleetSite) putAdminSecret(t *testing.T, namespace, cluster, kubeconfig string) {
	t.Helper()
	secrets := s.bed.Cluster.Client.CoreV1().Secrets(namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cluster + "-kubeconfig"}, StringData: map[string]string{"value": kubeconfig}}
	_, err := secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	}
	testbed.Check(t, err)
}

func capiCluster(namespace, name string) string {
	return fmt.Sprintf("---\napiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata: {namespace: %s, name: %s}\n", namespace, name)
}

func (s *fleetSite) credentialSecret(t *testing.T, cluster string) (*corev1.Secret, error) {
	return s.bed.Cluster.Client.CoreV1().Secrets(fleetCredentials).Get(t.Context(), cluster, metav1.GetOptions{})
}

// credential is the one that `serve` holds for a cluster.
func (s *fleetSite) credential(t *testing.T, cluster string) *rest.Config {
	t.Helper()
	secret, err := s.credentialSecret(t, cluster)
	testbed.Check(t, err)
	connection, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["kubeconfig"])
	testbed.Check(t, err)
	return connection
}

func (s *fleetSite) awaitNoCredential(t *testing.T, cluster string) {
	t.Helper()
	awaitAbsent(t, "the credential for "+cluster, func() error { return errorOf(s.credentialSecret(t, cluster)) })
}

func awaitAbsent(t *testing.T, what string, get func() error) {
	t.Helper()
	testbed.Eventually(t, func() error {
		err := get()
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("%s is still there", what))
	})
}

func (s *fleetSite) status(t *testing.T, resource, name string) v1.Status {
	t.Helper()
	text, err := s.bed.Cluster.Client.RESTClient().Get().AbsPath("/apis/gatehouse.dev/v1", resource, name).DoRaw(t.Context())
	testbed.Check(t, err)
	var read struct{ Status v1.Status }
	testbed.Check(t, json.Unmarshal(text, &read))
	return read.Status
}

// memberIn returns kubectl for a caller in a workload cluster.
func (s *fleetSite) memberIn(t *testing.T, cluster, token string) testbed.Kubectl {
	t.Helper()
	connection := s.g.Config(token)
	connection.Host += "/clusters/" + cluster
	kubectl, err := testbed.NewKubectl(t.TempDir(), connection)
	testbed.Check(t, err)
	return kubectl
}

func appsIn(cluster string) string { return "/clusters/" + cluster + configMapsOf("apps") }

func (s *fleetSite) awaitClusters(t *testing.T, reason string, count float64) {
	t.Helper()
	testbed.Eventually(t, func() error {
		got, err := s.controller.Metric("gatehouse_controller_clusters", "reason", reason)
		if err == nil && got != count {
			return fmt.Errorf("%v clusters are %s, want %v", got, reason, count)
		}
		return err
	})
}
