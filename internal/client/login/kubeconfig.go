package login

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// entryPrefix names a context's cluster and user, and marks them as login's.
const entryPrefix = "gatehouse:"

// kubeconfigs are the files that kubectl reads, merged as kubectl merges them:
// the first to define a name wins.
type kubeconfigs struct {
	merged *clientcmdapi.Config
	// primary takes new entries and the current context.
	primary string
}

// kubeconfigPaths returns the files that kubectl reads.
func kubeconfigPaths(explicit string) ([]string, error) {
	if explicit != "" {
		return []string{explicit}, nil
	}
	paths := slices.DeleteFunc(filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)), func(path string) bool { return path == "" })
	if len(paths) > 0 {
		return paths, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, fmt.Errorf("find the kubeconfig: %w; give --kubeconfig", err)
	}
	return []string{filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)}, nil
}

func loadKubeconfigs(explicit string) (*kubeconfigs, error) {
	paths, err := kubeconfigPaths(explicit)
	if err != nil {
		return nil, err
	}
	files := &kubeconfigs{merged: clientcmdapi.NewConfig(), primary: paths[len(paths)-1]}
	for _, path := range slices.Backward(paths) {
		config, err := kubeconfig.Load(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		files.primary = path
		files.add(config)
	}
	return files, nil
}

// add lays a file over those added so far.
func (k *kubeconfigs) add(config *clientcmdapi.Config) {
	maps.Copy(k.merged.Clusters, config.Clusters)
	maps.Copy(k.merged.AuthInfos, config.AuthInfos)
	maps.Copy(k.merged.Contexts, config.Contexts)
	k.merged.CurrentContext = cmp.Or(config.CurrentContext, k.merged.CurrentContext)
}

func (k *kubeconfigs) madeByLogin(name string) bool {
	cluster, hasEntries := clusterOf(k.merged.Contexts[name])
	if !hasEntries || cluster == "" {
		return hasEntries
	}
	_, marked := markOf(k.merged.Contexts[name])
	return marked
}

// serverOf returns the Gatehouse of a context that has login's entries, or "".
func (k *kubeconfigs) serverOf(name string) string {
	cluster, hasEntries := clusterOf(k.merged.Contexts[name])
	if !hasEntries {
		return ""
	}
	if entry := k.merged.Clusters[k.merged.Contexts[name].Cluster]; entry != nil {
		return strings.TrimSuffix(entry.Server, protocol.ClusterURL("", cluster))
	}
	return ""
}

// contextsOf returns the contexts that login made for a server, the current one first.
func (k *kubeconfigs) contextsOf(server string) []string {
	names := slices.Sorted(maps.Keys(k.merged.Contexts))
	names = slices.DeleteFunc(names, func(name string) bool { return !k.madeByLogin(name) || k.serverOf(name) != server })
	if at := slices.Index(names, k.merged.CurrentContext); at > 0 {
		names[0], names[at] = names[at], names[0]
	}
	return names
}

func (k *kubeconfigs) unattended(server string) []string {
	return slices.DeleteFunc(k.contextsOf(server), func(name string) bool {
		user := k.merged.AuthInfos[k.merged.Contexts[name].AuthInfo]
		return user == nil || user.Exec == nil || !slices.ContainsFunc(user.Exec.Args, func(arg string) bool {
			flag, value, _ := strings.Cut(arg, "=")
			return value != client.Stdin && slices.Contains([]string{"--token-file", "--password-file", "--negotiate", "--github-actions"}, flag)
		})
	})
}

// target is where a login will write, and what it inherits.
type target struct {
	files *kubeconfigs
	// context is the name of the management cluster's context, with which the
	// others' start. entry is the name of their user.
	context, entry string
	// preferred is the context to make current, if the login still has it.
	preferred string
	roots     []byte
	route     client.Route
}

func findTarget(destination Destination, server string) (*target, error) {
	files, err := loadKubeconfigs(destination.Kubeconfig)
	if err != nil {
		return nil, err
	}
	name, earlier := destination.Context, files.contextsOf(server)
	if name == "" && len(earlier) > 0 {
		name = earlier[0]
	}
	t := &target{files: files, context: cmp.Or(name, strings.TrimPrefix(server, "https://"))}
	// model is a context of the same login, which may have none for the management cluster.
	model := t.context
	if files.merged.Contexts[model] == nil {
		if at := slices.IndexFunc(earlier, func(other string) bool { return files.isMarkedAs(other, t.context) }); at >= 0 {
			model = earlier[at]
		}
	}
	if len(earlier) > 0 {
		donor := earlier[max(0, slices.Index(earlier, model))]
		if err := t.inherit(files.merged.Clusters[files.merged.Contexts[donor].Cluster]); err != nil {
			return nil, err
		}
	}
	if existing := files.merged.Contexts[model]; existing != nil {
		if !files.madeByLogin(model) {
			return nil, fmt.Errorf("%s already has a context %q that gatehouse login did not make; choose another name with --context", existing.LocationOfOrigin, t.context)
		}
		t.context, t.entry = files.nameOfLogin(model), existing.AuthInfo
		t.preferred = cmp.Or(destination.Context, files.merged.CurrentContext)
		return t, nil
	}
	// A context that was renamed still uses the entries of its old name.
	t.entry = entryPrefix + t.context
	for n := 2; files.uses(t.entry); n++ {
		t.entry = fmt.Sprintf("%s%s-%d", entryPrefix, t.context, n)
	}
	return t, nil
}

func (k *kubeconfigs) uses(entry string) bool {
	for _, existing := range k.merged.Contexts {
		if existing.Cluster == entry || existing.AuthInfo == entry {
			return true
		}
	}
	return false
}

// inherit keeps how the server was reached and trusted before.
func (t *target) inherit(cluster *clientcmdapi.Cluster) (err error) {
	t.roots, t.route = cluster.CertificateAuthorityData, client.Route{ServerName: cluster.TLSServerName, ProxyURL: cluster.ProxyURL}
	if cluster.CertificateAuthority != "" {
		path := cluster.CertificateAuthority
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(cluster.LocationOfOrigin), path)
		}
		t.roots, err = pemfile.Read(path)
		if err != nil {
			return fmt.Errorf("read the certificate-authority that %s names: %w", cluster.LocationOfOrigin, err)
		}
	}
	return nil
}
