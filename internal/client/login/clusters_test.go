package login

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// grantIn gives the caller one namespace in each cluster, in which "" is the management cluster.
func (f *fake) grantIn(clusters ...string) {
	grants := []protocol.Grant{}
	for _, cluster := range clusters {
		grants = append(grants, protocol.Grant{Cluster: cluster, Tenant: "t", Namespaces: []string{"in-" + cluster + "0"}})
	}
	f.set(func(faults *faults) { faults.grants = grants })
}

func (f *fake) kubeconfig() string { return filepath.Join(f.home, ".kube", "config") }

// wantContexts takes each context's path and namespace, by its name. The current one has a star.
func (f *fake) wantContexts(want map[string]string) {
	f.t.Helper()
	config, got := asKubectl(f.t, f.kubeconfig()), map[string]string{}
	for name, context := range config.Contexts {
		if name == config.CurrentContext {
			name = "*" + name
		}
		got[name] = strings.TrimPrefix(config.Clusters[context.Cluster].Server, f.URL) + " " + context.Namespace
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Fatalf("%s\n%s", diff, read(f.t, f.kubeconfig()))
	}
}

func (f *fake) mustLogin(destination Destination) {
	f.t.Helper()
	_, err := f.loginWithToken(destination)
	check(f.t, err)
}

// editAsKubectl rewrites the file as `kubectl config` does.
func (f *fake) editAsKubectl(edit func(*clientcmdapi.Config)) {
	config := asKubectl(f.t, f.kubeconfig())
	edit(config)
	check(f.t, clientcmd.WriteToFile(*config, f.kubeconfig()))
}

func TestLoginFollowsTheCallersClustersOnOneUser(t *testing.T) {
	f := newFake(t)
	f.grantIn("beta")
	f.set(func(faults *faults) {
		faults.offers = []protocol.Offer{{Cluster: "alpha", Namespaces: []string{"asked"}}}
	})
	f.mustLogin(Destination{Context: "work"})
	f.wantContexts(map[string]string{"work/alpha": "/clusters/alpha asked", "*work/beta": "/clusters/beta in-beta0"})

	f.set(func(faults *faults) { faults.offers = nil })
	f.grantIn("", "beta", "no")
	f.mustLogin(Destination{Namespace: "mine"})
	f.wantContexts(map[string]string{"work": " in-0", "*work/beta": "/clusters/beta mine", "work/no": "/clusters/no in-no0"})

	f.grantIn("no")
	f.mustLogin(Destination{Context: "work"})
	f.wantContexts(map[string]string{"*work/no": "/clusters/no in-no0"})

	f.grantIn()
	f.mustLogin(Destination{Context: "work"})
	f.wantContexts(map[string]string{"*work": " "})
	if config := asKubectl(t, f.kubeconfig()); len(config.AuthInfos) != 1 || len(config.Clusters) != 1 {
		t.Errorf("entries are left over:\n%s", read(t, f.kubeconfig()))
	}
}

func TestLoginNeverTouchesAContextThatItDidNotWrite(t *testing.T) {
	f := newFake(t)
	f.grantIn("", "alpha", "beta")
	f.mustLogin(Destination{Context: "work"})
	f.editAsKubectl(func(config *clientcmdapi.Config) {
		config.Contexts["renamed"] = config.Contexts["work/beta"]
		delete(config.Contexts, "work/beta")
		for name, cluster := range map[string]string{"copy": "/clusters/alpha", "work/gamma": "/clusters/alpha", "home": ""} {
			config.Contexts[name] = &clientcmdapi.Context{Cluster: "gatehouse:work" + cluster, AuthInfo: "gatehouse:work", Namespace: "mine"}
		}
		config.CurrentContext = "home"
	})
	f.grantIn("", "beta", "gamma")
	f.mustLogin(Destination{})
	f.wantContexts(map[string]string{
		"*work": " in-0", "renamed": "/clusters/beta in-beta0", "work/gamma_2": "/clusters/gamma in-gamma0",
		"copy": "/clusters/alpha mine", "work/gamma": "/clusters/alpha mine", "home": " mine",
	})
	_, err := f.loginWithToken(Destination{Context: "copy"})
	wantError(t, err, "did not make")
}

func TestEachUserKeepsItsOwnContexts(t *testing.T) {
	f := newFake(t)
	f.grantIn("alpha")
	f.mustLogin(Destination{Context: "me"})
	f.grantIn("beta")
	f.mustLogin(Destination{Context: "robot"})
	f.wantContexts(map[string]string{"me/alpha": "/clusters/alpha in-alpha0", "*robot/beta": "/clusters/beta in-beta0"})
}

func TestAClustersNameStaysTextInAKubeconfig(t *testing.T) {
	f := newFake(t)
	f.grantIn("1e3", "../../elsewhere", "a/b", "a\x1b[2J", "a\nusers: []", "..", "A", "a?b", strings.Repeat("a", 64))
	f.mustLogin(Destination{Context: "0x1f"})
	f.mustLogin(Destination{})
	f.wantContexts(map[string]string{"*0x1f/1e3": "/clusters/1e3 in-1e30"})
}

