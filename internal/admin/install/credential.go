package install

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	certificateLifetime = 365 * 24 * time.Hour // signers may give less
	// credentialLabel marks the token Secrets that were made here.
	credentialLabel = "gatehouse.dev/credential"
)

// WhoAmI returns the name under which the apiserver knows a connection's credential.
func WhoAmI(ctx context.Context, connection *rest.Config) (string, error) {
	client, err := kube.ForConfig(connection)
	if err != nil {
		return "", err
	}
	review, err := kube.Create(ctx, client, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &authenticationv1.SelfSubjectReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "SelfSubjectReview"},
	})
	if err != nil {
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}

// await polls until done says so. It gives up, with the error late, after patience.
func await(ctx context.Context, patience time.Duration, late error, done wait.ConditionWithContextFunc) error {
	deadline, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := wait.PollUntilContextCancel(deadline, 100*time.Millisecond, true, done)
	if err != nil && deadline.Err() != nil && ctx.Err() == nil {
		return late
	}
	return err
}

// issueCertificate has the cluster sign a new key, which never leaves this
// machine, for a user in no group.
func issueCertificate(ctx context.Context, admin *kube.Client, user string, patience time.Duration) (*clientcmdapi.AuthInfo, error) {
	const collection = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	keyPEM, requestPEM, err := newRequest(user)
	if err != nil {
		return nil, fmt.Errorf("make a key: %w", err)
	}
	csr, err := kube.Create(ctx, admin, collection, &certificatesv1.CertificateSigningRequest{
		TypeMeta:   metav1.TypeMeta{APIVersion: "certificates.k8s.io/v1", Kind: "CertificateSigningRequest"},
		ObjectMeta: metav1.ObjectMeta{GenerateName: "gatehouse-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:           requestPEM,
			SignerName:        certificatesv1.KubeAPIServerClientSignerName,
			ExpirationSeconds: new(int32(certificateLifetime.Seconds())),
			Usages:            []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	})
	if err != nil {
		return nil, fmt.Errorf("request a certificate: %w", err)
	}
	path := collection + "/" + csr.Name
	// Kubernetes collects what this fails to remove.
	defer func() { _ = kube.Delete(ctx, admin, path, metav1.DeleteOptions{}) }()

	csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "GatehouseInit", Message: "Approved by gatehouse init.",
	})
	if _, err := kube.Update(ctx, admin, path+"/approval", csr); err != nil {
		return nil, fmt.Errorf("approve the certificate request: %w", err)
	}
	const remedy = "some clusters, such as EKS, sign no client certificates, so use --credential serviceaccount"
	err = await(ctx, patience, fmt.Errorf("the cluster did not sign the certificate request within %s; %s", patience, remedy), func(ctx context.Context) (bool, error) {
		csr, err = kube.Get[certificatesv1.CertificateSigningRequest](ctx, admin, path, nil)
		if err != nil {
			return false, fmt.Errorf("read the certificate request: %w", err)
		}
		for _, c := range csr.Status.Conditions {
			if c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed {
				return false, fmt.Errorf("the cluster refused the certificate request: %s; %s", c.Message, remedy)
			}
		}
		return len(csr.Status.Certificate) > 0, nil
	})
	if err != nil {
		return nil, err
	}
	return &clientcmdapi.AuthInfo{ClientCertificateData: csr.Status.Certificate, ClientKeyData: keyPEM}, nil
}

func newRequest(user string) (keyPEM, requestPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	requestDER, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: user}}, key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: requestDER}), errors.Join(keyErr, err)
}

// issueToken makes the ServiceAccount if need be, and a new token Secret for
// it. A requested token would not do: EKS ends those after a day, and outside
// a pod nothing renews them.
func issueToken(ctx context.Context, admin *kube.Client, account string, patience time.Duration) (*clientcmdapi.AuthInfo, error) {
	namespace, name, _ := strings.Cut(account, "/")
	home := "/api/v1/namespaces/" + namespace
	if _, err := kube.Create(ctx, admin, "/api/v1/namespaces", namespaceObject(namespace)); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("create the namespace %s: %w", namespace, err)
	}
	if _, err := kube.Create(ctx, admin, home+"/serviceaccounts", &corev1.ServiceAccount{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: metav1.ObjectMeta{Name: name},
	}); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("create the service account %s: %w", account, err)
	}
	secret, err := kube.Create(ctx, admin, home+"/secrets", &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: name + "-token-",
			Labels:       map[string]string{credentialLabel: "upstream"},
			Annotations:  map[string]string{corev1.ServiceAccountNameKey: name},
		},
		Type: corev1.SecretTypeServiceAccountToken,
	})
	if err != nil {
		return nil, fmt.Errorf("create a token for %s: %w", account, err)
	}
	path := home + "/secrets/" + secret.Name
	err = await(ctx, patience, fmt.Errorf("the cluster issued no token within %s; check that kube-controller-manager is running", patience), func(ctx context.Context) (bool, error) {
		secret, err = kube.Get[corev1.Secret](ctx, admin, path, nil)
		return err == nil && len(secret.Data[corev1.ServiceAccountTokenKey]) > 0, err
	})
	if err != nil {
		_ = kube.Delete(ctx, admin, path, metav1.DeleteOptions{}) // or the next run retires it
		return nil, err
	}
	return &clientcmdapi.AuthInfo{Token: string(secret.Data[corev1.ServiceAccountTokenKey])}, nil
}

// listTokens returns the account's token Secrets that were made here.
func listTokens(ctx context.Context, admin *kube.Client, account string) ([]corev1.Secret, error) {
	namespace, name, _ := strings.Cut(account, "/")
	secrets, err := kube.Get[corev1.SecretList](ctx, admin, "/api/v1/namespaces/"+namespace+"/secrets", url.Values{"labelSelector": {credentialLabel}})
	if err != nil {
		return nil, fmt.Errorf("list earlier tokens: %w", err)
	}
	return slices.DeleteFunc(secrets.Items, func(s corev1.Secret) bool { return s.Annotations[corev1.ServiceAccountNameKey] != name }), nil
}

// retireTokens deletes those Secrets, but for the tokens to keep.
func retireTokens(ctx context.Context, admin *kube.Client, account string, keep ...string) error {
	secrets, err := listTokens(ctx, admin, account)
	if err != nil {
		return err
	}
	for _, secret := range secrets {
		if slices.Contains(keep, string(secret.Data[corev1.ServiceAccountTokenKey])) {
			continue
		}
		err := kube.Delete(ctx, admin, "/api/v1/namespaces/"+secret.Namespace+"/secrets/"+secret.Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete the earlier token %s: %w", secret.Name, err)
		}
	}
	return nil
}
