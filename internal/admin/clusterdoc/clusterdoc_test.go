package clusterdoc

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

const gateway = "# Mine.\napiVersion: gatehouse.dev/v1\nkind: Gateway\nspec:   {}   # and this\n\n"

func tenantIn(cluster string) string {
	return fmt.Sprintf("---\n{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: in-%s}, spec: {cluster: %[1]s, namespaces: [a]}}\n", cluster)
}

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gatehouse.yaml")
	if err := os.WriteFile(path, []byte(text), 0o640); err != nil {
		t.Fatal(err)
	}
	return path
}

func write(t *testing.T, path, name string, planner Planner) {
	t.Helper()
	if _, err := Write(t.Context(), path, name, planner); err != nil {
		t.Error(err)
	}
}

func TestAddingAndRemovingAClusterKeepsEveryOtherByte(t *testing.T) {
	windows := strings.ReplaceAll(gateway, "\n", "\r\n")
	for name, text := range map[string]string{
		"plain":          gateway,
		"a closing mark": gateway + "---\n",
		"an end mark":    gateway + "...\n",
		"JSON":           `{"apiVersion": "gatehouse.dev/v1", "kind": "Gateway", "spec": {}}` + "\n",
		"CRLF and a BOM": "\ufeff" + windows,
		"UTF-16":         authtest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
		"big-endian":     authtest.Must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(gateway)),
	} {
		t.Run(name, func(t *testing.T) {
			path := save(t, text)
			for _, cluster := range []string{"1e3", "null", "1e3"} {
				write(t, path, cluster, Add)
			}
			cfg := authtest.Must(config.Load(path))
			if len(cfg.Clusters) != 2 || cfg.Cluster("null") == nil || !strings.HasPrefix(string(authtest.Must(os.ReadFile(path))), text) {
				t.Fatalf("the clusters are %+v", cfg.Clusters)
			}
			write(t, path, "1e3", Remove)
			write(t, path, "null", Remove)
			if got := string(authtest.Must(os.ReadFile(path))); got != text {
				t.Errorf("the file is %q", got)
			}
		})
	}
}

func TestAClusterIsAddedThoughTenantsNameItAndAnother(t *testing.T) {
	path := save(t, gateway+tenantIn("alpha")+strings.TrimSpace(tenantIn("beta")))
	write(t, path, "alpha", Add)
	if _, err := config.Load(path); err == nil {
		t.Error("the configuration loads without beta")
	}
	write(t, path, "beta", Add)
	authtest.Must(config.Load(path))
}

func TestRemovingADocumentKeepsTheCommentsAroundIt(t *testing.T) {
	const flow = "{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: a}, spec: {kubeconfig: a}}\n"
	const block = "kind: WorkloadCluster\napiVersion: gatehouse.dev/v1\n\nmetadata:\n  name: a\nspec: {kubeconfig: a}\n"
	for _, c := range [][3]string{
		{"# Heading.\n", block, "\n# The Gateway.\n---\n" + gateway},
		{gateway + "--- # Ours.\n", block, "# Next.\n" + tenantIn("b")},
		{gateway + "---\n", "--- " + flow, tenantIn("b")},
	} {
		path := save(t, c[0]+c[1]+c[2])
		write(t, path, "a", Remove)
		if got := string(authtest.Must(os.ReadFile(path))); got != c[0]+c[2] {
			t.Errorf("the file is %q", got)
		}
	}
}

func TestInADirectoryAClusterHasAFileOfItsOwn(t *testing.T) {
	dir := filepath.Dir(save(t, gateway))
	write(t, dir, "alpha", Add)
	if got := authtest.Must(config.Load(dir)).Cluster("alpha").Position.File; got != filepath.Join(dir, "cluster-alpha.yaml") {
		t.Errorf("it is in %s", got)
	}
	write(t, dir, "alpha", Remove)
	if left := authtest.Must(os.ReadDir(dir)); len(left) != 1 {
		t.Errorf("%v are left", left)
	}
}

func TestClustersThatAreAddedAtOnceAreAllKept(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a directory cannot be locked")
	}
	path := save(t, gateway)
	var adding sync.WaitGroup
	for i := range 8 {
		adding.Go(func() { write(t, path, fmt.Sprint("c", i), Add) })
	}
	adding.Wait()
	if got := len(authtest.Must(config.Load(path)).Clusters); got != 8 {
		t.Errorf("there are %d clusters", got)
	}
}
