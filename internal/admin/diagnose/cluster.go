package diagnose

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/printable"
)

// A workload cluster may be hostile, so what it can make a check hold, wait for and print is bounded.
const (
	maxCheckBytes = 64 << 20
	maxCheckTime  = 5 * time.Minute
	maxTextRunes  = 1000
)

// Cluster is a workload cluster.
type Cluster struct {
	Document *v1.WorkloadCluster
	// Config is from ForCluster.
	Config *config.Config
	// Connect returns Gatehouse's own connection to it.
	Connect func(context.Context) (*rest.Config, error)
}

// ClusterFiles reads the kubeconfigs that the clusters name.
func ClusterFiles(clusters ...v1.WorkloadCluster) (problems document.Problems) {
	for _, cluster := range clusters {
		if cluster.Spec.Kubeconfig == "" {
			continue
		}
		if _, err := kubeconfig.RESTConfig(cluster.Spec.Kubeconfig); err != nil {
			problems.Addf(cluster.Spec.Position.At("kubeconfig"), "%v", err)
		}
	}
	return problems
}

// LiveCluster is Live for a workload cluster.
func LiveCluster(ctx context.Context, cluster Cluster, report func(Finding)) {
	ctx, cancel := context.WithTimeout(ctx, maxCheckTime)
	defer cancel()
	d := doctor{cfg: cluster.Config, spec: cluster.Config.Gateway.Spec, policy: cluster.Config.Policy, cluster: cluster.Document}
	d.report = func(f Finding) {
		f.Text, f.Remedy = harmless(f.Text), harmless(f.Remedy)
		report(f)
	}
	base, err := cluster.Connect(ctx)
	if err != nil {
		d.failf("credential", d.renew(), "%v", err)
		return
	}
	if connection := d.tryServers(ctx, bounded(base, maxCheckBytes)); connection != nil {
		d.rbac(ctx, connection)
		d.guards(ctx, connection)
	}
}

func harmless(text string) string { return printable.Line(fmt.Sprintf("%.*s", maxTextRunes, text)) }

// bounded returns a connection on which a longer answer is an error.
func bounded(connection *rest.Config, most int64) *rest.Config {
	connection = rest.CopyConfig(connection)
	connection.Wrap(func(next http.RoundTripper) http.RoundTripper { return boundedAnswers{next, most} })
	return connection
}

type boundedAnswers struct {
	next http.RoundTripper
	most int64
}

func (b boundedAnswers) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := b.next.RoundTrip(r)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, b.most)
	}
	return answer, err
}

const askTheController = "see that `gatehouse controller` is running, and what its log says of this cluster"

// renew is the remedy for a credential that is missing, refused or ending.
func (d doctor) renew() string {
	switch {
	case d.cluster == nil:
		return "renew it with `gatehouse init --kubeconfig ADMIN`, or replace it in upstream.kubeconfig"
	case d.cluster.Spec.AdminSecret != nil:
		return askTheController
	}
	return "renew it with `gatehouse cluster add " + d.cluster.Metadata.Name + " --kubeconfig ADMIN`"
}

// install is the remedy for RBAC that is missing or stale.
func (d doctor) install() string {
	switch {
	case d.cluster == nil:
		return runApply
	case d.cluster.Spec.AdminSecret != nil:
		return askTheController
	}
	return "run `gatehouse apply --cluster " + d.cluster.Metadata.Name + " --kubeconfig ADMIN`"
}

// bind is the remedy for a credential that has no rights at all.
func (d doctor) bind() string {
	if d.cluster != nil && d.cluster.Spec.AdminSecret != nil {
		return askTheController
	}
	return d.install() + ", with the --user or --service-account that the credential is"
}
