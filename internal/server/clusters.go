package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/internal/workload"
	"gatehouse.dev/gatehouse/proxy"
)

// rereadInterval is how soon a change shows in a file that a cluster's kubeconfig names.
const rereadInterval = 30 * time.Second

var errNoSuchCluster = errors.New("there is no WorkloadCluster of that name in force")

// workloads knows Gatehouse's own credential for each workload cluster. It reads
// nothing of a cluster until the proxy asks for it.
type workloads struct {
	logger *slog.Logger
	// reconfigured has a value when the namespace of the credentials may have changed.
	reconfigured chan struct{}
	connections  share.Pool

	mu        sync.Mutex
	clusters  live.Clusters
	allowed   *workload.Servers
	namespace string
	// secrets are the credentials that the controller has made, by cluster.
	secrets map[string]*corev1.Secret
}

func newWorkloads(logger *slog.Logger) *workloads {
	return &workloads{logger: logger, reconfigured: make(chan struct{}, 1)}
}

// configure returns the proxy's settings for these clusters.
func (w *workloads) configure(spec config.WorkloadClusters, clusters live.Clusters) proxy.Clusters {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clusters, w.namespace = clusters, spec.CredentialNamespace
	if allowed := spec.Allowed(); w.allowed == nil || !allowed.Equal(*w.allowed) {
		w.allowed = &allowed
	}
	select {
	case w.reconfigured <- struct{}{}:
	default:
	}
	settings := proxy.Clusters{IdleTimeout: spec.IdleTimeout}
	if len(clusters) > 0 || len(spec.AllowedServers) > 0 {
		settings.Connect = w.connect
	}
	return settings
}

// origin is all that a cluster's connection is read from. While it stays the same, so does that.
type origin struct {
	cluster *v1.WorkloadCluster
	secret  *corev1.Secret
	allowed *workload.Servers
	// modified is that of the kubeconfig, and period makes the files that it names be read again.
	modified, period time.Time
}

func (w *workloads) originOf(name string) origin {
	w.mu.Lock()
	o := origin{cluster: w.clusters[name], secret: w.secrets[name], allowed: w.allowed}
	w.mu.Unlock()
	if o.isFile() {
		o.period = time.Now().Truncate(rereadInterval)
		if info, err := os.Stat(o.cluster.Spec.Kubeconfig); err == nil {
			o.modified = info.ModTime()
		}
	}
	return o
}

func (o origin) isFile() bool { return o.cluster != nil && o.cluster.Spec.AdminSecret == nil }

// owner is the namespace of an adminSecret, in which a tenant may have many.
func (o origin) owner() string {
	if o.isFile() {
		return "cluster " + o.cluster.Metadata.Name
	}
	return "namespace " + o.cluster.Spec.AdminSecret.Namespace
}

func (w *workloads) read(o origin) (connection *rest.Config, err error) {
	switch {
	case o.cluster == nil:
		return nil, errNoSuchCluster
	case o.isFile():
		connection, err = kubeconfig.RESTConfig(o.cluster.Spec.Kubeconfig)
	default:
		connection, err = workload.OwnConnection(o.cluster, o.secret, *o.allowed)
	}
	if err == nil {
		connection.Dial = w.counting(connection.Dial, o.owner())
	}
	return connection, err
}

// connect follows the cluster's credential, and never takes it to another server than the first.
func (w *workloads) connect(ctx context.Context, name string) (*proxy.ClusterConnection, error) {
	first := w.originOf(name)
	current, err := w.read(first)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	place, lost, last := workload.Place(current), make(chan struct{}), first
	lose := sync.OnceFunc(func() { close(lost) })
	load := func() (*rest.Config, error) {
		now := w.originOf(name)
		if now == last {
			return current, nil
		}
		next, err := w.read(now)
		if err != nil && now.isFile() && first.isFile() {
			return nil, err // it may be in the middle of being replaced
		}
		// A connection that is open was dialled under the rules of its time.
		sameRules := now.isFile() == first.isFile() && (now.isFile() || now.allowed.Equal(*first.allowed))
		if err != nil || !sameRules || workload.Place(next) != place {
			lose()
			return current, nil //nolint:nilerr // the backend ends, and the next one reports the error
		}
		current, last = next, now
		return current, nil
	}
	connection, err := transport.New(transport.Options{Load: load, Untrusted: true, Logger: w.logger.With("cluster", name)})
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	go connection.Run(ctx)
	return &proxy.ClusterConnection{Transport: connection, Place: place, Owner: first.owner(), Lost: lost}, nil
}

// followCredentials follows the Secrets of whichever namespace is configured, until ctx ends.
func (w *workloads) followCredentials(ctx context.Context, client *kube.Client) {
	followed, stop := "", func() {}
	defer func() { stop() }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.reconfigured:
		}
		w.mu.Lock()
		wanted := w.namespace
		w.mu.Unlock()
		if wanted != followed {
			stop()
			followed, stop = wanted, w.follow(ctx, client, wanted)
		}
	}
}

func (w *workloads) follow(ctx context.Context, client *kube.Client, namespace string) (stop func()) {
	if namespace == "" {
		return func() {}
	}
	keep := func(secret *corev1.Secret) (*corev1.Secret, error) {
		secret.ManagedFields = nil
		return secret, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var follower sync.WaitGroup
	reported := false
	follower.Go(func() {
		kube.Follow(ctx, workload.Credentials(client, namespace), keep, func(secrets map[string]*corev1.Secret, err error) {
			if err == nil {
				w.setSecrets(secrets)
			} else if !reported {
				w.logger.Warn("cannot follow the credentials for workload clusters; trying again", "namespace", namespace, "error", err)
			}
			reported = err != nil
		})
	})
	return func() {
		cancel()
		follower.Wait()
		w.setSecrets(nil)
	}
}

func (w *workloads) setSecrets(secrets map[string]*corev1.Secret) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.secrets = secrets
}
