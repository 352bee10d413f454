package testbed

import (
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"
)

// GatehouseOptions says how a Gatehouse differs from this one:
//
//	listen: (a free port)
//	adminListen: (a free port)
//	tls: {certFile: tls.crt, keyFile: tls.key}     # from Bed.CA, which is in ca.crt
//	upstream: {kubeconfig: upstream.kubeconfig}    # upstream.crt, upstream.key, upstream-ca.crt
//	state: {dir: state}
//	audit: {path: audit.log}
//	sources:
//	  - name: corp                                 # the provider; the user is the claim sub
//	    oidc: {issuer, audiences, caFile, groupsClaim, login}
type GatehouseOptions struct {
	// Documents holds the Tenants, Profiles and Guards, as YAML. See [Tenant].
	Documents string
	// Spec is YAML merged over the Gateway's spec as a JSON merge patch: maps
	// merge, lists replace, and null removes, as in "tls: null".
	Spec string
	// Sources is a YAML list of sources to add after corp.
	Sources string
	// Files are written beside the configuration, by relative name.
	Files map[string]string
	// Env holds further NAME=value variables for every gatehouse command.
	Env []string
	// Provider replaces the Bed's as the source corp.
	Provider *Provider
	// Relay puts a [Relay] between Gatehouse and the apiserver.
	Relay bool
	// Instance names the installation and its upstream user. It defaults to a
	// new name; replicas share one.
	Instance string
	// Binary replaces the Bed's, to compare two builds.
	Binary string
	// WithoutRace ignores [RaceBinaryEnv], for a test that measures memory or
	// that sends heavy requests one after another.
	WithoutRace bool
}

// Tenant returns a document, ready to be joined to others with +, in which the
// group of the tenant's own name, from the source corp, holds profile.
func Tenant(name, profile string, namespaces ...string) string {
	return fmt.Sprintf(`
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: %[1]s}
spec:
  namespaces: %[3]s
  members:
    - {source: corp, group: %[1]s, profile: %[2]s}
`, name, profile, must(json.Marshal(namespaces)))
}

const gatewayTemplate = `
listen: %s
adminListen: %s
tls: {certFile: tls.crt, keyFile: tls.key}
upstream: {kubeconfig: upstream.kubeconfig}
state: {dir: state}
audit: {path: audit.log}
sources: %s
`

const corpTemplate = `
- name: corp
  oidc:
    issuer: %[1]s
    audiences: [%[2]s]
    caFile: ca.crt
    groupsClaim: groups
    login: {clientID: %[2]s, scopes: [openid, email, groups, offline_access]}
`

// render returns the configuration file for g.Options.
func (g *Gatehouse) render() ([]byte, error) {
	var corp, others []json.RawMessage
	if err := yaml.Unmarshal(fmt.Appendf(nil, corpTemplate, g.Options.Provider.Issuer, ClientID), &corp); err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal([]byte(g.Options.Sources), &others); err != nil {
		return nil, fmt.Errorf("parse the option Sources: %w", err)
	}
	spec, err := yaml.YAMLToJSON(fmt.Appendf(nil, gatewayTemplate, g.Addr, g.AdminAddr, must(json.Marshal(slices.Concat(corp, others)))))
	if err != nil {
		return nil, err
	}
	if g.Options.Spec != "" {
		patch, err := yaml.YAMLToJSON([]byte(g.Options.Spec))
		if err != nil {
			return nil, fmt.Errorf("parse the option Spec: %w", err)
		}
		spec, err = jsonpatch.MergePatch(spec, patch)
		if err != nil {
			return nil, fmt.Errorf("merge the option Spec: %w", err)
		}
	}
	gateway, err := yaml.JSONToYAML(fmt.Appendf(nil, `{"apiVersion": "gatehouse.dev/v1", "kind": "Gateway", "spec": %s}`, spec))
	return fmt.Appendf(gateway, "---\n%s\n", g.Options.Documents), err
}

// WriteConfig writes the configuration file anew from g.Options.
func (g *Gatehouse) WriteConfig() error { return g.writeConfig(g.ConfigFile) }

func (g *Gatehouse) writeConfig(path string) error {
	content, err := g.render()
	if err != nil {
		return err
	}
	return WriteFile(path, content)
}

func (g *Gatehouse) writeFiles() error {
	cluster := g.bed.Cluster
	serving, client := g.bed.CA.Server(), cluster.CA.Client(g.Options.Instance)
	g.Upstream = cluster.Config(client)
	upstream := cluster.Config(KeyPair{})
	upstream.CAData = nil
	upstream.CAFile, upstream.CertFile, upstream.KeyFile = "upstream-ca.crt", "upstream.crt", "upstream.key"
	if g.Relay != nil {
		upstream.Host = g.Relay.URL
	}
	if err := WriteKubeconfig(g.Path("upstream.kubeconfig"), upstream); err != nil {
		return err
	}
	files := map[string][]byte{
		"ca.crt": g.bed.CA.CertPEM, "tls.crt": serving.CertPEM, "tls.key": serving.KeyPEM,
		"upstream-ca.crt": cluster.CA.CertPEM, "upstream.crt": client.CertPEM, "upstream.key": client.KeyPEM,
	}
	for name, content := range g.Options.Files {
		files[name] = []byte(content)
	}
	if err := writeFiles(g.Dir, files); err != nil {
		return err
	}
	return g.WriteConfig()
}
