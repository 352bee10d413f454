package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/printable"
)

// clusterAnnotation, on the ClusterRole of Gatehouse's credential, has the name
// under which a workload cluster is known. A management cluster's has none.
const clusterAnnotation = "gatehouse.dev/cluster"

// Workload is the part of an Intent that is for a workload cluster.
type Workload struct {
	// Target is where the cluster's name leads, and Management where the Gateway's upstream does.
	Target, Management Target
	// Uninstall removes all of the instance.
	Uninstall bool
}

// installation is what a cluster says of the instance in it.
type installation struct {
	exists  bool
	cluster string
}

func (a *Administrator) readInstallation(ctx context.Context, instance string) (installation, error) {
	role, err := kube.Get[rbacv1.ClusterRole](ctx, a.client, rbacAPI+"/clusterroles/"+manifest.OwnName(instance), nil)
	if apierrors.IsNotFound(err) {
		return installation{}, nil
	}
	if err != nil {
		return installation{}, a.Explain(fmt.Errorf("read the installed RBAC: %w", err))
	}
	return installation{exists: true, cluster: role.Annotations[clusterAnnotation]}, nil
}

// checkTarget is checkWorkload for a workload cluster. For the management cluster
// it is checkCluster, which cannot tell the two apart if the upstream is not known.
func (a *Administrator) checkTarget(ctx context.Context, name string, intent Intent) (proved bool, err error) {
	if intent.Workload != nil {
		return a.checkWorkload(ctx, name, intent)
	}
	proved, err = a.checkCluster(ctx, intent)
	if proved || err != nil {
		return proved, err
	}
	found, err := a.readInstallation(ctx, intent.RBAC.Instance)
	if err != nil || found.cluster == "" {
		return false, err
	}
	return false, fmt.Errorf("changed nothing: %s is the workload cluster %.63q; add --cluster with that name, or name the management cluster's kubeconfig", a.Host(), found.cluster)
}

// checkWorkload refuses every cluster but the one of this name, since the RBAC
// of two names in one cluster would prune each other. It reports whether the
// cluster is known to be that one.
func (a *Administrator) checkWorkload(ctx context.Context, name string, intent Intent) (proved bool, err error) {
	w, host := intent.Workload, a.Host()
	if intent.Renewing && a.isGatehouse(a.context) {
		return false, fmt.Errorf("changed nothing: the context %s goes through Gatehouse, and this command needs the cluster's own kubeconfig", a.context)
	}
	if w.Management.Resembles(a.connection) {
		match, err := w.Management.Match(ctx, a.connection, a.client)
		if err != nil {
			return false, a.Explain(err)
		}
		if match == Same {
			return false, fmt.Errorf("changed nothing: %s is the management cluster, which cannot be a workload cluster too; name the kubeconfig of %s, or choose its --context", host, name)
		}
	}
	if intent.SkipTargetCheck {
		return true, nil
	}

	found, err := a.readInstallation(ctx, intent.RBAC.Instance)
	const ifMeant = "name the right kubeconfig, or to replace what is installed there, add --skip-target-check"
	switch {
	case err != nil:
		return false, err
	case found.exists && found.cluster == "":
		return false, fmt.Errorf("changed nothing: %s is a management cluster, with an instance of the same name, %s; %s", host, cmp.Or(intent.RBAC.Instance, defaults.Instance), ifMeant)
	case found.exists && found.cluster != name:
		return false, fmt.Errorf("changed nothing: %s has already been added, as the cluster %.63q; %s", host, found.cluster, ifMeant)
	}

	match, err := w.Target.Match(ctx, a.connection, a.client)
	if err != nil {
		return false, a.Explain(err)
	}
	// A cluster that was built anew at the same address has a new CA too, but not the instance.
	newCA := found.exists && host == w.Target.Host()
	isAnother := match == Different || (match == NoSharedCA && !newCA)
	switch {
	case isAnother:
		return false, fmt.Errorf("changed nothing: %s is another cluster than %s, which is at %s; name the right kubeconfig, or if that one no longer exists, %s%s",
			host, name, printable.Line(w.Target.Host()), w.remedyIfGone(name), a.contextAdvice())
	case w.Uninstall && match != Same && !found.exists:
		return false, fmt.Errorf("changed nothing: nothing shows that %s is the cluster %s; check the name and the kubeconfig, or if that cluster no longer exists, use --gone", host, name)
	case !intent.Renewing && w.Target.Host() == "" && !found.exists:
		return false, fmt.Errorf("changed nothing: nothing shows that %s is the cluster %s, since Gatehouse has no RBAC there and its credential is not at hand; if it is, add --skip-target-check", host, name)
	}
	return match == Same, nil
}

func (w *Workload) remedyIfGone(name string) string {
	if w.Uninstall {
		return "use --gone"
	}
	return "put this one in its place with `gatehouse cluster add " + name + " --skip-target-check`"
}

// TargetAt is the cluster that a connection, which may be nil, leads to.
func TargetAt(connection *rest.Config) Target { return Target{connection} }

// WorkloadIdentity is who Gatehouse is in a workload cluster with a credential from `cluster add`.
func WorkloadIdentity(names config.RBAC, serviceAccount bool) config.RBAC {
	instance := cmp.Or(names.Instance, defaults.Instance)
	names.User, names.ServiceAccount = instance, ""
	if serviceAccount {
		names.User, names.ServiceAccount = "", defaults.WorkloadNamespace+"/"+instance
	}
	return names
}

// Identity returns names with the identity that the target's credential says it
// has. If it does not say, that is the user that `cluster add` would make.
func (t Target) Identity(names config.RBAC) (_ config.RBAC, known bool) {
	names = WorkloadIdentity(names, false)
	if t.connection == nil {
		return names, false
	}
	if chain, err := pemfile.Certificates(t.connection.CertData); err == nil {
		names.User = chain[0].Subject.CommonName
		return names, true
	}
	account, known := strings.CutPrefix(TokenClaims(t.connection).Subject, "system:serviceaccount:")
	if known {
		names.User, names.ServiceAccount = "", strings.Replace(account, ":", "/", 1)
	}
	return names, known
}

// TokenClaims are empty unless the connection has a JWT. That is Gatehouse's own
// and is only described by them, so it needs no verification.
func TokenClaims(connection *rest.Config) (claims jwt.Claims) {
	token, err := jwt.ParseSigned(connection.BearerToken, []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512})
	if err != nil || token.UnsafeClaimsWithoutVerification(&claims) != nil {
		return jwt.Claims{}
	}
	return claims
}

// RetireAccount deletes the ServiceAccount that `cluster add` makes, with its
// tokens, which would work again if it were ever bound again. Unless names has
// that account, only such a token shows that it is not somebody else's.
func (a *Administrator) RetireAccount(ctx context.Context, names config.RBAC) error {
	account := WorkloadIdentity(names, true).ServiceAccount
	tokens, err := listTokens(ctx, a.client, account)
	if err != nil {
		return err
	}
	if names.ServiceAccount != account && len(tokens) == 0 {
		return nil
	}
	namespace, name, _ := strings.Cut(account, "/")
	err = kube.Delete(ctx, a.client, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	if err != nil {
		err = fmt.Errorf("delete the service account %s: %w", account, err)
	}
	return errors.Join(err, retireTokens(ctx, a.client, account))
}
