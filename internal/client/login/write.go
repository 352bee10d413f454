package login

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// write puts each entry in the file that defines it now. A new one goes beside
// the login's others, or else in the primary file. It returns the current context's file.
func (t *target) write(ctx context.Context, server *client.Server, method Method, l layout) (currentFile string, err error) {
	merged, home := t.files.merged, t.files.primary
	if existing := merged.AuthInfos[t.entry]; existing != nil {
		home = existing.LocationOfOrigin
	}
	changes, rootsFile := map[string][]change{}, ""
	add := func(file string, c change) { changes[file] = append(changes[file], c) }
	for _, c := range l.contexts {
		entry, file := protocol.ClusterURL(t.entry, c.Cluster), home
		if existing := merged.Clusters[entry]; existing != nil {
			file = existing.LocationOfOrigin
		}
		add(file, setEntry("clusters", entry, "cluster", clientcmdv1.Cluster{
			Server: protocol.ClusterURL(server.URL, c.Cluster), CertificateAuthorityData: server.Roots, TLSServerName: t.route.ServerName, ProxyURL: t.route.ProxyURL,
		}))
		rootsFile = cmp.Or(rootsFile, file)
	}
	user, err := t.user(server, method, rootsFile)
	if err != nil {
		return "", err
	}
	add(home, setEntry("users", t.entry, "user", user))
	for _, c := range l.contexts {
		body, err := t.body(c)
		if err != nil {
			return "", err
		}
		file := home
		if existing := merged.Contexts[c.Name]; existing != nil {
			file = existing.LocationOfOrigin
		}
		add(file, setEntry("contexts", c.Name, "context", body))
		if c == l.current {
			currentFile = file
		}
	}
	t.removeContexts(l.removed, add)
	add(t.files.primary, setCurrentContext(l.current.Name))

	// The context becomes current only once everything that it needs is there.
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		if path == t.files.primary {
			continue
		}
		if err := editKubeconfig(ctx, path, changes[path]); err != nil {
			return "", err
		}
	}
	return currentFile, editKubeconfig(ctx, t.files.primary, changes[t.files.primary])
}

// removeContexts leaves a cluster's entry to any other context that uses it.
func (t *target) removeContexts(names []string, add func(file string, c change)) {
	merged, stillUsed := t.files.merged, map[string]bool{}
	for name, context := range merged.Contexts {
		if !slices.Contains(names, name) {
			stillUsed[context.Cluster] = true
		}
	}
	for _, name := range names {
		context := merged.Contexts[name]
		add(context.LocationOfOrigin, removeEntry("contexts", name))
		if cluster := merged.Clusters[context.Cluster]; cluster != nil && !stillUsed[context.Cluster] {
			add(cluster.LocationOfOrigin, removeEntry("clusters", context.Cluster))
		}
	}
}

// user is the entry that runs the plugin. rootsFile is the one with the server's CA.
func (t *target) user(server *client.Server, method Method, rootsFile string) (clientcmdv1.AuthInfo, error) {
	command, err := ownCommand()
	if err != nil {
		return clientcmdv1.AuthInfo{}, err
	}
	environment, err := recordRoute(server, t.route)
	if err != nil {
		return clientcmdv1.AuthInfo{}, err
	}
	if len(client.OwnCAs(server.Roots)) > 0 {
		absolute, err := filepath.Abs(rootsFile)
		if err != nil {
			return clientcmdv1.AuthInfo{}, err
		}
		environment = append(environment, clientcmdv1.ExecEnvVar{Name: fileVariable, Value: absolute})
	}
	return clientcmdv1.AuthInfo{Exec: &clientcmdv1.ExecConfig{
		APIVersion:         execAPIVersion,
		Command:            command,
		Args:               append([]string{"credential", server.URL}, method.flags()...),
		Env:                environment,
		InstallHint:        "Install gatehouse, then run: " + method.loginCommand(server.URL),
		InteractiveMode:    clientcmdv1.IfAvailableExecInteractiveMode,
		ProvideClusterInfo: true,
	}}, nil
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
