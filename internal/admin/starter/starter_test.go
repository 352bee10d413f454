package starter

import (
	"path/filepath"
	"slices"
	"testing"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

func made(t *testing.T, s config.Starter) (config.GatewaySpec, []byte) {
	t.Helper()
	s.RBAC, s.Tenant, s.Profile = config.RBAC{Instance: "gatehouse", User: "gatehouse"}, "team-a", "edit"
	cfg, file, err := Make(filepath.Join(t.TempDir(), "gatehouse.yaml"), s)
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Gateway.Spec, file.Data
}

func TestAFirstConfigurationNamesEveryOptionalGuard(t *testing.T) {
	var want []string
	for _, builtin := range authz.Builtins() {
		if builtin.Optional {
			want = append(want, builtin.Name)
		}
	}
	spec, _ := made(t, config.Starter{})
	if !slices.Contains(want, "flux") || !slices.Equal(spec.Guards, want) {
		t.Errorf("the guards are %q, want %q", spec.Guards, want)
	}
}

func TestWatchesAreSharedOnlyOnRequest(t *testing.T) {
	if spec, _ := made(t, config.Starter{}); spec.Upstream.SharedWatches != nil {
		t.Error("they are on by default")
	}
	spec, _ := made(t, config.Starter{SharedWatches: true})
	if shared := spec.Upstream.SharedWatches; shared == nil || shared.ClusterRole != "view" {
		t.Errorf("got %+v", shared)
	}
}

func TestOtherInterfacesOpenOnlyForAPublicURL(t *testing.T) {
	for publicURL, want := range map[string]string{
		"":                             "127.0.0.1:8443",
		"https://localhost:9443":       "127.0.0.1:9443",
		"https://[::1]:9443":           "[::1]:9443",
		"https://k8s.example.com":      ":443",
		"https://k8s.example.com:8443": ":8443",
	} {
		if spec, _ := made(t, config.Starter{PublicURL: publicURL}); spec.Listen != want {
			t.Errorf("%q listens on %q, want %q", publicURL, spec.Listen, want)
		}
	}
}

func TestFindNamesANewFileOrKeepsTheOneThere(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "gatehouse.yaml")
	for path, want := range map[string]string{dir: file, file: file, dir + "/new/": filepath.Join(dir, "new", "gatehouse.yaml")} {
		if existing, got, err := Find(path); existing != nil || got != want || err != nil {
			t.Errorf("%s gave %v, %q, %v", path, existing, got, err)
		}
	}
	_, text := made(t, config.Starter{})
	certtest.Write(t, file, text)
	if existing, got, err := Find(dir); existing == nil || got != "" || err != nil {
		t.Errorf("a directory with a configuration gave %v, %q, %v", existing, got, err)
	}
	certtest.Write(t, file, []byte("apiVersion: gatehouse.dev/v1\nkind: Gateway\nspec: {listen: '127.0.0.1:8443'}\n"))
	_, _, err := Find(file)
	if err == nil {
		t.Fatal("a configuration for a pod was taken")
	}
	authtest.Contains(t, err.Error(), "no upstream.kubeconfig")
}
