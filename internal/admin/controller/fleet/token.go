package fleet

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/workload"
)

const (
	// askedLife is also the most that is believed. Kubernetes gives ten minutes
	// at the least, and shortestLife keeps a cluster from having a Secret written without pause.
	askedLife, shortestLife = 30 * 24 * time.Hour, 3 * time.Minute
	// maxTokenBytes is several times what Kubernetes makes.
	maxTokenBytes = 8 << 10
)

// keepCredential gets a new one after a third of its life, or when the cluster no longer accepts it.
func (v *visit) keepCredential(ctx context.Context) error {
	if v.credential != nil && !v.newAccount && time.Now().Before(v.credential.renewAfter) {
		accepted, err := v.accepts(ctx, v.credential.connection)
		if accepted || err != nil {
			return err
		}
	}
	answer, err := kube.Create(ctx, v.client, v.accountPath()+"/token", &authenticationv1.TokenRequest{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
		Spec:     authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(askedLife.Seconds()))},
	})
	if err != nil {
		return failedTo("get a token for the "+v.describeAccount(), err)
	}
	next, kubeconfig, err := newCredential(v.admin, answer.Status, v.goal.cfg.Gateway.Spec.WorkloadClusters.Allowed())
	if err != nil {
		return err
	}
	accepted, err := v.accepts(ctx, next.connection)
	if err != nil {
		return err
	}
	if !accepted {
		return newProblem(ReasonBadToken, "it does not accept the token that it has just made")
	}
	return v.save(ctx, next, kubeconfig)
}

// accepts asks only whether the cluster knows the token. Its rights may be a moment behind.
func (v *visit) accepts(ctx context.Context, own *rest.Config) (bool, error) {
	client, err := v.line.client(own)
	if err != nil {
		return false, err
	}
	_, err = kube.Get[metav1.PartialObjectMetadata](ctx, client, "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+manifest.OwnName(v.plan.Instance()), nil)
	switch {
	case err == nil, apierrors.IsForbidden(err), kube.Absent(err):
		return true, nil
	case apierrors.IsUnauthorized(err):
		return false, nil
	}
	return false, err
}

// newCredential takes the address and the roots from the administrator's
// kubeconfig, and reads the result as `serve` will.
func newCredential(admin *rest.Config, given authenticationv1.TokenRequestStatus, allowed workload.Servers) (*credential, []byte, error) {
	now := time.Now()
	life := min(given.ExpirationTimestamp.Sub(now), askedLife)
	if life < shortestLife {
		return nil, nil, newProblem(ReasonBadToken, fmt.Sprintf("its token ends within %s; check its clock", shortestLife))
	}
	unusable := newProblem(ReasonBadToken, "its token is empty, too long, or not one line of ASCII")
	if len(given.Token) > maxTokenBytes {
		return nil, nil, unusable
	}
	const name = "gatehouse"
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: admin.Host, TLSServerName: admin.ServerName, CertificateAuthorityData: admin.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: given.Token}},
	})
	if err != nil {
		return nil, nil, unusable
	}
	connection, err := workload.Connection(kubeconfig, allowed)
	if err != nil || connection.BearerToken != given.Token {
		return nil, nil, unusable
	}
	// The Secret has whole seconds.
	return &credential{connection, now.Add(life).Truncate(time.Second), now.Add(life / 3).Truncate(time.Second)}, kubeconfig, nil
}
