package diagnose

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/server/serving"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/state"
)

// timeout bounds one question to one host.
const timeout = 15 * time.Second

// Level is how bad a finding is.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Note    Level = "note" // a recommendation
	Warning Level = "warn"
	Failure Level = "FAIL"
)

// Finding is the outcome of one check. Unless it is OK, it has a remedy.
type Finding struct {
	Level  Level
	Topic  string
	Text   string
	Remedy string
}

// Files reads what the configuration names, as serve would, offline. Its
// error is a document.Problems.
func Files(spec config.GatewaySpec, clusters ...v1.WorkloadCluster) error {
	var problems document.Problems
	for _, named := range []struct {
		at   document.Position
		path string
	}{{spec.Upstream.Position, spec.Upstream.Kubeconfig}, {spec.State.Position, spec.State.Kubeconfig}} {
		if named.path == "" {
			continue
		}
		if _, err := kubeconfig.RESTConfig(named.path); err != nil {
			problems.Addf(named.at.At("kubeconfig"), "%v", err)
		}
	}
	problems = append(problems, ClusterFiles(clusters...)...)
	if err := serving.Check(spec); err != nil {
		problems.Addf(spec.Position.At("tls"), "%v", err)
	}
	err := sources.Check(spec)
	if found, ok := errors.AsType[document.Problems](err); ok {
		problems = append(problems, found...)
	} else if err != nil {
		problems.Addf(spec.Position.At("sources"), "%v", err)
	}
	return problems.Err()
}

// Live tries the apiserver, the installed RBAC, the state store and the
// issuers, and reports each finding as it is made.
func Live(ctx context.Context, cfg *config.Config, report func(Finding)) {
	d := doctor{cfg: cfg, spec: cfg.Gateway.Spec, report: report, policy: cfg.Policy}
	if connection := d.apiservers(ctx); connection != nil {
		assembly := d.resources(ctx, connection)
		d.policy, d.clusters = assembly.Policy, assembly.Clusters
		d.rbac(ctx, connection)
		d.guards(ctx, connection)
	}
	d.recommendSharedWatches(ctx)
	d.state(ctx)
	d.servingCertificate()
	for _, source := range d.spec.Sources {
		d.source(ctx, source)
	}
}

type doctor struct {
	cfg    *config.Config
	spec   config.GatewaySpec
	report func(Finding)
	// policy is the files', with what the cluster adds once that has been read.
	policy *authz.Policy
	// clusters are the management cluster's workload clusters, by name.
	clusters map[string]*v1.WorkloadCluster
	// cluster is nil for the management cluster.
	cluster *v1.WorkloadCluster
}

func (d doctor) okf(topic, format string, args ...any) {
	d.report(Finding{OK, topic, fmt.Sprintf(format, args...), ""})
}

func (d doctor) failf(topic, remedy, format string, args ...any) {
	d.report(Finding{Failure, topic, fmt.Sprintf(format, args...), remedy})
}

// expiry warns in the last fifth of a lifetime, by when any automatic renewal
// would have happened, and no earlier than a month before the end.
func (d doctor) expiry(what string, start, end time.Time, remedy string) {
	left, when := time.Until(end), end.UTC().Format(time.RFC3339)
	switch {
	case left <= 0:
		d.failf("expiry", remedy, "%s expired at %s", what, when)
	case time.Now().Before(start):
		d.failf("expiry", "correct this machine's clock", "%s is not valid until %s", what, start.UTC().Format(time.RFC3339))
	case left < min(end.Sub(start)/5, 30*24*time.Hour):
		d.report(Finding{Warning, "expiry", what + " expires soon, at " + when, remedy})
	default:
		d.okf("expiry", "%s is valid until %s", what, when)
	}
}

func (d doctor) servingCertificate() {
	if d.spec.TLS.CertFile == "" {
		return
	}
	const remedy = "put a new certificate in tls.certFile; serve picks it up by itself"
	source, err := certs.OpenFiles(d.spec.TLS.CertFile, d.spec.TLS.KeyFile, nil)
	var pair *tls.Certificate
	if err == nil {
		pair, err = source.GetCertificate(&tls.ClientHelloInfo{})
	}
	if err != nil {
		d.failf("tls", remedy, "%v", err)
		return
	}
	d.expiry("the serving certificate", pair.Leaf.NotBefore, pair.Leaf.NotAfter, remedy)
	for _, name := range d.spec.CertificateNames() {
		if err := pair.Leaf.VerifyHostname(name); err != nil {
			d.report(Finding{Warning, "tls", err.Error(), "unless a gateway in front ends TLS, use a certificate for the host of publicURL"})
		}
	}
}

func (d doctor) state(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	const lostRemedy = "see \"Backup and restore\" in docs/operations.md"
	if d.spec.State.Namespace == "" {
		if err := state.VerifyDir(ctx, d.spec); errors.Is(err, state.ErrLost) {
			d.failf("state", lostRemedy, "%v", err)
		}
		return
	}
	store, err := state.Open(d.spec)
	if err == nil {
		err = store.Verify(ctx)
	}
	if err == nil {
		_, err = store.List(ctx, "ca/")
	}
	switch {
	case err == nil:
		d.okf("state", "the namespace %s can be read", d.spec.State.Namespace)
	case errors.Is(err, state.ErrLost), errors.Is(err, state.ErrUnusable):
		d.failf("state", lostRemedy, "%v", err)
	case apierrors.IsForbidden(err):
		d.failf("state", "let the credential get, list, watch, create, update and delete Secrets and Leases there; `gatehouse apply` does so for the upstream's", "%v", err)
	default:
		d.failf("state", "check the kubeconfig for the state's cluster, and that its apiserver is running", "%v", err)
	}
}

func untrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

func unknownAuthority(err error) bool {
	_, ok := errors.AsType[x509.UnknownAuthorityError](err)
	return ok
}
