package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestIssuerSettingsAreChecked(t *testing.T) {
	for settings, want := range map[string]string{
		`discoveryURL: "https://id.example.com/discovery?appid=1"`:             "",
		`discoveryURL: "http://id.example.com/discovery"`:                      "discoveryURL uses http",
		`login: {clientID: a, parameters: {prompt: consent, max_age: 0}}`:      "",
		`login: {clientID: a, parameters: {scope: groups}}`:                    "use login.scopes",
		`login: {clientID: a, parameters: {state: fixed}}`:                     `"state"`,
		`login: {clientID: a, redirectURL: "http://localhost:8000"}`:           "",
		`login: {clientID: a, redirectURL: "http://gate.example.com/landing"}`: "on this machine",
	} {
		path := filepath.Join(t.TempDir(), "gatehouse.yaml")
		text := "apiVersion: gatehouse.dev/v1\nkind: Gateway\nspec:\n  sources:\n" +
			`    - {name: corp, oidc: {issuer: "https://id.example.com", audiences: [a], ` + settings + "}}\n"
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(path)
		if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%s gave %v, want %q", settings, err, want)
		}
	}
}
