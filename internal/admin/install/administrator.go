package install

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// Administrator is a connection that may change RBAC.
type Administrator struct {
	connection *rest.Config
	client     *kube.Client
	// file and context are where the connection is from, unless it is a pod's.
	file    *clientcmdapi.Config
	context string

	// target and gatehouseURL are where the configuration's upstream and Gateway are.
	target       Target
	gatehouseURL string
}

// Connect reads a kubeconfig, and contacts nobody. An empty path means the
// pod's ServiceAccount, and an empty context the file's current one.
func Connect(path, context string) (*Administrator, error) {
	admin, err := readKubeconfig(path, context)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; name the file that kubectl uses for this cluster, or save one with `kubectl config view --raw --minify --flatten`", err)
	} else if err != nil {
		return nil, err
	}
	admin.client, err = kube.ForConfig(admin.connection)
	return admin, err
}

// Host is the apiserver's address.
func (a *Administrator) Host() string { return a.connection.Host }

// Client makes the administrator's calls.
func (a *Administrator) Client() *kube.Client { return a.client }

func readKubeconfig(path, context string) (*Administrator, error) {
	if path == "" && context == "" {
		connection, err := kubeconfig.RESTConfig("")
		return &Administrator{connection: connection}, err
	}
	file, err := kubeconfig.Load(path)
	if err != nil {
		return nil, err
	}
	if context != "" && file.Contexts[context] == nil {
		return nil, fmt.Errorf("%s has no context %q; `kubectl config get-contexts` lists them", path, context)
	}
	context = cmp.Or(context, file.CurrentContext)
	connection, err := connectionOf(file, context)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return &Administrator{connection: connection, file: file, context: context}, nil
}

func connectionOf(file *clientcmdapi.Config, context string) (*rest.Config, error) {
	chosen := *file
	chosen.CurrentContext = context
	return kubeconfig.Current(&chosen)
}

// Explain adds a remedy to an error that the choice of kubeconfig can cause.
func (a *Administrator) Explain(err error) error {
	_, unreachable := errors.AsType[*url.Error](err)
	refused := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return fmt.Errorf("%w\nWait until that namespace is gone", err)
	case !unreachable && !refused:
		return err
	case a.isGatehouse(a.context):
		return fmt.Errorf("%w\nThe context %s goes through Gatehouse, and this command needs a cluster administrator's own%s", err, a.context, a.contextAdvice())
	}
	return fmt.Errorf("%w\nCheck that --kubeconfig is a cluster administrator's, and that kubectl works with it against %s%s", err, a.connection.Host, a.contextAdvice())
}

// isGatehouse reports whether a context leads to Gatehouse and not to an
// apiserver, as the current one does after `gatehouse login`.
func (a *Administrator) isGatehouse(name string) bool {
	if a.file == nil || a.file.Contexts[name] == nil {
		return false
	}
	context := a.file.Contexts[name]
	cluster, user := a.file.Clusters[context.Cluster], a.file.AuthInfos[context.AuthInfo]
	if cluster != nil && (strings.TrimRight(cluster.Server, "/") == a.gatehouseURL || client.Within(a.gatehouseURL, cluster.Server)) {
		return true
	}
	if cluster == nil || user == nil || user.Exec == nil {
		return false
	}
	args := user.Exec.Args
	return len(args) >= 2 && args[0] == "credential" && client.Within(args[1], cluster.Server)
}

// contextAdvice names the file's other contexts that may reach the upstream.
func (a *Administrator) contextAdvice() string {
	if a.file == nil {
		return ""
	}
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(a.file.Contexts)) {
		if name == a.context || a.isGatehouse(name) {
			continue
		}
		connection, err := connectionOf(a.file, name)
		if err == nil && a.target.Resembles(connection) {
			flags = append(flags, "--context "+client.ShellWord(name))
		}
	}
	if len(flags) == 0 {
		return ""
	}
	return "\nChoose the administrator's context in that file: " + strings.Join(flags, " or ")
}
