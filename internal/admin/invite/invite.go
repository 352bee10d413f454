// Package invite works out what a Karmada member needs in order to join, from
// the configuration and the state. It contacts no member.
package invite

import (
	"context"
	"fmt"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// Values are those of the chart karmada-member that differ by member.
type Values struct {
	Cluster struct {
		Name        string `json:"name"`
		APIEndpoint string `json:"apiEndpoint,omitempty"`
	} `json:"cluster"`
	Gatehouse struct {
		URL       string `json:"url"`
		CAPin     string `json:"caPin,omitempty"`
		JoinToken string `json:"joinToken"`
	} `json:"gatehouse"`
}

// TenantOf returns the one tenant that gives the user a cluster.
func TenantOf(tenants []authz.Tenant, user string) (*authz.Tenant, error) {
	isUser := func(m authz.Member) bool { return m.Source == config.BuiltinSource && m.User == user }
	var found *authz.Tenant
	for _, tenant := range tenants {
		if len(tenant.Spec.Params["cluster"]) != 1 || !slices.ContainsFunc(tenant.Spec.Members, isUser) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("the tenants %s and %s both give %q a cluster; give each member a user of its own", found.Metadata.Name, tenant.Metadata.Name, user)
		}
		found = &tenant
	}
	if found == nil {
		return nil, fmt.Errorf("no tenant gives %[1]q a cluster; add one with params: {cluster: %[1]q} and the member {source: gatehouse, user: %[1]q, profile: karmada-agent}", user)
	}
	return found, nil
}

// NewValues returns all but the join token, for a tenant from TenantOf.
func NewValues(ctx context.Context, spec config.GatewaySpec, tenant *authz.Tenant, store state.Store) (*Values, error) {
	values := &Values{}
	values.Cluster.Name = tenant.Spec.Params["cluster"][0]
	if endpoints := tenant.Spec.Params["karmadaAPIEndpoints"]; len(endpoints) > 0 {
		values.Cluster.APIEndpoint = endpoints[0]
	}
	values.Gatehouse.URL = spec.URL()
	if !spec.OwnCA() {
		return values, nil
	}
	ca, err := keyring.Open(ctx, store, keyring.ServingCA)
	if err != nil {
		return nil, err
	}
	values.Gatehouse.CAPin = ca.Target().ID
	return values, nil
}
