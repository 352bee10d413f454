package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/workload"
)

// WorkloadClusters is what holds for every WorkloadCluster.
type WorkloadClusters struct {
	Position document.Position `yaml:"-"`
	// AllowedServers are where the kubeconfig in an adminSecret may lead: CIDR
	// ranges, host names, and patterns that start with a star and a dot. Without
	// them no adminSecret is used.
	AllowedServers []string `yaml:"allowedServers"`
	// CredentialNamespace is where the controller leaves Gatehouse's credentials
	// for those clusters. The default is rbac.instance, followed by -clusters.
	CredentialNamespace string `yaml:"credentialNamespace"`
	// IdleTimeout is how long Gatehouse stays connected to a cluster that nobody uses. The default is 10m.
	IdleTimeout time.Duration `yaml:"idleTimeout"`
}

// Allowed returns allowedServers in the form that judges an address.
func (w WorkloadClusters) Allowed() workload.Servers {
	servers, _ := workload.ParseServers(w.AllowedServers) // Load has refused a bad one
	return servers
}

// workloadClusters leaves CredentialNamespace empty unless adminSecrets are used.
func (c *checker) workloadClusters(s *GatewaySpec) {
	w := &s.WorkloadClusters
	positive(c, w.Position, "idleTimeout", &w.IdleTimeout, defaults.ClusterIdleTimeout)
	if _, err := workload.ParseServers(w.AllowedServers); err != nil {
		c.Addf(w.Position.At("allowedServers"), "allowedServers: %v", err)
	}
	if len(w.AllowedServers) == 0 {
		w.CredentialNamespace = ""
		return
	}
	w.CredentialNamespace = cmp.Or(w.CredentialNamespace, cmp.Or(s.RBAC.Instance, defaults.Instance)+"-clusters")
	at, name := w.Position.At("credentialNamespace"), w.CredentialNamespace
	switch {
	case len(validation.IsDNS1123Label(name)) > 0:
		c.Addf(at, "%q is not a namespace's name; set credentialNamespace to one", name)
	case name == "default" || strings.HasPrefix(name, "kube-") || name == s.State.Namespace:
		c.Addf(at, "`serve` reads every Secret in the credentialNamespace; give it a namespace of its own")
	}
}

// CheckCluster refuses a cluster that the Gateway cannot serve as it is written.
func (s GatewaySpec) CheckCluster(cluster *v1.WorkloadCluster, inFile bool) document.Problems {
	problems, secret := workload.Check(cluster, inFile), cluster.Spec.AdminSecret
	switch {
	case len(problems) > 0 || secret == nil:
	case len(s.WorkloadClusters.AllowedServers) == 0:
		problems.Addf(secret.Position, "the Gateway allows no server for an adminSecret; list the clusters' ranges or domains under workloadClusters.allowedServers")
	case secret.Namespace == s.WorkloadClusters.CredentialNamespace || secret.Namespace == s.State.Namespace:
		problems.Addf(secret.Position.At("namespace"), "`serve` can read the Secrets of %s, and must not have an administrator's kubeconfig; keep it in another namespace", secret.Namespace)
	}
	return problems
}

// Cluster returns the files' WorkloadCluster of a name, or nil.
func (c *Config) Cluster(name string) *v1.WorkloadCluster {
	i := slices.IndexFunc(c.Clusters, func(cluster v1.WorkloadCluster) bool { return cluster.Metadata.Name == name })
	if i < 0 {
		return nil
	}
	return &c.Clusters[i]
}

// checkClusters also makes each kubeconfig's path absolute, from the file that names it.
func (c *Config) checkClusters(mayLackSome bool) (problems document.Problems) {
	spec, seen := &c.Gateway.Spec, map[string]document.Position{}
	var names []string
	for i := range c.Clusters {
		cluster := &c.Clusters[i]
		name, paths := cluster.Metadata.Name, checker{dir: filepath.Dir(cluster.Position.File)}
		paths.path(cluster.Spec.Position, &cluster.Spec.Kubeconfig)
		problems = slices.Concat(problems, paths.Problems, spec.CheckCluster(cluster, cluster.Origin.Set == ""))
		if first, taken := seen[name]; taken {
			problems.Addf(cluster.Position, "the cluster %q is already defined (%s); give this one another name", name, first)
		}
		seen[name], names = cluster.Position, append(names, name)
	}
	for _, tenant := range c.Documents.Tenants {
		name := tenant.Spec.Cluster
		if _, known := seen[name]; name != "" && !known && !mayLackSome && !spec.Policy.FromCluster {
			problems.Addf(tenant.Spec.Position.At("cluster"), "there is no WorkloadCluster %q; %s", name, suggestCluster(name, names))
		}
	}
	hasClusters := len(c.Clusters) > 0 || len(spec.WorkloadClusters.AllowedServers) > 0
	if hasClusters && strings.HasPrefix(spec.PathPrefix()+"/", protocol.ClustersPrefix) {
		problems.Addf(spec.Position.At("publicURL"), "the path of publicURL starts with /clusters, which the workload clusters use; choose another, such as /k8s")
	}
	return problems
}

func suggestCluster(name string, known []string) string {
	if len(known) == 0 {
		return "add it with `gatehouse cluster add`"
	}
	return document.Suggest(name, known)
}

// ForCluster returns a configuration whose upstream is a workload cluster, so
// that what installs and checks the management cluster can do the same there.
// The policy is that of all clusters. The upstream has a kubeconfig only if the document does.
func (c *Config) ForCluster(cluster *v1.WorkloadCluster, policy *authz.Policy) *Config {
	there, name := *c, cluster.Metadata.Name
	there.Policy, there.Clusters, there.Sets = policy.In(name), nil, nil
	there.Documents.Tenants = slices.DeleteFunc(slices.Clone(c.Documents.Tenants), func(t authz.Tenant) bool { return t.Spec.Cluster != name })
	spec := &there.Gateway.Spec
	spec.Upstream = Upstream{Position: cluster.Spec.Position, Kubeconfig: cluster.Spec.Kubeconfig}
	spec.State, spec.Policy, spec.WorkloadClusters, spec.Sources = State{}, Policy{}, WorkloadClusters{}, nil
	// Gatehouse's identity there is the one that is bound there.
	spec.RBAC.User, spec.RBAC.ServiceAccount = "", ""
	if cluster.Spec.AdminSecret != nil {
		spec.RBAC.ServiceAccount = defaults.WorkloadNamespace + "/" + cmp.Or(spec.RBAC.Instance, defaults.Instance)
	}
	return &there
}
