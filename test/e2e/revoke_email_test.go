package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestRevokingAnAddressEndsThePersonBehindAnOpaqueSubject(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "edit", team)})
	path := "/api/v1/namespaces/" + team + "/configmaps"
	token := func(subject string, email, verified any) string {
		return bed.Provider.Mint(testbed.Claims{"sub": subject, "groups": team, "email": email, "email_verified": verified})
	}
	await := func(token string, want int) {
		t.Helper()
		testbed.Eventually(t, func() error {
			if got := g.Get(t, token, path).Code; got != want {
				return fmt.Errorf("got %d, want %d", got, want)
			}
			return nil
		})
	}
	const subject = "CgVhbGljZRIEbGRhcA"
	alice, withoutAddress := token(subject, "alice@example.com", true), token(subject, nil, nil)
	impostor := token("mallory", "alice@example.com", false)
	g.Get(t, impostor, path).Want(t, http.StatusOK)
	g.Get(t, alice, path).Want(t, http.StatusOK)

	// The server notes its callers in the background.
	testbed.Eventually(t, func() error {
		result := g.Run("revoke", "--source", "corp", "--user", "Alice@example.com")
		if !strings.Contains(result.OK(t), subject) || result.Stderr != "" {
			return fmt.Errorf("revoke printed %q and %q", result.Stdout, result.Stderr)
		}
		return nil
	})
	await(alice, http.StatusUnauthorized)
	await(withoutAddress, http.StatusUnauthorized) // she chooses her own scopes
	g.Get(t, token("her-other-account", "alice@example.com", true), path).Want(t, http.StatusUnauthorized, "revoked")
	g.Get(t, impostor, path).Want(t, http.StatusOK)

	wantPrinted(t, g.Run("revoke", "--source", "corp", "--user", "alcie@example.com").Stderr, `never seen "alcie@example.com"`)

	g.Run("unrevoke", "--source", "corp", "--user", "alice@example.com").OK(t)
	await(withoutAddress, http.StatusOK)
	await(alice, http.StatusOK)
}
