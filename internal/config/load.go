package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/workload"
)

// BuiltinSource is the source of the tokens and certificates that Gatehouse issues.
const BuiltinSource = "gatehouse"

// Config is a valid configuration. Nobody changes it after Load.
type Config struct {
	Gateway Gateway
	// Documents are the Tenants, Profiles and Guards as written, and the Tenants
	// that Sets make for their values.
	Documents authz.Documents
	Sets      []v1.TenantSet
	// Clusters include those that Sets make for their values.
	Clusters []v1.WorkloadCluster
	// Policy is that of the files alone.
	Policy *authz.Policy

	path     string
	warnings []string
}

// Load reads and validates the configuration at path, a file or a directory.
// What is wrong with its text is returned as document.Problems.
func Load(path string) (*Config, error) {
	files, err := Read(path)
	if err != nil {
		return nil, err
	}
	return files.Load()
}

// Load validates the files and compiles their policy.
func (f Files) Load() (*Config, error) {
	c := &Config{path: f.Path}
	if f.directory {
		for _, file := range unreadIn(f.Path) {
			c.warnings = append(c.warnings, file.Warning())
		}
	}
	gateways, reading := c.decode(f.Contents)

	var meaning document.Problems
	if len(gateways) > 0 {
		c.Gateway = gateways[0]
		meaning = append(c.Gateway.complete(), c.fillSets()...)
		meaning = append(meaning, c.checkClusters(f.lacksClusters)...)
		for i := range c.Documents.Tenants {
			meaning = append(meaning, c.Gateway.Spec.CheckSources(&c.Documents.Tenants[i])...)
		}
		for _, extra := range gateways[1:] {
			meaning.Addf(extra.Position, "there is already a Gateway at %s; keep one of them", c.Gateway.Position)
		}
	} else if len(reading) == 0 {
		meaning.Addf(document.Position{File: f.Path}, "the configuration has no Gateway; add a document of kind: Gateway, or give --config the directory that holds all of its files")
	}

	// Even with a kubeconfig of its own, the namespace may be in this cluster.
	c.Documents.StateNamespace = c.Gateway.Spec.State.Namespace
	c.Documents.CredentialNamespace = c.Gateway.Spec.WorkloadClusters.CredentialNamespace
	c.Documents.UpstreamUser = c.Gateway.Spec.RBAC.upstreamUser()
	c.Documents.WarnGuards = c.Gateway.Spec.WarnGuards
	c.Documents.OptionalGuards = c.Gateway.Spec.Guards
	if shared := c.Gateway.Spec.Upstream.SharedWatches; shared != nil {
		c.Documents.WatcherRole = shared.ClusterRole
	}
	c.Documents.HomeNamespace, _, _ = strings.Cut(c.Gateway.Spec.RBAC.ServiceAccount, "/")
	c.Documents.ReservedNamespaces = c.Gateway.Spec.Policy.ReservedNamespaces
	c.Documents.FromCluster = c.Gateway.Spec.Policy.FromCluster
	c.Documents.Position = c.Gateway.Spec.Position
	policy, err := authz.Compile(c.Documents)
	if problems, ok := errors.AsType[document.Problems](err); ok {
		meaning = append(meaning, problems...)
	} else if err != nil {
		return nil, fmt.Errorf("compile the policy: %w", err)
	}
	if err := merge(reading, meaning).Err(); err != nil {
		return nil, err
	}
	c.Policy = policy
	return c, nil
}

// LoadWithoutAllClusters is Load for the commands that add and remove clusters,
// before which tenants may name some that have no document.
func (f Files) LoadWithoutAllClusters() (*Config, error) {
	f.lacksClusters = true
	return f.Load()
}

// decode adds the files' other documents to c, and returns their Gateways.
func (c *Config) decode(files []File) (gateways []Gateway, reading document.Problems) {
	for _, file := range files {
		docs, problems := document.Parse(file.Name, file.Data)
		reading = append(reading, problems...)
		for _, doc := range docs {
			switch doc.Kind {
			case "Gateway":
				gateways = decodeOnto(gateways, doc, &reading)
			case "Tenant":
				c.Documents.Tenants = decodeOnto(c.Documents.Tenants, doc, &reading)
			case "TenantSet":
				c.Sets = decodeOnto(c.Sets, doc, &reading)
			case "Profile":
				c.Documents.Profiles = decodeOnto(c.Documents.Profiles, doc, &reading)
			case "Guard":
				c.Documents.Guards = decodeOnto(c.Documents.Guards, doc, &reading)
			case workload.Kind:
				c.Clusters = decodeOnto(c.Clusters, doc, &reading)
			default:
				reading.Addf(doc.Position.At("kind"), "unknown kind %q; %s", doc.Kind,
					document.Suggest(doc.Kind, []string{"Gateway", "Tenant", "TenantSet", "Profile", "Guard", workload.Kind}))
			}
		}
	}
	return gateways, reading
}

// Warnings lists what is valid but deserves a second look.
func (c *Config) Warnings() []string {
	return slices.Concat(c.warnings, c.Policy.Warnings(), c.Policy.ExpiredMembers(time.Now()), c.unmatchedMembers())
}

// SourceNames lists the sources that members may name.
func (s GatewaySpec) SourceNames() []string {
	var names []string
	for _, source := range s.Sources {
		names = append(names, source.Name)
	}
	return append(names, BuiltinSource)
}

func decodeOnto[T any](list []T, doc document.Document, problems *document.Problems) []T {
	value, found := document.Decode[T](doc)
	*problems = append(*problems, found...)
	return append(list, value)
}

// CheckSources refuses a tenant that needs what the Gateway lacks: a source, or
// a place for recordings.
func (s GatewaySpec) CheckSources(tenant *authz.Tenant) (problems document.Problems) {
	names := s.SourceNames()
	s.Recordings.checkTenant(tenant, &problems)
	for _, member := range tenant.Spec.Members {
		checkApprovers(member, names, &problems)
		if member.Source != "" && !slices.Contains(names, member.Source) {
			problems.Addf(member.Position.At("source"), "the Gateway has no source named %q; %s", member.Source, document.Suggest(member.Source, names))
		}
	}
	return problems
}

// merge puts problems in the order of the files. A line that could not be
// read gets no second complaint about the value that it then lacks.
func merge(reading, meaning document.Problems) document.Problems {
	unread := map[string]bool{}
	for _, p := range reading {
		unread[p.Position.String()] = true
	}
	all := slices.Concat(reading, slices.DeleteFunc(meaning, func(p document.Problem) bool { return unread[p.Position.String()] }))
	slices.SortStableFunc(all, func(a, b document.Problem) int {
		return cmp.Or(cmp.Compare(a.Position.File, b.Position.File), cmp.Compare(a.Position.Line, b.Position.Line))
	})
	return slices.CompactFunc(all, func(a, b document.Problem) bool { return a.Error() == b.Error() })
}
