package diagnose

import (
	"context"
	"errors"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// maxRoleBytes is more than etcd stores of one object.
const maxRoleBytes = 2 << 20

// Health is how a workload cluster stands, in a word.
type Health string

// The states, from the best.
const (
	Healthy      Health = "ok"
	StaleRBAC    Health = "stale-rbac"
	NoRBAC       Health = "no-rbac"
	Unauthorized Health = "unauthorized"
	Unreachable  Health = "unreachable"
	NoCredential Health = "no-credential"
	// Invalid is for a document that is not in force.
	Invalid Health = "invalid"
)

// Glance is what one request tells of a workload cluster. Its texts are safe to print.
type Glance struct {
	Health Health `json:"health"`
	// Problem has the cause and the remedy, unless the cluster is healthy.
	Problem string `json:"problem,omitempty"`
	Server  string `json:"server,omitempty"`
	// Credential is cert, token or other. Expires is zero if it names no end.
	Credential string    `json:"credential,omitempty"`
	Expires    time.Time `json:"expires,omitzero"`
}

// NotInForce is the Glance of a cluster whose document is refused.
func NotInForce(problem error) Glance {
	return Glance{Health: Invalid, Problem: harmless(fmt.Sprint(problem))}
}

// GlanceAt reads the ClusterRole of Gatehouse's credential, which shows that
// the cluster answers, accepts that credential and has the RBAC of this policy.
func GlanceAt(ctx context.Context, cluster Cluster, patience time.Duration) (g Glance) {
	d := doctor{spec: cluster.Config.Gateway.Spec, policy: cluster.Config.Policy, cluster: cluster.Document}
	connection, err := cluster.Connect(ctx)
	if err != nil {
		return Glance{Health: NoCredential, Problem: harmless(err.Error()) + "; " + d.renew()}
	}
	g.Server = harmless(connection.Host)
	g.Credential, g.Expires = describeCredential(connection)

	role, err := readOwnRole(ctx, connection, d.spec.RBAC.Instance, patience)
	switch {
	case apierrors.IsUnauthorized(err):
		g.Health, g.Problem = Unauthorized, "it does not accept Gatehouse's credential; "+d.renew()
	case apierrors.IsForbidden(err), kube.Absent(err):
		g.Health, g.Problem = NoRBAC, "Gatehouse's RBAC is missing there; "+d.install()
	case errors.Is(err, context.DeadlineExceeded):
		g.Health, g.Problem = Unreachable, fmt.Sprintf("it did not answer within %s", patience)
	case err != nil:
		g.Health, g.Problem = Unreachable, harmless(err.Error())
	case role.Annotations[authz.DigestAnnotation] != d.wantedDigest():
		g.Health, g.Problem = StaleRBAC, "its RBAC does not match the configuration; "+d.install()
	default:
		g.Health = Healthy
	}
	return g
}

func readOwnRole(ctx context.Context, connection *rest.Config, instance string, patience time.Duration) (*rbacv1.ClusterRole, error) {
	client, err := kube.ForConfig(bounded(connection, maxRoleBytes))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return kube.Get[rbacv1.ClusterRole](ctx, client, "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+manifest.OwnName(instance), nil)
}

func (d doctor) wantedDigest() string {
	for _, object := range d.policy.Manifests(manifest.Options(d.spec)) {
		if digest := object.GetAnnotations()[authz.DigestAnnotation]; digest != "" {
			return digest
		}
	}
	return ""
}

func describeCredential(connection *rest.Config) (kind string, end time.Time) {
	if chain, err := pemfile.Certificates(connection.CertData); err == nil {
		return "cert", chain[0].NotAfter
	}
	if connection.BearerToken == "" {
		return "other", time.Time{}
	}
	end = install.TokenClaims(connection).Expiry.Time().UTC()
	// The cluster chose the number, and JSON has no way to write such a year.
	if end.Year() < 1 || end.Year() > 9999 {
		end = time.Time{}
	}
	return "token", end
}
