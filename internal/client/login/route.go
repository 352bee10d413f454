package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"

	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// clusterVariable repeats the cluster's entry in that of its user, for the
// clients that do not tell a plugin how they reach the server.
const clusterVariable = "GATEHOUSE_CLUSTER"

// recordRoute returns the plugin's environment: nothing if the address says it all.
func recordRoute(server *client.Server, route client.Route) ([]clientcmdv1.ExecEnvVar, error) {
	if len(server.Roots) == 0 && route == (client.Route{}) {
		return nil, nil
	}
	value, err := json.Marshal(clientauth.Cluster{
		Server: server.URL, CertificateAuthorityData: server.Roots, TLSServerName: route.ServerName, ProxyURL: route.ProxyURL,
	})
	return []clientcmdv1.ExecEnvVar{{Name: clusterVariable, Value: string(value)}}, err
}

// recordedRoute returns how login reached an address: as the plugin's
// environment says, or else as a context of login's in the default kubeconfig does.
func recordedRoute(address string) (*clientauth.Cluster, error) {
	if value := os.Getenv(clusterVariable); value != "" {
		var cluster clientauth.Cluster
		if err := json.Unmarshal([]byte(value), &cluster); err != nil {
			return nil, fmt.Errorf("read %s: %w; run gatehouse login again", clusterVariable, err)
		}
		if cluster.Server == address {
			return &cluster, nil
		}
	}
	cluster := &clientauth.Cluster{Server: address}
	// A script need not have a kubeconfig, or a sound one.
	if earlier, err := findTarget(Destination{}, address); err == nil {
		cluster.CertificateAuthorityData = earlier.roots
		cluster.TLSServerName, cluster.ProxyURL = earlier.route.ServerName, earlier.route.ProxyURL
	}
	return cluster, nil
}

// connect reaches the server as the client will. Cluster is nil if the client does not say how.
// A workload cluster's address stands for its Gatehouse, unless somebody signed in to that very address.
// Workload is then its name, for checkBorrower.
func connect(ctx context.Context, options Options, cluster *clientauth.Cluster) (server *client.Server, workload string, err error) {
	address, err := client.ParseURL(options.URL)
	if err != nil {
		return nil, "", err
	}
	gatehouse, name := protocol.SplitClusterURL(address)
	sessions, _ := sessionFiles(address) // opening the slot reports a broken cache
	if name != "" && len(sessions) == 0 {
		server, err = connectTo(ctx, gatehouse, options.Trust, cluster)
		if err == nil && servesCluster(ctx, server, name) {
			return server, name, nil
		}
	}
	server, err = connectTo(ctx, address, options.Trust, cluster)
	return server, "", err
}

// checkBorrower has the Gatehouse itself vouch for a workload cluster before its
// token goes to that address. servesCluster has only the word of whoever answers there.
func (a *account) checkBorrower(ctx context.Context, current *session, workload string) error {
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	who, err := a.confirm(ctx, current)
	if err != nil {
		return err
	}
	if !reachesOf(who).has(workload) {
		return fmt.Errorf("you have no tenant in a cluster %q of %s, so its credential is not for that address; `gatehouse whoami` shows those that you have", workload, a.server.URL)
	}
	return nil
}

// servesCluster tells a workload cluster from another Gatehouse which a gateway has put under such a path.
func servesCluster(ctx context.Context, gatehouse *client.Server, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	there := *gatehouse
	there.URL = protocol.ClusterURL(gatehouse.URL, name)
	offer, err := there.WellKnown(ctx)
	return err == nil && offer.Cluster == name
}

func connectTo(ctx context.Context, address string, trust client.Trust, cluster *clientauth.Cluster) (_ *client.Server, err error) {
	if cluster == nil {
		cluster, err = recordedRoute(address)
		if err != nil {
			return nil, err
		}
	}
	if !client.Within(address, cluster.Server) {
		return nil, fmt.Errorf("this credential is for %s, but kubectl would send it to another address; run gatehouse login with that address", address)
	}
	if cluster.InsecureSkipTLSVerify {
		return nil, errors.New("kubectl would send the credential without verifying the server; remove insecure-skip-tls-verify, and run gatehouse login with --ca-file or --ca-pin")
	}
	roots, err := trust.Roots(ctx, address, cluster.CertificateAuthorityData)
	if err != nil {
		return nil, err
	}
	return client.New(address, roots, client.Route{ServerName: cluster.TLSServerName, ProxyURL: cluster.ProxyURL})
}

// maxRootsBytes is how much PEM fits, in base64, into the one variable in which
// kubectl hands it to a plugin.
func maxRootsBytes() int {
	if runtime.GOOS == "windows" {
		return 22 << 10
	}
	return 92 << 10
}

// fitRoots cuts a bundle that is too large, such as a system's, down to the
// roots that the server's certificate comes from.
func fitRoots(ctx context.Context, server *client.Server, route client.Route, terminal Terminal) (*client.Server, error) {
	if len(server.Roots) <= maxRootsBytes() {
		return server, nil
	}
	roots, err := server.RootsInUse(ctx)
	if err != nil {
		return nil, err
	}
	terminal.sayf("The CA bundle is too large for kubectl to pass to a plugin, so the context trusts only the CA that %s uses now.\n", server.URL)
	return client.New(server.URL, roots, route)
}
