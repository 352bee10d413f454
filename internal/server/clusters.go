package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/internal/workload"
	"gatehouse.dev/gatehouse/proxy"
)

var (
	errNoSuchCluster = errors.New("there is no WorkloadCluster of that name in force")
	errClusterMoved  = errors.New("the cluster has another server or CA")
)

// workloads knows Gatehouse's own credential for each workload cluster. It reads
// nothing of a cluster until the proxy asks for it.
type workloads struct {
	logger *slog.Logger
	// reconfigured has a value when the namespace of the credentials may have changed.
	reconfigured chan struct{}
	connections  share.Pool

	mu        sync.Mutex
	clusters  live.Clusters
	allowed   workload.Servers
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
	w.clusters, w.allowed, w.namespace = clusters, spec.Allowed(), spec.CredentialNamespace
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

// ownConnection is what the name leads to now.
type ownConnection struct {
	*rest.Config
	// allowed is zero for a kubeconfig that an administrator has named.
	allowed workload.Servers
	// owner is the namespace of an adminSecret, in which a tenant may have many.
	owner string
}

// read reports with an error whether the failure may be a passing one, as of a file that is being replaced.
func (w *workloads) read(name string) (connection ownConnection, passing bool, err error) {
	w.mu.Lock()
	cluster, secret, allowed := w.clusters[name], w.secrets[name], w.allowed
	w.mu.Unlock()
	switch {
	case cluster == nil:
		return connection, false, errNoSuchCluster
	case cluster.Spec.AdminSecret == nil:
		connection.Config, err = kubeconfig.RESTConfig(cluster.Spec.Kubeconfig)
		connection.owner = "cluster " + name
		return connection, true, err
	}
	connection.allowed, connection.owner = allowed, "namespace "+cluster.Spec.AdminSecret.Namespace
	connection.Config, err = workload.OwnConnection(cluster, secret, allowed)
	return connection, false, err
}

// connect follows the cluster's credential, and never takes it to another server than the first.
func (w *workloads) connect(ctx context.Context, name string) (*proxy.ClusterConnection, error) {
	first, _, err := w.read(name)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	place, lost := workload.Place(first.Config), make(chan struct{})
	lose := sync.OnceFunc(func() { close(lost) })
	load := func() (*rest.Config, error) {
		now, passing, err := w.read(name)
		moved := err == nil && (workload.Place(now.Config) != place || !now.allowed.Equal(first.allowed))
		if moved {
			passing, err = false, errClusterMoved
		}
		if err != nil && !passing {
			lose()
		}
		if err != nil {
			return nil, err
		}
		now.Dial = w.counting(now.Dial, now.owner)
		return now.Config, nil
	}
	connection, err := transport.New(transport.Options{Load: load, Untrusted: true, Logger: w.logger.With("cluster", name)})
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	go connection.Run(ctx)
	return &proxy.ClusterConnection{Transport: connection, Place: place, Owner: first.owner, Lost: lost}, nil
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
