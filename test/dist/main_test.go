// Package dist tests what Gatehouse ships as: the archive, the .deb, the image,
// the chart, the unit, the alerts and the dashboard. `make test-dist` runs it.
package dist

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

var (
	bed *testbed.Bed
	// checkout is the root of the repository.
	checkout string
)

func TestMain(m *testing.M) {
	if os.Getenv("GATEHOUSE_TEST_DIST") == "" {
		fmt.Println("skipping the packaging tests; `make test-dist` runs them")
		return
	}
	var err error
	checkout, err = testbed.Root()
	if err == nil {
		bed, err = testbed.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "start the testbed:", err)
		os.Exit(1)
	}
	defer bed.Close()
	m.Run()
}

// run runs a program in the checkout and returns all that it printed. It has
// no deadline, since a cold build outlasts the testbed's patience.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = checkout
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	testbed.Check(t, err)
	return string(content)
}

// temporary writes a file for the length of the test, and returns its path.
func temporary(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testbed.Check(t, testbed.WriteFile(path, []byte(content)))
	return path
}

func binary(t *testing.T) string {
	t.Helper()
	path, err := bed.Binary()
	testbed.Check(t, err)
	return path
}

// needRoot treats root as [testbed.Need] treats a package.
func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() == 0 {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("this test gives files to other users; run CI as root")
	}
	t.Skip("this test gives files to other users; run it as root")
}

// wantProxying makes a write through g, and finds it in the apiserver.
func wantProxying(t *testing.T, g *testbed.Gatehouse, token, namespace string) {
	t.Helper()
	name := testbed.Name("proxied")
	body := fmt.Sprintf(`{"metadata": {"name": %q}}`, name)
	g.Do(t, g.Request(t, token, "POST", "/api/v1/namespaces/"+namespace+"/configmaps", body)).Want(t, 201)
	bed.Cluster.Kubectl.Run("-n", namespace, "get", "configmap", name).OK(t)
	g.Get(t, token, "/api/v1/namespaces/kube-system/configmaps").Want(t, 403)
}
