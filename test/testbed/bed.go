package testbed

import (
	"path/filepath"
	"sync"
	"testing"
)

// A Bed is a cluster with a node, and an identity provider. Any number of
// Gatehouses can stand in front of it at once.
type Bed struct {
	Cluster  *Cluster
	Node     *Node
	Provider *Provider
	// CA signs what callers connect to: the provider and each Gatehouse. The
	// apiserver does not trust it.
	CA *CA
	// Dir is a scratch folder that Close removes.
	Dir string
	// Binary returns the path of gatehouse: the one that [BinaryEnv] names, or
	// one built from the checkout on first use.
	Binary func() (string, error)

	removeDir func()
}

// Start takes several seconds, so tests share one Bed unless they harm it. The
// flags are added to kube-apiserver's.
func Start(apiServerFlags ...string) (_ *Bed, err error) {
	b := &Bed{CA: NewCA("testbed"), Binary: sync.OnceValues(buildGatehouse)}
	b.Dir, b.removeDir, err = scratchDir()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	b.Provider, err = StartProvider(b.CA)
	if err != nil {
		return nil, err
	}
	b.Cluster, err = StartCluster(filepath.Join(b.Dir, "cluster"), apiServerFlags...)
	if err != nil {
		return nil, err
	}
	b.Node, err = StartNode(b.Cluster)
	if err != nil {
		return nil, err
	}
	return b, nil
}

// New starts a Bed for one test, such as one that kills an apiserver.
func New(t testing.TB, apiServerFlags ...string) *Bed {
	t.Helper()
	b, err := Start(apiServerFlags...)
	Check(t, err)
	t.Cleanup(func() {
		report(t, "kube-apiserver", b.Cluster.APIServer.Output())
		b.Close()
	})
	return b
}

// Close ends the cluster, the node and the provider, and removes their files.
func (b *Bed) Close() {
	if b.Node != nil {
		b.Node.Close()
	}
	if b.Cluster != nil {
		b.Cluster.Close()
	}
	if b.Provider != nil {
		b.Provider.Stop()
	}
	b.removeDir()
}
