package e2e

import (
	"net/http"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestAnIssuersReservedNamesCostOnlyWhatNeedsThem(t *testing.T) {
	t.Parallel()
	const account = "system:serviceaccount:ci:builder"
	team, open := testbed.Name("team"), testbed.Name("open")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: tenantWith(team, "source: corp, group: dev", `source: corp, user: "`+account+`"`) + `
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: ` + open + `}
spec:
  namespaces: [` + open + `]
  passthrough: {groups: ["*"]}
  members: [{source: corp, claims: {cluster: other}}]
`})
	get := func(namespace string, claims testbed.Claims) testbed.Response {
		return g.Get(t, bed.Provider.Mint(claims), "/api/v1/namespaces/"+namespace+"/configmaps")
	}
	get(team, testbed.Claims{"sub": "alice", "groups": []string{"dev", "system:authenticated", "a\x00b"}}).Want(t, http.StatusOK)
	get(team, testbed.Claims{"sub": "alice", "groups": []string{"system:masters"}}).Want(t, http.StatusForbidden, "left out")
	get(team, testbed.Claims{"sub": account}).Want(t, http.StatusOK)

	// The apiserver would let either of these list ConfigMaps.
	get(open, testbed.Claims{"sub": "alice", "cluster": "other", "groups": []string{"system:masters"}}).Want(t, http.StatusForbidden)
	get(open, testbed.Claims{"sub": "system:kube-controller-manager", "cluster": "other"}).Want(t, http.StatusForbidden, "passthrough")
}
