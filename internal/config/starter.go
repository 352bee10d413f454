package config

import (
	"bytes"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"gatehouse.dev/gatehouse/authz"
)

//go:embed starter.yaml.tmpl
var starterTemplate string

// Starter is what a first configuration is made from.
type Starter struct {
	Listen, PublicURL, AdminListen string
	StateDir, AuditPath            string
	RBAC                           RBAC

	// SharedWatches sets upstream.sharedWatches, with the ClusterRole view.
	SharedWatches bool

	// Issuer, if set, adds an OIDC source.
	Issuer, ClientID, IssuerCAFile string
	UsernameClaim, GroupsClaim     string
	Scopes                         []string

	// Tenant is the first tenant, in which the members of Group hold Profile.
	Tenant, Group, Profile string
	Namespaces             []string
}

// YAML returns the configuration, with comments that say what to change next.
func (s Starter) YAML() ([]byte, error) {
	plain := regexp.MustCompile(`^[a-zA-Z/][\w./-]*$`)
	quote := func(value string) string {
		if plain.MatchString(value) && !strings.EqualFold(value, "null") {
			return value
		}
		return strconv.Quote(value) // YAML has every escape that Go uses
	}
	var text bytes.Buffer
	wholeCluster := func(namespaces []string) bool { return slices.Contains(namespaces, "*") }
	starter, err := template.New("").Funcs(template.FuncMap{"yaml": quote, "optionalGuards": optionalGuards, "wholeCluster": wholeCluster}).Parse(starterTemplate)
	if err == nil {
		err = starter.Execute(&text, s)
	}
	if err != nil {
		return nil, fmt.Errorf("write the first configuration: %w", err)
	}
	return text.Bytes(), nil
}

// optionalGuards are written by name, so that an upgrade turns on no new one.
func optionalGuards() []string {
	var names []string
	for _, builtin := range authz.Builtins() {
		if builtin.Optional {
			names = append(names, builtin.Name)
		}
	}
	return names
}
