package login

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// splitAddress takes the workload cluster off an address. Only the server can
// tell that from a Gatehouse which a gateway has put under such a path.
func splitAddress(ctx context.Context, trust client.Trust, kubeconfigPath, address string) (gatehouse, cluster string, err error) {
	gatehouse, cluster = protocol.SplitClusterURL(address)
	if cluster == "" {
		return address, "", nil
	}
	earlier, err := findTarget(Destination{Kubeconfig: kubeconfigPath}, address)
	if err != nil || len(earlier.files.contextsOf(address)) == 0 {
		earlier, err = findTarget(Destination{Kubeconfig: kubeconfigPath}, gatehouse)
	}
	if err != nil {
		earlier = &target{} // the login's own target says what is wrong with the kubeconfig
	}
	roots, err := trust.Roots(ctx, address, earlier.roots)
	if err != nil {
		return "", "", err
	}
	server, err := client.New(address, roots, earlier.route)
	if err != nil {
		return "", "", err
	}
	offer, err := server.WellKnown(ctx)
	if err != nil {
		return "", "", err
	}
	if offer.Cluster != cluster {
		return address, "", nil
	}
	return gatehouse, cluster, nil
}

// reach is what a caller has in one cluster.
type reach struct {
	// holds is false if the caller can only ask.
	holds bool
	// granted and offered are namespaces.
	granted, offered []string
}

// reaches are by cluster, in which "" is the management cluster.
type reaches map[string]reach

// reachesOf leaves out a name that no cluster can have, which might lead out of
// /clusters/ or steer a terminal.
func reachesOf(who *protocol.WhoAmI) reaches {
	all := reaches{}
	for _, grant := range who.Grants {
		r := all[grant.Cluster]
		r.holds, r.granted = true, append(r.granted, grant.Namespaces...)
		all[grant.Cluster] = r
	}
	for _, offer := range who.OnRequest {
		r := all[offer.Cluster]
		r.offered = append(r.offered, offer.Namespaces...)
		all[offer.Cluster] = r
	}
	maps.DeleteFunc(all, func(name string, _ reach) bool { return name != "" && !protocol.IsClusterName(name) })
	if !all.hasWorkloads() {
		// A caller with nothing still gets a context, to see who it is.
		return reaches{"": {holds: all[""].holds, granted: all[""].granted}}
	}
	return all
}

func (r reaches) has(cluster string) bool {
	_, found := r[cluster]
	return found
}

func (r reaches) hasWorkloads() bool { return len(r) > 1 || (len(r) == 1 && !r.has("")) }

// names has the management cluster first.
func (r reaches) names() []string { return slices.Sorted(maps.Keys(r)) }

// first prefers a cluster in which kubectl works at once.
func (r reaches) first() string {
	names := r.names()
	return names[max(0, slices.IndexFunc(names, func(name string) bool { return r[name].holds }))]
}

// defaultNamespace keeps the context's namespace while the caller has it, or can ask for it.
func (r reach) defaultNamespace(previous string) string {
	all := slices.Concat(r.granted, r.offered)
	if slices.Contains(all, previous) || slices.Contains(all, "*") {
		return cmp.Or(previous, firstNamed(all))
	}
	return firstNamed(all)
}

func firstNamed(namespaces []string) string {
	for _, namespace := range namespaces {
		if namespace != "*" {
			return namespace
		}
	}
	return ""
}