func TestLoginAtAClustersAddressIsTheOneLogin(t *testing.T) {
	f := newFake(t)
	f.grantIn("", "alpha")
	f.mustLogin(Destination{Context: "work"})
	options := f.options(Method{})
	options.URL, options.Trust = f.URL+"/clusters/alpha/", client.Trust{}
	_, err := Login(t.Context(), options, Destination{})
	check(t, err)
	want := map[string]string{"work": " in-0", "*work/alpha": "/clusters/alpha in-alpha0"}
	f.wantContexts(want)

	options.URL = f.URL + "/clusters/beta"
	_, err = Login(t.Context(), options, Destination{})
	wantError(t, err, `no tenant in a cluster "beta"`)
	f.wantContexts(want)
	for _, address := range []string{"", f.URL + "/clusters/alpha"} {
		out, err := Logout(t.Context(), address, "", options.Terminal)
		check(t, err)
		if out.Server != f.URL || len(out.Unattended) != 2 {
			t.Errorf("logout of %q gave %+v", address, out)
		}
	}
}

func TestAGatehouseThatIsMountedUnderClustersKeepsItsAddress(t *testing.T) {
	f := newFake(t)
	f.set(func(faults *faults) { faults.mountedAt = "/clusters/prod" })
	options := f.options(Method{User: "alice", PasswordFile: f.write("password", "secret")})
	options.URL += "/clusters/prod"
	_, err := Login(t.Context(), options, Destination{Context: "prod"})
	check(t, err)
	f.wantContexts(map[string]string{"*prod": "/clusters/prod dev"})
	out, err := Logout(t.Context(), options.URL, "", options.Terminal)
	if err != nil || out.Sessions != 1 {
		t.Errorf("logout gave %+v, %v", out, err)
	}
}

func TestOnlyAWorkloadClustersAddressBorrowsTheLogin(t *testing.T) {
	f := newFake(t)
	f.grantIn("alpha")
	f.set(func(faults *faults) { faults.mountedAt = "/clusters/another" })
	options := f.options(Method{User: "alice", PasswordFile: f.write("password", "secret")})
	_, err := Login(t.Context(), options, Destination{})
	check(t, err)
	options.Method, options.Trust = Method{}, client.Trust{}
	own, err := Credential(t.Context(), options)
	check(t, err)

	options.URL = f.URL + "/clusters/alpha"
	borrowed, err := Credential(t.Context(), options)
	check(t, err)
	if borrowed.Status.Token != own.Status.Token {
		t.Error("the cluster's address got another token")
	}
	options = f.options(Method{})
	options.URL += "/clusters/another"
	_, err = Credential(t.Context(), options)
	wantError(t, err, "gatehouse login "+options.URL)
}

func TestAServerCannotBorrowTheLoginByCallingItselfACluster(t *testing.T) {
	f := newFake(t)
	f.grantIn("alpha")
	options := f.options(Method{User: "alice", PasswordFile: f.write("password", "secret")})
	_, err := Login(t.Context(), options, Destination{})
	check(t, err)

	// Whatever answers there says that it is the cluster of that name.
	options.Method, options.URL = Method{}, f.URL+"/clusters/another"
	t.Setenv("KUBERNETES_EXEC_INFO", `{"spec": {"cluster": {"server": "`+options.URL+`"}}}`)
	_, err = Credential(t.Context(), options)
	wantError(t, err, `no tenant in a cluster "another"`)
}

func TestOnlyALoginWithWorkloadClustersGoesOnWithItsSignIn(t *testing.T) {
	f := newFake(t)
	resumes := func(method Method, fresh bool) bool {
		options := f.options(method)
		options.Fresh, options.Terminal.In = fresh, strings.NewReader("secret\n")
		result, err := Login(t.Context(), options, Destination{})
		check(t, err)
		return result.Resumed
	}
	device := Method{Device: true}
	for range 2 {
		if resumes(device, false) {
			t.Error("a login without workload clusters did not sign in anew")
		}
	}
	f.grantIn("alpha")
	if !resumes(Method{}, false) || !resumes(device, false) || len(f.presented) != 2 {
		t.Errorf("a login did not go on with a renewed token: %q", f.presented)
	}
	if resumes(device, true) || resumes(Method{User: "alice", PasswordFile: client.Stdin}, false) || resumes(Method{TokenFile: client.Stdin}, false) {
		t.Error("a login ignored its flags")
	}
}

func TestEveryClustersEntryFollowsTheCA(t *testing.T) {
	f := newFake(t)
	f.grantIn("", "alpha", "beta")
	f.mustLogin(Destination{})
	check(t, replaceRoots(t.Context(), &client.Server{URL: f.URL, Roots: f.roots}, []byte("next")))
	for name, cluster := range asKubectl(t, f.kubeconfig()).Clusters {
		if string(cluster.CertificateAuthorityData) != "next" {
			t.Errorf("%s was left behind", name)
		}
	}
}
