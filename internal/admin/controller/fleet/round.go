package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/workload"
)

// defaultKey is where Cluster API puts a kubeconfig.
const defaultKey = "value"

// round is one look at one cluster.
type round struct {
	*keeper
	goal goal
	// adminSecret is in the namespace of whoever may control the cluster.
	adminSecret *v1.SecretKey
	// admin is nil without an acceptable kubeconfig.
	admin *rest.Config
	// stored is the credential's Secret, and credential what it holds if that can be used. Either may be nil.
	stored     *corev1.Secret
	credential *credential
	// failed has the objects that could not be installed, and unfinished says that some must wait.
	failed     install.Failures
	unfinished bool
	// endless says that not even the large allowance was enough.
	endless bool
}

func (r *round) maintain(ctx context.Context) error {
	err := r.atHome(ctx, r.vet)
	if err != nil {
		return err
	}
	err = r.visit(ctx, (*visit).install)
	if voidsCredential(err) {
		return cmp.Or(r.discard(ctx, "the kubeconfig leads where it may not"), err)
	}
	return err
}

// atHome gives a turn to work that asks only the management cluster.
func (r *round) atHome(ctx context.Context, work func(context.Context) error) error {
	done, err := r.fleet.atHome.take(ctx, turn{namespace: r.namespace()})
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	return work(ctx)
}

func (r *round) namespace() string {
	if r.adminSecret == nil {
		return ""
	}
	return r.adminSecret.Namespace
}

// vet reads both Secrets, and discards a credential that does not fit the kubeconfig.
// While there is no kubeconfig the credential stays, since a Secret may be replaced in two steps.
func (r *round) vet(ctx context.Context) error {
	if err := r.readCredential(ctx); err != nil {
		return err
	}
	err := r.readAdmin(ctx)
	why := ""
	switch {
	case r.credential == nil:
		why = "it was made for another document, or cannot be used"
	case voidsCredential(err):
		why = "the kubeconfig is refused"
	case err == nil && workload.Place(r.admin) != workload.Place(r.credential.connection):
		why = "the cluster has another server or CA"
	default:
		return err
	}
	return cmp.Or(r.discard(ctx, why), err)
}

func (r *round) readAdmin(ctx context.Context) error {
	at := r.adminSecret
	name, key := at.Namespace+"/"+at.Name, cmp.Or(at.Key, defaultKey)
	secret, err := kube.Get[corev1.Secret](ctx, r.fleet.Client, secretsPath(at.Namespace)+"/"+at.Name, nil)
	switch {
	case kube.Absent(err):
		return newProblem(ReasonNoSecret, fmt.Sprintf("there is no Secret %s yet", name))
	case err != nil:
		return newProblem(ReasonSecretFailed, fmt.Sprintf("the controller cannot read the Secret %s: %v", name, err))
	case len(secret.Data[key]) == 0:
		return newProblem(ReasonRefused, fmt.Sprintf("the Secret %s has nothing under the key %s; name the kubeconfig's as adminSecret.key", name, key))
	}
	r.admin, err = workload.Connection(secret.Data[key], r.goal.cfg.Gateway.Spec.WorkloadClusters.Allowed())
	if err != nil {
		return newProblem(ReasonRefused, fmt.Sprintf("the kubeconfig in the Secret %s is refused: %s", name, shorten(err.Error())))
	}
	return nil
}

// remove cleans up after a cluster that is gone, and returns an error to be
// called again. The credential goes first, whatever becomes of the rest.
func (k *keeper) remove(ctx context.Context, g goal, giveUpAt time.Time) error {
	r := &round{keeper: k, goal: g, adminSecret: k.installedWith}
	err := r.atHome(ctx, func(ctx context.Context) error {
		if err := r.readCredential(ctx); err != nil {
			return err
		}
		return r.discard(ctx, "the cluster is gone")
	})
	if err != nil {
		if ctx.Err() == nil {
			k.logger.Warn("cannot delete the credential for a cluster that is gone; trying again", "error", err)
		}
		return err
	}
	r.adminSecret = k.installedWith
	if r.adminSecret == nil || k.fleet.hasSuccessor(k.name, r.adminSecret) {
		return nil
	}

	patient, cancel := context.WithDeadline(ctx, giveUpAt)
	defer cancel()
	err = r.atHome(patient, r.readAdmin)
	if err == nil {
		err = r.visit(patient, (*visit).uninstall)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	reason, _ := explain(err)
	hopeless := reason == ReasonNoSecret || voidsCredential(err) || time.Until(giveUpAt) < longestPause
	if !hopeless {
		return err
	}
	k.logger.Info("what was installed in a cluster that is gone stays there", "reason", reason, "error", shorten(err.Error()))
	return nil
}

// hasSuccessor reports whether what a cluster's keeper has installed is now
// another's: a document with a file has its name, or another has its Secret.
func (f *Fleet) hasSuccessor(name string, at *v1.SecretKey) bool {
	for _, other := range f.latest().Clusters {
		theirs := other.Spec.AdminSecret
		sameSecret := theirs != nil && theirs.Namespace == at.Namespace && theirs.Name == at.Name
		if other.Metadata.Name == name || (sameSecret && cmp.Or(theirs.Key, defaultKey) == cmp.Or(at.Key, defaultKey)) {
			return true
		}
	}
	return false
}

// voidsCredential reports whether Gatehouse must stay away from where the kubeconfig leads.
func voidsCredential(err error) bool {
	p, isProblem := errors.AsType[*problem](err)
	return isProblem && (p.reason == ReasonRefused || p.reason == ReasonInUse)
}
