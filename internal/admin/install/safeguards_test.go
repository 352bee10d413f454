package install

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/config"
)

func TestAContextThroughAnotherGatehouseIsNoProofOfTheCluster(t *testing.T) {
	// Its certificate is not trusted, so the upstream cannot say which cluster it is.
	upstream := httptest.NewTLSServer(http.NotFoundHandler())
	defer upstream.Close()
	write := func(server, user string) string {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		text := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
  clusters: [{name: c, cluster: {server: %q}}], users: [{name: c, user: %s}]}`, server, user)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const ours, theirs = "https://production.test", "https://staging.test"
	spec := config.GatewaySpec{PublicURL: ours, Upstream: config.Upstream{Kubeconfig: write(upstream.URL, "{token: t}")}}
	checkThrough := func(server string) error {
		admin, err := Connect(write(server, fmt.Sprintf(
			`{exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: gatehouse, args: [credential, %q]}}`, server)), "")
		if err != nil {
			t.Fatal(err)
		}
		admin.target, admin.gatehouseURL = TargetOf(spec.Upstream), spec.URL()
		_, err = admin.checkCluster(t.Context(), Intent{})
		return err
	}
	if err := checkThrough(ours); err != nil {
		t.Errorf("the configuration's own Gatehouse was refused: %v", err)
	}
	if err := checkThrough(theirs); err == nil || !strings.Contains(err.Error(), "changed nothing") {
		t.Errorf("another Gatehouse gave %v", err)
	}
}
