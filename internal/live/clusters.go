package live

import (
	"cmp"
	"fmt"
	"slices"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/tenantset"
	"gatehouse.dev/gatehouse/internal/workload"
)

// Clusters are the workload clusters in force, by name. Nobody changes one.
type Clusters map[string]*v1.WorkloadCluster

// FileClusters returns those of a configuration's files.
func FileClusters(cfg *config.Config) Clusters {
	clusters := make(Clusters, len(cfg.Clusters))
	for i := range cfg.Clusters {
		clusters[cfg.Clusters[i].Metadata.Name] = &cfg.Clusters[i]
	}
	return clusters
}

// take returns why a cluster is not in force, or nil.
func (c Clusters) take(cluster *v1.WorkloadCluster) error {
	if cluster.Origin.Err != nil {
		return cluster.Origin.Err
	}
	if first := c[cluster.Metadata.Name]; first != nil {
		return fmt.Errorf("%w: %s wins", authz.ErrNameTaken, first.Position)
	}
	c[cluster.Metadata.Name] = cluster
	return nil
}

// takeClusters has the same order of precedence as tenants have.
func (a *Assembler) takeClusters(result *Assembly, sets map[string]*v1.TenantSet) {
	result.Clusters = FileClusters(a.cfg)
	var ofSets, made []*Outcome
	for i := range result.Outcomes {
		o := &result.Outcomes[i]
		switch {
		case len(o.clusters) > 0:
			ofSets = append(ofSets, o)
		case o.Kind != workload.Kind:
		case o.deleting:
			o.Problem = errDeleting
		case o.MadeBy != "":
			made = append(made, o)
		default:
			o.Problem = result.Clusters.take(a.clusters.Get(o.meaning, func() *v1.WorkloadCluster { return a.checked(o.cluster()) }))
		}
	}
	for _, o := range ofSets {
		for _, cluster := range o.clusters {
			o.Problem = cmp.Or(o.Problem, result.Clusters.take(cluster))
		}
	}
	for _, o := range made {
		key := o.meaning
		key.set = sets[o.MadeBy]
		o.Problem = result.Clusters.take(a.clusters.Get(key, func() *v1.WorkloadCluster { return a.checked(o.madeCluster(key.set)) }))
	}
}

func (a *Assembler) checked(cluster *v1.WorkloadCluster) *v1.WorkloadCluster {
	cluster.Origin.Err = cmp.Or(cluster.Origin.Err, a.cfg.Gateway.Spec.CheckCluster(cluster, false).Err())
	return cluster
}

func (r *Resource) cluster() *v1.WorkloadCluster {
	doc, origin, at := decode[v1.WorkloadCluster](r)
	return &v1.WorkloadCluster{Position: at, Origin: origin, Metadata: authz.Metadata{Name: r.Name}, Spec: doc.Spec}
}

// madeCluster is madeTenant for a cluster.
func (r *Resource) madeCluster(set *v1.TenantSet) *v1.WorkloadCluster {
	cluster := &v1.WorkloadCluster{Metadata: authz.Metadata{Name: r.Name}, Origin: r.unmade()}
	if set != nil {
		made, problems := tenantset.Fill(set, r.source)
		cluster.Origin.Err = cmp.Or(problems.Err(), cluster.Origin.Err)
		if i := slices.IndexFunc(made.Clusters, func(c v1.WorkloadCluster) bool { return c.Metadata.Name == r.Name }); i >= 0 {
			cluster = &made.Clusters[i]
		}
	}
	r.markMade(&cluster.Origin)
	return cluster
}

// withOwnCluster returns a made tenant or, unless its cluster was made for the
// same object, one that is refused. An object could otherwise be named so that
// its tenant is in somebody else's cluster.
func (a *Assembler) withOwnCluster(tenant *authz.Tenant, clusters Clusters) *authz.Tenant {
	name := tenant.Spec.Cluster
	if name == "" || tenant.Origin.Err != nil {
		return tenant
	}
	cluster := clusters[name]
	if cluster != nil && cluster.Origin.Set == tenant.Origin.Set && cluster.Origin.Object == tenant.Origin.Object {
		return tenant
	}
	return a.refused.Get(tenant, func() *authz.Tenant {
		refused := *tenant
		refused.Origin.Err = fmt.Errorf("the WorkloadCluster %q is not in force, or was not made for the same object", name)
		return &refused
	})
}

// HasClusterResource reports whether a resource is, or makes, a cluster of a name, in force or not.
func (a *Assembly) HasClusterResource(name string) bool {
	isNamed := func(cluster *v1.WorkloadCluster) bool { return cluster.Metadata.Name == name }
	return slices.ContainsFunc(a.Outcomes, func(o Outcome) bool {
		return (o.Kind == workload.Kind && o.Name == name) || slices.ContainsFunc(o.clusters, isNamed)
	})
}
