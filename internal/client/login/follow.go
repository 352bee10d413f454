package login

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// fileVariable names the kubeconfig that login wrote. kubectl does not tell a
// plugin about its --kubeconfig.
const fileVariable = "GATEHOUSE_KUBECONFIG"

// followAtLogin adds the server's next CA to a login that is made during an overlap.
func (a *account) followAtLogin(ctx context.Context, token string, route client.Route) (*client.Server, error) {
	if len(client.OwnCAs(a.server.Roots)) == 0 {
		return a.server, nil
	}
	roots := a.server.Roots
	// If the server cannot say, credential asks again.
	if answer, err := a.server.Keys(ctx, client.Bearer(token), roots); err == nil {
		roots, _ = client.FollowCA(roots, answer)
	}
	return client.New(a.server.URL, roots, route)
}

// follow brings the kubeconfig in step with a rotation of the server's CA, and
// reports whether the token should be renewed early. No failure stops kubectl.
func (a *account) follow(ctx context.Context, token string) (renew bool) {
	canRenew := a.method.cached() && a.method.unattended() && strings.HasPrefix(token, protocol.SignedTokenPrefix)
	hasOwnCA := len(client.OwnCAs(a.server.Roots)) > 0
	isConcerned := canRenew || hasOwnCA
	if !isConcerned || !a.dueToFollow() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	answer, err := a.server.Keys(ctx, client.Bearer(token), a.server.Roots)
	if err != nil {
		return false
	}
	if roots, changed := client.FollowCA(a.server.Roots, answer); changed {
		err := replaceRoots(ctx, a.server, roots)
		if err == nil {
			_, _ = a.server.Keys(ctx, client.Bearer(token), roots) // it only tells the server sooner
		} else if answer.OutgoingCA != "" {
			a.terminal.sayf("%s is moving to a new CA, which this client does not trust yet: %v\n", a.server.URL, err)
		}
	}
	return canRenew && answer.Renew
}

// dueToFollow spares the server a question from each kubectl of a loop.
func (a *account) dueToFollow() bool {
	dir, err := serverCache(a.server.URL)
	if err != nil {
		return true
	}
	asker := append(a.method.flags(), string(a.server.Roots), os.Getenv(fileVariable))
	stamp := filepath.Join(dir, digest(asker...)+".asked")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()).Abs() < recheckAfter {
		return false
	}
	// Without a cache, every run asks.
	_ = os.MkdirAll(dir, 0o700)
	_ = os.WriteFile(stamp, []byte("\n"), 0o600)
	return true
}

// replaceRoots edits login's entries that have just the roots by which the
// server was verified. Its answer has no say over an entry that trusts others.
func replaceRoots(ctx context.Context, server *client.Server, roots []byte) error {
	paths, _ := kubeconfigPaths("") // the variable may be enough
	if path := os.Getenv(fileVariable); path != "" && !slices.Contains(paths, path) {
		paths = append(paths, path)
	}
	var faults []error
	edited := false
	for _, path := range paths {
		file, err := kubeconfig.Load(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			faults = append(faults, err)
			continue
		}
		if changes := rootChanges(file, server, roots); len(changes) > 0 {
			faults = append(faults, editKubeconfig(ctx, path, changes))
			edited = true
		}
	}
	if !edited {
		faults = append(faults, errors.New("restart it if it has been running for a while, and otherwise run gatehouse login again"))
	}
	return errors.Join(faults...)
}

func rootChanges(file *clientcmdapi.Config, server *client.Server, roots []byte) (changes []change) {
	for name, cluster := range file.Clusters {
		gatehouse, _ := protocol.SplitClusterURL(cluster.Server)
		isSame := (cluster.Server == server.URL || gatehouse == server.URL) && bytes.Equal(cluster.CertificateAuthorityData, server.Roots)
		if isSame && strings.HasPrefix(name, entryPrefix) {
			changes = append(changes, setClusterRoots(name, roots))
		}
	}
	for name, user := range file.AuthInfos {
		if user.Exec == nil || !strings.HasPrefix(name, entryPrefix) {
			continue
		}
		for _, variable := range user.Exec.Env {
			var cluster clientauth.Cluster
			isRoute := variable.Name == clusterVariable && json.Unmarshal([]byte(variable.Value), &cluster) == nil
			if isRoute && cluster.Server == server.URL && bytes.Equal(cluster.CertificateAuthorityData, server.Roots) {
				cluster.CertificateAuthorityData = roots
				changes = append(changes, setRecordedRoute(name, cluster))
			}
		}
	}
	return changes
}

func setClusterRoots(name string, roots []byte) change {
	return func(root *yaml.Node) error {
		cluster := descend(named(descend(root, "clusters"), name), "cluster")
		return setText(descend(cluster, "certificate-authority-data"), name, base64.StdEncoding.EncodeToString(roots))
	}
}

func setRecordedRoute(name string, cluster clientauth.Cluster) change {
	return func(root *yaml.Node) error {
		value, err := json.Marshal(cluster)
		if err != nil {
			return err
		}
		environment := descend(named(descend(root, "users"), name), "user", "exec", "env")
		return setText(descend(named(environment, clusterVariable), "value"), name, string(value))
	}
}

func setText(node *yaml.Node, entry, text string) error {
	if node == nil || node.Kind != yaml.ScalarNode {
		return fmt.Errorf("the entry %s is not as gatehouse login wrote it", entry)
	}
	node.Value = text
	return nil
}

// descend returns the value under a path of keys, or nil.
func descend(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		if node != nil {
			node = lookup(node, key)
		}
	}
	return node
}

// named returns the item of a list that has a name, or nil.
func named(list *yaml.Node, name string) *yaml.Node {
	if list == nil {
		return nil
	}
	for _, item := range list.Content {
		if found := lookup(item, "name"); found != nil && found.Value == name {
			return item
		}
	}
	return nil
}
