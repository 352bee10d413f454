package fleet

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/workload"
)

// These annotations of a credential's Secret are for a later controller.
const (
	expiresAnnotation = "gatehouse.dev/expires"
	renewAnnotation   = "gatehouse.dev/renew-after"
	// adminAnnotation has the NAMESPACE/NAME/KEY of the adminSecret, to clean up with.
	adminAnnotation = "gatehouse.dev/admin-secret"
)

// credential is Gatehouse's own for a cluster.
type credential struct {
	connection          *rest.Config
	expires, renewAfter time.Time
}

// store is where an installation keeps the credentials. Without a namespace it has none.
type store struct{ namespace, instance string }

func storeOf(cfg *config.Config) store {
	spec := &cfg.Gateway.Spec
	return store{spec.WorkloadClusters.CredentialNamespace, cmp.Or(spec.RBAC.Instance, defaults.Instance)}
}

func (s store) selector() string {
	return workload.CredentialLabel + "," + authz.InstanceLabel + "=" + s.instance
}

// readCredential first deletes the one in a namespace that is no longer the Gateway's.
func (r *round) readCredential(ctx context.Context) error {
	if now := storeOf(r.goal.cfg); now != r.store {
		if err := r.readSecret(ctx); err != nil {
			r.logger.Warn("a credential may be left in the earlier namespace", "error", err)
		} else if err := r.discard(ctx, "the Gateway keeps no credentials in that namespace any more"); err != nil {
			return err
		}
		r.store, r.stored = now, nil
	}
	err := r.readSecret(ctx)
	if err != nil || r.goal.cluster == nil {
		return err
	}
	connection, unusable := workload.OwnConnection(r.goal.cluster, r.stored, r.goal.cfg.Gateway.Spec.WorkloadClusters.Allowed())
	if unusable == nil {
		// Without a time it is renewed at once.
		r.credential = &credential{connection: connection}
		r.credential.expires, _ = time.Parse(time.RFC3339, r.stored.Annotations[expiresAnnotation])
		r.credential.renewAfter, _ = time.Parse(time.RFC3339, r.stored.Annotations[renewAnnotation])
	}
	return nil
}

// readSecret takes a Secret without the labels for none, so that it is neither deleted nor replaced.
func (r *round) readSecret(ctx context.Context) error {
	if r.store.namespace == "" {
		return nil
	}
	secret, err := kube.Get[corev1.Secret](ctx, r.fleet.Client, r.secretPath(), nil)
	if err != nil && !kube.Absent(err) {
		return r.storeProblem("read", err)
	}
	isOwn := err == nil && secret.Labels[workload.CredentialLabel] != "" && secret.Labels[authz.InstanceLabel] == r.store.instance
	if !isOwn {
		secret = nil
	}
	r.note(secret)
	r.installedWith = cmp.Or(r.installedWith, adminSecretOf(secret))
	return nil
}

func (r *round) secretPath() string { return secretsPath(r.store.namespace) + "/" + r.name }

func (r *round) storeProblem(verb string, err error) error {
	return newProblem(ReasonSecretFailed, fmt.Sprintf("the controller cannot %s the Secret %s/%s: %v", verb, r.store.namespace, r.name, err))
}

// note keeps the event of the keeper's own write from starting another round.
func (r *round) note(secret *corev1.Secret) {
	r.fleet.mu.Lock()
	defer r.fleet.mu.Unlock()
	r.stored, r.credentialVersion = secret, ""
	if secret != nil {
		r.credentialVersion = secret.ResourceVersion
	}
}

// discard deletes the credential, if there is one.
func (r *round) discard(ctx context.Context, why string) error {
	if r.stored == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	err := kube.Delete(ctx, r.fleet.Client, r.secretPath(), *metav1.NewPreconditionDeleteOptions(string(r.stored.UID)))
	if err != nil && !kube.Absent(err) {
		return r.storeProblem("delete", err)
	}
	r.note(nil)
	r.credential = nil
	r.fleet.Wrote(install.Deleted)
	r.logger.Info("discarded the credential for a cluster", "reason", why)
	return nil
}

// save puts a new credential where `serve` reads it.
func (r *round) save(ctx context.Context, c *credential, kubeconfig []byte) (err error) {
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Name:   r.name,
			Labels: map[string]string{workload.CredentialLabel: "true", authz.InstanceLabel: r.store.instance},
			Annotations: map[string]string{
				workload.OwnerAnnotation: workload.Owner(r.goal.cluster),
				expiresAnnotation:        c.expires.UTC().Format(time.RFC3339),
				renewAnnotation:          c.renewAfter.UTC().Format(time.RFC3339),
				adminAnnotation:          fmt.Sprintf("%s/%s/%s", r.adminSecret.Namespace, r.adminSecret.Name, r.adminSecret.Key),
			},
		},
		Data: map[string][]byte{workload.CredentialKey: kubeconfig},
	}
	action := install.Created
	if r.stored == nil {
		secret, err = kube.Create(ctx, r.fleet.Client, secretsPath(r.store.namespace), secret)
	} else {
		action, secret.ResourceVersion = install.Updated, r.stored.ResourceVersion
		secret, err = kube.Update(ctx, r.fleet.Client, r.secretPath(), secret)
	}
	if err != nil {
		return r.storeProblem("write", err)
	}
	r.note(secret)
	r.credential = c
	r.fleet.Wrote(action)
	r.logger.Info("got Gatehouse a credential for a cluster", "valid_until", c.expires)
	return nil
}

// adminSecretOf returns what a credential, which may be nil, was got with.
func adminSecretOf(stored *corev1.Secret) *v1.SecretKey {
	if stored == nil {
		return nil
	}
	parts := strings.Split(stored.Annotations[adminAnnotation], "/")
	if len(parts) != 3 {
		return nil
	}
	return &v1.SecretKey{Namespace: parts[0], Name: parts[1], Key: parts[2]}
}
