package workload

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/kube"
)

// The controller leaves Gatehouse's credential for a cluster in a Secret of the
// cluster's name, in the Gateway's workloadClusters.credentialNamespace.
const (
	// CredentialLabel marks those Secrets.
	CredentialLabel = "gatehouse.dev/cluster-credential"
	// CredentialKey holds the kubeconfig.
	CredentialKey = "kubeconfig"
	// OwnerAnnotation says which document it was made for.
	OwnerAnnotation = "gatehouse.dev/credential-for"
)

// ErrNoCredential says that the controller has made none for the document as it is now.
var ErrNoCredential = errors.New("the controller has not yet got Gatehouse a credential for it")

// Owner is the value of OwnerAnnotation. A later cluster of the same name has
// another, and so has one that names another Secret.
func Owner(cluster *v1.WorkloadCluster) string {
	secret := cluster.Spec.AdminSecret
	return digest.Of(fmt.Sprintf("%q %q %q %q", cluster.Origin.UID, secret.Namespace, secret.Name, secret.Key)).String()
}

// Credentials are the Secrets of one namespace.
func Credentials(client *kube.Client, namespace string) kube.Collection[*corev1.Secret] {
	return kube.Collection[*corev1.Secret]{Client: client, Path: secretsPath(namespace), LabelSelector: CredentialLabel, ListKind: "SecretList"}
}

func secretsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

// OwnConnection returns Gatehouse's own for a cluster with an adminSecret. The Secret may be nil.
func OwnConnection(cluster *v1.WorkloadCluster, secret *corev1.Secret, allowed Servers) (*rest.Config, error) {
	if secret == nil || secret.Annotations[OwnerAnnotation] != Owner(cluster) {
		return nil, ErrNoCredential
	}
	connection, err := Connection(secret.Data[CredentialKey], allowed)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in the Secret %s/%s is refused: %w", secret.Namespace, secret.Name, err)
	}
	return connection, nil
}

// ReadOwnConnection is OwnConnection for a command, which reads the Secret from the management cluster.
func ReadOwnConnection(ctx context.Context, client *kube.Client, namespace string, cluster *v1.WorkloadCluster, allowed Servers) (*rest.Config, error) {
	secret, err := kube.Get[corev1.Secret](ctx, client, secretsPath(namespace)+"/"+cluster.Metadata.Name, nil)
	if err != nil && !kube.Absent(err) {
		return nil, fmt.Errorf("read Gatehouse's credential for it: %w", err)
	}
	return OwnConnection(cluster, secret, allowed)
}
