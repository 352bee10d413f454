package fleet

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/live"
)

// Options are what a Fleet needs of its controller.
type Options struct {
	// Client is an administrator's of the management cluster.
	Client *kube.Client
	Logger *slog.Logger
	// Reported is called when Reports has news, and Wrote for each object that is changed.
	Reported func()
	Wrote    func(install.Action)
}

// Wanted is what a pass has found in force.
type Wanted struct {
	// Config has the instance in its Gateway's rbac.
	Config   *config.Config
	Clusters live.Clusters
	// Policy is that of all clusters.
	Policy *authz.Policy
	// Home is the UID of the management cluster's namespace kube-system.
	Home types.UID
}

// Report is how a cluster's last round ended.
type Report struct {
	// Cluster and Policy are what the round was for.
	Cluster *v1.WorkloadCluster
	Policy  *authz.Policy

	Reason, Message string
	// Failures are the objects that could not be installed, under ReasonInstallFailed.
	Failures install.Failures
	// Server is empty without an acceptable kubeconfig, and Expires zero without a credential.
	Server  string
	Expires time.Time
}

// Fleet keeps the workload clusters as they are wanted.
type Fleet struct {
	Options
	wake chan struct{}
	// atHome are the turns for the management cluster, and abroad those for visits.
	atHome, abroad turns

	mu      sync.Mutex
	wanted  *Wanted
	keepers map[string]*keeper
	reports map[string]Report
}

// New returns a Fleet that does nothing before the first Want.
func New(options Options) *Fleet {
	return &Fleet{Options: options, wake: make(chan struct{}, 1), keepers: map[string]*keeper{}, reports: map[string]Report{}}
}

// Want replaces what is wanted, and does not wait.
func (f *Fleet) Want(wanted Wanted) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted = &wanted
	signal(f.wake)
}

// Reports returns those of the clusters that have had a round, by name.
func (f *Fleet) Reports() map[string]Report {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.reports)
}

// Run works until ctx ends.
func (f *Fleet) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	secrets := &secretVersions{ctx: ctx, tasks: &tasks, client: f.Client, logger: f.Logger, changed: func() { signal(f.wake) }}
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		}
		for _, k := range f.assign(goalsOf(f.latest(), secrets)) {
			tasks.Go(func() { k.run(ctx) })
		}
	}
}

func (f *Fleet) latest() *Wanted {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wanted
}

// goal is all that one cluster's round depends on.
type goal struct {
	cfg  *config.Config
	home types.UID
	// cluster is nil if it is gone, or has no adminSecret any more.
	cluster *v1.WorkloadCluster
	policy  *authz.Policy
	// adminVersion and credentialVersion are those of the two Secrets, or "".
	adminVersion, credentialVersion string
	// unread says that they are not known yet.
	unread bool
}

// noCluster is a name that none can have.
const noCluster = "-"

// goalsOf also has a goal for each credential without a cluster, and one under noCluster
// for any other cluster that is gone.
func goalsOf(wanted *Wanted, secrets *secretVersions) map[string]goal {
	defer secrets.dropUnused()
	gone := goal{cfg: wanted.Config, home: wanted.Home, policy: wanted.Policy.In(noCluster)}
	goals := map[string]goal{noCluster: gone}
	home := storeOf(wanted.Config)
	if home.namespace == "" {
		return goals
	}
	credentials, credentialsRead := secrets.in(home.namespace, home.selector())
	for name, version := range credentials {
		g := gone
		g.credentialVersion = version
		goals[name] = g
	}
	for name, cluster := range wanted.Clusters {
		if at := cluster.Spec.AdminSecret; at != nil {
			versions, read := secrets.in(at.Namespace, "")
			g := gone
			g.cluster, g.policy = cluster, wanted.Policy.In(name).Alone()
			g.adminVersion, g.credentialVersion, g.unread = versions[at.Name], credentials[name], !read || !credentialsRead
			goals[name] = g
		}
	}
	return goals
}

// assign gives each keeper its goal, and returns the new keepers.
func (f *Fleet) assign(goals map[string]goal) (added []*keeper) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, k := range f.keepers {
		next, found := goals[name]
		if !found {
			next = goals[noCluster]
		}
		k.aimAt(next)
	}
	for name, g := range goals {
		if name != noCluster && f.keepers[name] == nil && !g.unread {
			f.keepers[name] = newKeeper(f, name, g)
			added = append(added, f.keepers[name])
		}
	}
	return added
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
