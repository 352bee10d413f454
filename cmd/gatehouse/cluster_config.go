package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/admin/diagnose"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/workload"
)

// managementTimeout bounds the reading of the management cluster's resources.
const managementTimeout = time.Minute

// clusterFlag adds --cluster to a command, and returns where its value goes.
func clusterFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("cluster", "", "`name` of a workload cluster (default: the management cluster)")
}

// managementFlag is for a Gateway whose own credential is not at hand, as in a pod.
func managementFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("management-kubeconfig", "", "`file` with which to read the management cluster's resources (default: upstream.kubeconfig)")
}

// withManagement returns the configuration with a kubeconfig, if one is named, in place of its upstream's.
func withManagement(cfg *config.Config, kubeconfigPath string) *config.Config {
	if kubeconfigPath == "" {
		return cfg
	}
	changed := *cfg
	changed.Gateway.Spec.Upstream.Kubeconfig, changed.Gateway.Spec.Upstream.Servers = kubeconfigPath, nil
	return &changed
}

// fleet has the workload clusters of one configuration, and the policy of them all.
type fleet struct {
	*live.Assembly
	cfg *config.Config
	// management is nil unless the resources were read.
	management *kube.Client
}

// fleetOfFiles contacts nobody.
func fleetOfFiles(cfg *config.Config) *fleet {
	return &fleet{Assembly: &live.Assembly{Policy: cfg.Policy, Clusters: live.FileClusters(cfg)}, cfg: cfg}
}

// readFleet adds the management cluster's resources, if the Gateway takes them.
func readFleet(ctx context.Context, cfg *config.Config) (*fleet, error) {
	f := fleetOfFiles(cfg)
	if !cfg.Gateway.Spec.Policy.FromCluster {
		return f, nil
	}
	ctx, cancel := context.WithTimeout(ctx, managementTimeout)
	defer cancel()
	var err error
	f.management, err = ownClient(cfg)
	if err == nil {
		f.Assembly, err = live.Current(ctx, f.management, cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("with policy.fromCluster, the management cluster's resources count for a workload cluster, and they cannot be read: %w", err)
	}
	return f, nil
}

// workloadCluster is a configuration whose upstream and policy are those of one workload cluster.
type workloadCluster struct {
	*config.Config
	name     string
	document *v1.WorkloadCluster
	fleet    *fleet
}

// resolveCluster finds a cluster as `serve` would. To answer from the files
// alone, use fleetOfFiles(cfg).cluster(name).
func resolveCluster(ctx context.Context, cfg *config.Config, name string) (*workloadCluster, error) {
	f, err := readFleet(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return f.cluster(name)
}

func (f *fleet) cluster(name string) (*workloadCluster, error) {
	if found := f.Clusters[name]; found != nil {
		return f.describe(found), nil
	}
	if problem := f.refused()[name]; problem != nil {
		return nil, fmt.Errorf("the WorkloadCluster %q is not in force: %s", name, printable.Line(problem.Error()))
	}
	remedy := "add it with `gatehouse cluster add`"
	if len(f.Clusters) > 0 {
		remedy = document.Suggest(name, slices.Sorted(maps.Keys(f.Clusters)))
	}
	return nil, fmt.Errorf("there is no WorkloadCluster %q; %s", name, remedy)
}

func (f *fleet) describe(cluster *v1.WorkloadCluster) *workloadCluster {
	return &workloadCluster{Config: f.cfg.ForCluster(cluster, f.Policy), name: cluster.Metadata.Name, document: cluster, fleet: f}
}

// refused says why each resource whose name leads nowhere is not in force.
func (f *fleet) refused() map[string]error {
	problems := map[string]error{}
	for _, o := range f.Outcomes {
		if o.Kind == workload.Kind && f.Clusters[o.Name] == nil {
			problems[o.Name] = o.Problem
		}
	}
	return problems
}

// ownConnection reaches the cluster with Gatehouse's credential there. That of
// a cluster with an adminSecret is read from the management cluster.
func (c *workloadCluster) ownConnection(ctx context.Context) (*rest.Config, error) {
	if c.document.Spec.AdminSecret == nil {
		return kubeconfig.RESTConfig(c.document.Spec.Kubeconfig)
	}
	management, settings := c.fleet.management, c.fleet.cfg.Gateway.Spec.WorkloadClusters
	if management == nil {
		var err error
		management, err = ownClient(c.fleet.cfg)
		if err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, managementTimeout)
	defer cancel()
	return workload.ReadOwnConnection(ctx, management, settings.CredentialNamespace, c.document, settings.Allowed())
}

// installation tells `install` what the configuration for the cluster does not.
func (c *workloadCluster) installation(ctx context.Context) *install.Workload {
	w := &install.Workload{Management: install.TargetOf(c.fleet.cfg.Gateway.Spec.Upstream), Target: install.TargetOf(c.Gateway.Spec.Upstream)}
	if c.document.Spec.AdminSecret != nil {
		connection, _ := c.ownConnection(ctx) // without one, the target is not known
		w.Target = install.TargetAt(connection)
	}
	return w
}

func (c *workloadCluster) forDiagnosis() diagnose.Cluster {
	return diagnose.Cluster{Document: c.document, Config: c.Config, Connect: c.ownConnection}
}
