package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"gatehouse.dev/gatehouse/test/testbed"
)

func checkOneLogin(t *testing.T, alpha *testbed.Bed) {
	provider, home, shop := bed.NewProvider(t), testbed.Name("home"), testbed.Name("shop")
	provider.AddUser("alice", "password", home, shop)
	atHome, inAlpha := testbed.Tenant(home, "edit", home), movedTo("alpha", testbed.Tenant(shop, "edit", shop))
	inAlpha += "    - {source: gatehouse, user: agent, profile: view}\n"
	s := startFilesFleet(t, alpha, testbed.GatehouseOptions{Provider: provider, Spec: "tls: null", Documents: atHome + inAlpha})
	w, there := newWorkstation(t, s.Gatehouse), s.Addr+"/alpha"
	wantContexts := func(want ...string) {
		t.Helper()
		if got := strings.Fields(w.kubectl().Run("config", "get-contexts", "-o", "name").OK(t)); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("the contexts are %q, want %q", got, want)
		}
	}

	pin := strings.TrimSpace(s.Run("ca", "--pin").OK(t))
	w.signIn(provider, "alice", []string{"login", s.URL + "/clusters/alpha", "--ca-pin", pin})
	wantContexts(s.Addr, there)
	w.kubectl().Run("create", "configmap", "there").OK(t)
	w.kubectl().Run("--context", s.Addr, "create", "configmap", "here").OK(t)
	alpha.Cluster.Kubectl.Run("-n", shop, "get", "configmap", "there").OK(t)
	bed.Cluster.Kubectl.Run("-n", home, "get", "configmap", "here").OK(t)
	wantPrinted(t, w.run("whoami").OK(t), "CLUSTER +TENANT", "- +"+home, "alpha +"+shop)

	// The other commands take a cluster's address too.
	if printed := w.run("credential", s.URL+"/clusters/alpha"); !strings.Contains(printed.Stdout, `"token":"ey`) {
		t.Errorf("credential printed: %s%s", printed.Stdout, printed.Stderr)
	}
	testbed.Check(t, testbed.WriteFile(w.path("join"), []byte(s.Run("token", "create", "--join", "--user", "agent", "--ttl", "1h").OK(t))))
	for range 2 {
		w.run("enroll", s.URL+"/clusters/alpha", "--dir", w.path("agent"), "--join-token-file", w.path("join"), "--ca-pin", pin).OK(t)
		alpha.Cluster.Kubectl.WithKubeconfig(w.path("agent/kubeconfig")).Run("-n", shop, "get", "configmap", "there").OK(t)
	}

	// Using one context brings all in step with a new CA.
	s.Run("rotate", "serving-ca").OK(t)
	testbed.Eventually(t, func() error {
		w.kubectl().Run("get", "configmap", "there").OK(t)
		config, err := clientcmd.LoadFromFile(w.path(".kube/config"))
		testbed.Check(t, err)
		for name, cluster := range config.Clusters {
			if strings.Count(string(cluster.CertificateAuthorityData), "BEGIN") != 2 {
				return fmt.Errorf("%s does not trust both CAs", name)
			}
		}
		return nil
	})

	w.kubectl().Run("config", "rename-context", there, "shop").OK(t)
	s.change(t, atHome)
	wantPrinted(t, w.run("login", s.URL).OK(t), "Removed the context shop", "The current context is now "+s.Addr+",")
	wantContexts(s.Addr)
	s.change(t, inAlpha+testbed.Tenant(home+"-other", "view", home))
	w.run("login", s.URL).OK(t)
	wantContexts(there)
	w.kubectl().Run("get", "configmap", "there").OK(t)
	if _, err := os.Stat(w.path("opened")); err == nil {
		t.Error("a repeated login opened a browser")
	}

	wantPrinted(t, w.run("logout").OK(t), "Signed out of "+s.URL+`\.`)
	w.kubectl().Run("get", "configmaps").Fails(t, "gatehouse login "+s.URL+" ")
}
