package manual

import (
	"os"
	"strings"
	"testing"
)

// None of these issuers runs in a test, so this holds the manual to what each is known to need.
func TestManualSaysWhatEachIssuerNeeds(t *testing.T) {
	for _, c := range []struct {
		page, heading string
		needs         []string
	}{
		{"authentication.md", "#### Entra ID", []string{"--device", "Allow public client flows"}},
		{"authentication.md", "#### Google", []string{"--device", "TVs and Limited Input devices"}},
		{"authentication.md", "#### GitLab", []string{"groups_direct", "scopes: [openid, email]"}},
		{"login.md", "### kubelogin", []string{"--oidc-extra-scope"}},
	} {
		page, err := os.ReadFile("../../../docs/" + c.page)
		if err != nil {
			t.Fatal(err)
		}
		_, rest, _ := strings.Cut(string(page), "\n"+c.heading+"\n")
		section, _, _ := strings.Cut(rest, "\n##")
		for _, need := range c.needs {
			if !strings.Contains(section, need) {
				t.Errorf("%s, %q does not mention %q", c.page, c.heading, need)
			}
		}
	}
}
