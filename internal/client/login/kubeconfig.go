package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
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
	entry := k.merged.Contexts[name]
	return entry != nil && strings.HasPrefix(entry.AuthInfo, entryPrefix) && entry.Cluster == entry.AuthInfo
}

// serverOf returns the server of a context that login made, or "".
func (k *kubeconfigs) serverOf(name string) string {
	if !k.madeByLogin(name) {
		return ""
	}
	if cluster := k.merged.Clusters[k.merged.Contexts[name].Cluster]; cluster != nil {
		return cluster.Server
	}
	return ""
}

// contextsOf returns the contexts that login made for a server, the current one first.
func (k *kubeconfigs) contextsOf(server string) []string {
	names := slices.Sorted(maps.Keys(k.merged.Contexts))
	names = slices.DeleteFunc(names, func(name string) bool { return k.serverOf(name) != server })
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

// target is the context that a login will write, and what it inherits.
type target struct {
	files *kubeconfigs
	// context is the context's name, and entry that of its cluster and user.
	context, entry string
	namespace      string
	roots          []byte
	route          client.Route
}

func findTarget(destination Destination, server string) (*target, error) {
	files, err := loadKubeconfigs(destination.Kubeconfig)
	if err != nil {
		return nil, err
	}
	t := &target{files: files, context: cmp.Or(destination.Context, strings.TrimPrefix(server, "https://"))}
	if earlier := files.contextsOf(server); len(earlier) > 0 {
		t.context = cmp.Or(destination.Context, earlier[0])
		model := earlier[0]
		if slices.Contains(earlier, t.context) {
			model = t.context
		}
		if err := t.inherit(files.merged.Clusters[files.merged.Contexts[model].Cluster]); err != nil {
			return nil, err
		}
	}
	if existing := files.merged.Contexts[t.context]; existing != nil {
		if !files.madeByLogin(t.context) {
			return nil, fmt.Errorf("%s already has a context %q that gatehouse login did not make; choose another name with --context", existing.LocationOfOrigin, t.context)
		}
		t.entry, t.namespace = existing.AuthInfo, existing.Namespace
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

// write puts each entry in the file that defines it now, or else in the
// primary one, and returns the context's file.
func (t *target) write(ctx context.Context, server *client.Server, method Method, namespace string) (string, error) {
	command, err := ownCommand()
	if err != nil {
		return "", err
	}
	environment, err := recordRoute(server, t.route)
	if err != nil {
		return "", err
	}
	clusterFile, userFile, contextFile := t.files.primary, t.files.primary, t.files.primary
	if existing := t.files.merged.Clusters[t.entry]; existing != nil {
		clusterFile = existing.LocationOfOrigin
	}
	if existing := t.files.merged.AuthInfos[t.entry]; existing != nil {
		userFile = existing.LocationOfOrigin
	}
	if existing := t.files.merged.Contexts[t.context]; existing != nil {
		contextFile = existing.LocationOfOrigin
	}
	if len(client.OwnCAs(server.Roots)) > 0 {
		absolute, err := filepath.Abs(clusterFile)
		if err != nil {
			return "", err
		}
		environment = append(environment, clientcmdv1.ExecEnvVar{Name: fileVariable, Value: absolute})
	}
	changes := map[string][]change{}
	changes[clusterFile] = append(changes[clusterFile], setEntry("clusters", t.entry, "cluster", clientcmdv1.Cluster{
		Server: server.URL, CertificateAuthorityData: server.Roots, TLSServerName: t.route.ServerName, ProxyURL: t.route.ProxyURL,
	}))
	changes[userFile] = append(changes[userFile], setEntry("users", t.entry, "user", clientcmdv1.AuthInfo{Exec: &clientcmdv1.ExecConfig{
		APIVersion:         execAPIVersion,
		Command:            command,
		Args:               append([]string{"credential", server.URL}, method.flags()...),
		Env:                environment,
		InstallHint:        "Install gatehouse, then run: " + method.loginCommand(server.URL),
		InteractiveMode:    clientcmdv1.IfAvailableExecInteractiveMode,
		ProvideClusterInfo: true,
	}}))
	changes[contextFile] = append(changes[contextFile], setEntry("contexts", t.context, "context", clientcmdv1.Context{
		Cluster: t.entry, AuthInfo: t.entry, Namespace: namespace,
	}))
	changes[t.files.primary] = append(changes[t.files.primary], setCurrentContext(t.context))
	// The context becomes current only once everything that it needs is there.
	for _, path := range []string{clusterFile, userFile, contextFile} {
		if path != t.files.primary && changes[path] != nil {
			if err := editKubeconfig(ctx, path, changes[path]); err != nil {
				return "", err
			}
			delete(changes, path)
		}
	}
	return contextFile, editKubeconfig(ctx, t.files.primary, changes[t.files.primary])
}

// ownCommand returns an absolute path, because desktop tools run plugins
// without the shell's PATH. It prefers the one on PATH, which is often a link
// that survives upgrades.
func ownCommand() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find this program's own path: %w", err)
	}
	if onPath, err := exec.LookPath("gatehouse"); err == nil && filepath.IsAbs(onPath) {
		a, errA := os.Stat(self)
		b, errB := os.Stat(onPath)
		if errA == nil && errB == nil && os.SameFile(a, b) {
			return onPath, nil
		}
	}
	return self, nil
}
