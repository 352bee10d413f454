package login

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// One login has one user entry, gatehouse:CONTEXT. The management cluster's entry
// has the same name, and a workload cluster's has /clusters/NAME after it.

// markName is the extension that tells a workload cluster's context which login
// wrote, even if it is renamed, from one that somebody made of the same entries.
const markName = "gatehouse.dev/login"

type mark struct {
	// Context is the name that the login's contexts start with.
	Context string `json:"context"`
}

func markOf(context *clientcmdapi.Context) (m mark, found bool) {
	raw, ok := context.Extensions[markName].(*runtime.Unknown)
	if !ok {
		return m, false
	}
	err := json.Unmarshal(raw.Raw, &m)
	return m, err == nil && m.Context != ""
}

// clusterOf returns the cluster of a context that has login's entries, whoever wrote it.
func clusterOf(context *clientcmdapi.Context) (cluster string, hasEntries bool) {
	if context == nil || !strings.HasPrefix(context.AuthInfo, entryPrefix) {
		return "", false
	}
	if context.Cluster == context.AuthInfo {
		return "", true
	}
	return strings.CutPrefix(context.Cluster, context.AuthInfo+protocol.ClustersPrefix)
}

// isMarkedAs reports whether a workload cluster's context is from a login of a name.
func (k *kubeconfigs) isMarkedAs(name, login string) bool {
	m, marked := markOf(k.merged.Contexts[name])
	return marked && m.Context == login
}

// nameOfLogin returns the name of the management cluster's context that goes
// with one of login's, whether or not the caller has that context.
func (k *kubeconfigs) nameOfLogin(name string) string {
	context := k.merged.Contexts[name]
	if context.Cluster == context.AuthInfo {
		return name
	}
	m, _ := markOf(context)
	for _, candidate := range append([]string{m.Context}, slices.Sorted(maps.Keys(k.merged.Contexts))...) {
		other := k.merged.Contexts[candidate]
		if other != nil && other.AuthInfo == context.AuthInfo && other.Cluster == other.AuthInfo {
			return candidate
		}
	}
	return m.Context
}

// workloadContexts returns the names of those that the target's login wrote, by cluster.
func (t *target) workloadContexts() map[string][]string {
	found := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(t.files.merged.Contexts)) {
		context := t.files.merged.Contexts[name]
		cluster, _ := clusterOf(context)
		if cluster != "" && context.AuthInfo == t.entry && t.files.madeByLogin(name) {
			found[cluster] = append(found[cluster], name)
		}
	}
	return found
}

// Context is one that a login writes.
type Context struct {
	// Cluster is empty for the management cluster.
	Name, Cluster, Namespace string
}

// layout is the contexts that a login leaves.
type layout struct {
	contexts []Context
	current  Context
	removed  []string
}

// lay gives each cluster a context. The current one is that of the chosen
// workload cluster, or else stays, or else is the first that works. It gets the namespace.
func (t *target) lay(all reaches, chosen, namespace string) (l layout, err error) {
	existing, earlier := t.files.merged.Contexts, t.workloadContexts()
	// While the context that the entries are named after is there, any other with them is somebody's copy.
	if original := strings.TrimPrefix(t.entry, entryPrefix); all.hasWorkloads() && t.isManagement(original) {
		t.context = original
	}
	if t.isManagement(t.context) {
		// Under another name than its entries', it may be somebody's copy, which is not login's to remove.
		if all.has("") || t.entry == entryPrefix+t.context {
			earlier[""] = []string{t.context}
		}
	}
	for _, cluster := range all.names() {
		names := earlier[cluster]
		if len(names) == 0 {
			names = []string{t.freeName(cluster)}
		}
		for _, name := range names {
			previous := cmp.Or(existing[name], &clientcmdapi.Context{}).Namespace
			l.contexts = append(l.contexts, Context{Name: name, Cluster: cluster, Namespace: all[cluster].defaultNamespace(previous)})
		}
		delete(earlier, cluster)
	}
	l.removed = slices.Concat(slices.Collect(maps.Values(earlier))...)
	slices.Sort(l.removed)

	at := slices.IndexFunc(l.contexts, func(c Context) bool { return c.Name == t.preferred })
	if at < 0 || (chosen != "" && l.contexts[at].Cluster != chosen) {
		cluster := cmp.Or(chosen, all.first())
		at = slices.IndexFunc(l.contexts, func(c Context) bool { return c.Cluster == cluster })
		if at < 0 {
			return l, fmt.Errorf("changed no context, since you have no tenant in a cluster %q; without /clusters/%[1]s, login shows those that you have", cluster)
		}
	}
	l.contexts[at].Namespace = cmp.Or(namespace, l.contexts[at].Namespace)
	l.current = l.contexts[at]
	return l, nil
}

// isManagement reports whether a context is this login's way to the management cluster.
func (t *target) isManagement(name string) bool {
	context := t.files.merged.Contexts[name]
	return context != nil && context.AuthInfo == t.entry && context.Cluster == t.entry
}

// freeName steps around the contexts that are there.
func (t *target) freeName(cluster string) string {
	wanted := t.context + "/" + cluster
	if cluster == "" {
		wanted = t.context
	}
	name := wanted
	// No cluster has an underscore in its name.
	for n := 2; t.files.merged.Contexts[name] != nil; n++ {
		name = fmt.Sprintf("%s_%d", wanted, n)
	}
	return name
}

// body is how a context is written.
func (t *target) body(c Context) (clientcmdv1.Context, error) {
	body := clientcmdv1.Context{Cluster: protocol.ClusterURL(t.entry, c.Cluster), AuthInfo: t.entry, Namespace: c.Namespace}
	if c.Cluster == "" {
		return body, nil
	}
	raw, err := json.Marshal(mark{Context: t.context})
	body.Extensions = []clientcmdv1.NamedExtension{{Name: markName, Extension: runtime.RawExtension{Raw: raw}}}
	return body, err
}
