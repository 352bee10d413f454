package sourcetest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// OldSecretHash is from `openssl passwd -apr1 old-secret`.
const OldSecretHash = "$apr1$r31EXlqY$XK6Jsbrk3oVg2JGWj13140"

func NewStore(t *testing.T) state.Store {
	return authtest.Must(state.OpenDir(filepath.Join(t.TempDir(), "state")))
}

func File(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func OIDC(t *testing.T, issuer *authtest.Issuer) config.Source {
	return config.Source{Name: "corp", OIDC: &config.OIDC{
		Issuer: issuer.URL, Audiences: []string{"gatehouse"}, CAFile: File(t, authtest.PEM(issuer.Certificate())),
	}}
}

func Gateway(t *testing.T, ca *authtest.CA) config.Source {
	return config.Source{Name: "edge", Gateway: &config.GatewaySource{CAFile: File(t, authtest.PEM(ca.Certificate)), AllowedNames: []string{"proxy"}}}
}

func ClientCert(t *testing.T, ca *authtest.CA) config.Source {
	return config.Source{Name: "machines", ClientCert: &config.ClientCert{CAFile: File(t, authtest.PEM(ca.Certificate))}}
}

func Hash(password string) string {
	return string(authtest.Must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)))
}

func Passwords(t *testing.T, lasts time.Duration, lines ...string) config.Source {
	return config.Source{Name: "legacy", Htpasswd: &config.Htpasswd{Path: File(t, strings.Join(lines, "\n")), Until: time.Now().Add(lasts)}}
}
