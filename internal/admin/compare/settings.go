package compare

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/cel-go/common"
	"github.com/google/cel-go/parser"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
)

// Setting is a key whose value has changed. Without a Key, the whole document
// has been added or removed.
type Setting struct {
	// Document is a kind and a name, as in "Tenant payments".
	Document string `json:"document"`
	Key      string `json:"key,omitempty"`
	// Before and After are JSON, or empty where the key is not set.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

const (
	gateway = "Gateway"
	// present is the value of a document itself.
	present = "true"
	// webhookKey holds a secret, since whoever knows the address can post to it.
	webhookKey = "accessRequests.webhook.url"
)

// values has a document's settings by key, each spelt in one way.
type values map[string]string

func changedSettings(before, after Side) ([]Setting, error) {
	withRules := before.hidesTenants() || after.hidesTenants()
	old, oldErr := before.documents(withRules)
	next, nextErr := after.documents(withRules)
	if err := errors.Join(oldErr, nextErr); err != nil {
		return nil, fmt.Errorf("compare the settings: %w", err)
	}
	changed := []Setting{}
	for _, name := range keysOfBoth(old, next) {
		was, is := old[name], next[name]
		if was == nil || is == nil {
			changed = append(changed, Setting{Document: name, Before: was[""], After: is[""]})
			continue
		}
		for _, key := range keysOfBoth(was, is) {
			namesFiles := name == gateway || key == "kubeconfig"
			sameFile := namesFiles && before.relative(was[key]) == after.relative(is[key])
			if was[key] != is[key] && !sameFile {
				changed = append(changed, Setting{name, key, before.shown(key, was[key]), after.shown(key, is[key])})
			}
		}
	}
	return changed, nil
}

func keysOfBoth[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// documents leaves out what the comparison of access covers: members and, unless
// withRules is set, the rules of profiles and of the guards that refuse.
func (s Side) documents(withRules bool) (map[string]values, error) {
	spec, written := s.Config.Gateway.Spec, s.Config.Documents
	found := map[string]values{}
	problems := []error{addDocument(found, gateway, spec)}
	found[gateway].addOrder(spec.Sources)
	for _, tenant := range written.Tenants {
		name, rest := "Tenant "+tenant.Metadata.Name, tenant.Spec
		rest.Members = nil
		problems = append(problems, addDocument(found, name, rest))
		found[name].addRecorded(&tenant.Spec)
	}
	for _, cluster := range s.Config.Clusters {
		problems = append(problems, addDocument(found, "WorkloadCluster "+cluster.Metadata.Name, cluster.Spec))
	}
	for _, set := range s.Config.Sets {
		if set.Spec.ForEach.Kind != "" {
			problems = append(problems, addDocument(found, "TenantSet "+set.Metadata.Name, set.Spec))
		}
	}
	for _, profile := range written.Profiles {
		rest := authz.ProfileSpec{DryRunGroups: profile.Spec.DryRunGroups}
		if withRules {
			rest.ClusterRole, rest.Rules = profile.Spec.ClusterRole, profile.Spec.Rules
		}
		problems = append(problems, addDocument(found, "Profile "+profile.Metadata.Name, rest))
	}
	for _, guard := range written.Guards {
		rest := authz.GuardSpec{DryRunGroups: guard.Spec.DryRunGroups, Mode: "enforce"}
		if guard.Spec.Mode == "warn" || slices.Contains(spec.WarnGuards, guard.Metadata.Name) {
			rest.Mode = "warn"
		}
		if withRules || rest.Mode == "warn" {
			rest.Rules = guard.Spec.Rules
		}
		problems = append(problems, addDocument(found, "Guard "+guard.Metadata.Name, rest))
	}
	return found, errors.Join(problems...)
}

func addDocument[T any](found map[string]values, name string, spec T) error {
	encoded, err := document.Encode(spec)
	flat := values{}
	flat.add("", encoded)
	flat[""] = present
	found[name] = flat
	return err
}

// addRecorded says whom a tenant has recorded, and while what. That holds for their
// other grants too, so it matters even where the member gives nothing of its own.
func (v values) addRecorded(tenant *authz.TenantSpec) {
	spans := map[string][]string{}
	for _, m := range tenant.Members {
		if !m.Record && !tenant.Record {
			continue
		}
		span := "always"
		if m.OnRequest != nil {
			span = "while approved"
		}
		if !m.Expires.IsZero() {
			span += " until " + m.Expires.UTC().Format(time.RFC3339)
		}
		subject := authz.Subject{Source: m.Source, User: m.User, Group: m.Group, Claims: m.Claims, Everyone: m.Everyone}.String()
		spans[subject] = append(spans[subject], span)
	}
	for subject, list := range spans {
		slices.Sort(list)
		v["record, for "+subject] = strconv.Quote(strings.Join(slices.Compact(list), ", and "))
	}
}

// addOrder is for the sources that could know the same credential, of which the first names its holder.
func (v values) addOrder(sources []config.Source) {
	names := map[string][]string{}
	for _, source := range sources {
		if source.OIDC != nil {
			kind := source.OIDC.Issuer
			names[kind] = append(names[kind], source.Name)
		}
		for kind, is := range map[string]bool{
			"tokenFile": source.TokenFile != nil, "clientCert": source.ClientCert != nil, "htpasswd": source.Htpasswd != nil,
			"gateway": source.Gateway != nil, "serviceAccounts": source.ServiceAccounts != nil,
		} {
			if is {
				names[kind] = append(names[kind], source.Name)
			}
		}
	}
	for kind, list := range names {
		if len(list) > 1 {
			v["the order of the "+kind+" sources"] = strconv.Quote(strings.Join(list, ", "))
		}
	}
}

// add gives each member of a mapping a key of its own, and each named item of a list.
func (v values) add(key string, value json.RawMessage) {
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) == nil {
		for name, member := range members {
			v.add(strings.TrimPrefix(key+"."+name, "."), member)
		}
		return
	}
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		v[key] = string(value)
		return
	}
	var unnamed []json.RawMessage
	for _, item := range items {
		var named struct {
			Name string `json:"name"`
		}
		if json.Unmarshal(item, &named) == nil && named.Name != "" {
			v.add(key+"["+named.Name+"]", item)
		} else {
			unnamed = append(unnamed, item)
		}
	}
	if len(unnamed) > 0 {
		v[key] = sortedList(unnamed)
	}
}

// sorted spells a value so that the order of its lists does not count.
func sorted(value json.RawMessage) string {
	var items []json.RawMessage
	if json.Unmarshal(value, &items) == nil {
		return sortedList(items)
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) != nil {
		return string(value)
	}
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(members)) {
		quoted, _ := json.Marshal(name) // a string always encodes
		text := sorted(members[name])
		if name == "expression" {
			text = withoutLayout(text)
		}
		texts = append(texts, string(quoted)+":"+text)
	}
	return "{" + strings.Join(texts, ",") + "}"
}

// withoutLayout takes and returns a JSON string. It leaves one that is not CEL as it is.
func withoutLayout(value string) string {
	var expression string
	if json.Unmarshal([]byte(value), &expression) != nil {
		return value
	}
	cel, _ := parser.NewParser(parser.EnableOptionalSyntax(true)) // the option is valid
	tree, issues := cel.Parse(common.NewTextSource(expression))
	if len(issues.GetErrors()) > 0 {
		return value
	}
	expression, err := parser.Unparse(tree.Expr(), tree.SourceInfo())
	if err != nil {
		return value
	}
	quoted, _ := json.Marshal(expression) // a string always encodes
	return string(quoted)
}

func sortedList(items []json.RawMessage) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, sorted(item))
	}
	slices.Sort(texts)
	return "[" + strings.Join(slices.Compact(texts), ",") + "]"
}

// relative undoes what loading did to a path, so that two checkouts compare equal.
func (s Side) relative(value string) string {
	var path string
	if json.Unmarshal([]byte(value), &path) != nil || !filepath.IsAbs(path) {
		return value
	}
	directory, _ := filepath.Abs(filepath.Dir(s.Config.Gateway.Position.File)) // loading has done the same
	path, err := filepath.Rel(directory, path)
	if err != nil {
		return value
	}
	quoted, _ := json.Marshal(filepath.ToSlash(path)) // a string always encodes
	return string(quoted)
}

func (s Side) shown(key, value string) string {
	if key == webhookKey && value != "" {
		return `"(hidden)"`
	}
	relative := s.relative(value)
	if strings.HasPrefix(relative, `"..`) {
		return value
	}
	return relative
}
