package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

const enrolledLifetime = 10 * time.Second

// agentSite returns a Gatehouse, and a machine that holds a join token for the team's agent.
func agentSite(t *testing.T, lifetime time.Duration) (w *workstation, team, joinToken string) {
	t.Helper()
	team = testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Spec:      fmt.Sprintf("credentials: {enrollmentLifetime: %s}", lifetime),
		Documents: tenantOf(team, "source: gatehouse, user: agent"),
	})
	return newWorkstation(t, g), team, g.Run("token", "create", "--user", "agent", "--ttl", "1h", "--join").OK(t)
}

// startInformer returns a function that makes a change and waits for the informer to see it.
func startInformer(t *testing.T, client kubernetes.Interface, namespace string) (seesChanges func()) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
	lister := factory.Core().V1().ConfigMaps().Lister().ConfigMaps(namespace)
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	return func() {
		t.Helper()
		change := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: testbed.Name("change")}}
		_, err := bed.Cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), change, metav1.CreateOptions{})
		testbed.Check(t, err)
		testbed.Eventually(t, func() error {
			_, err := lister.Get(change.Name)
			return err
		})
	}
}

// runAgent is a client-go program with default settings that loads the
// kubeconfig in dir once, and must keep working while three certificates in
// turn are issued and expire. It calls midway once, after the first expiry.
func runAgent(t *testing.T, dir, namespace string, midway func()) {
	t.Helper()
	config, err := testbed.LoadAsKarmada(filepath.Join(dir, "kubeconfig"))
	testbed.Check(t, err)
	client, err := kubernetes.NewForConfig(config)
	testbed.Check(t, err)
	testbed.Repeat(t, 5*time.Millisecond, func() error {
		_, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
		return err
	})
	seesChanges := startInformer(t, client, namespace)
	seesChanges()
	for lifetimes, end := 1, time.Now(); lifetimes <= 3; lifetimes++ {
		end = end.Add(enrolledLifetime + time.Second)
		testbed.Eventually(t, func() error {
			seesChanges()
			if time.Now().Before(end) {
				return errors.New("the certificate has not expired")
			}
			return nil
		})
		seesChanges()
		if lifetimes == 1 {
			midway()
		}
	}
}

func TestInformerOutlivesThreeCertificatesInFiles(t *testing.T) {
	t.Parallel()
	w, team, joinToken := agentSite(t, enrolledLifetime)
	w.write("join.token", joinToken)
	args := []string{"enroll", w.g.URL, "--ca-file", w.g.Path("ca.crt"), "--join-token-file", "join.token", "--dir", "agent", "--renew"}
	renewer := testbed.Background(t, w.command(args...))
	testbed.Check(t, renewer.AwaitOutput("enrolled"))
	runAgent(t, w.path("agent"), team, func() {
		renewer.Kill()
		testbed.Check(t, os.Remove(w.path("join.token")))
		testbed.Check(t, testbed.Background(t, w.command(args...)).AwaitOutput("enrolled"))
	})
}

func TestInformerOutlivesThreeCertificatesInASecret(t *testing.T) {
	t.Parallel()
	w, team, joinToken := agentSite(t, enrolledLifetime)
	// The testbed's cluster doubles as the member cluster, where the renewer
	// has the rights that the manual gives it.
	member, admin := testbed.Name("member"), bed.Cluster.Kubectl
	admin.Run("create", "namespace", member).OK(t)
	testbed.Check(t, testbed.WriteKubeconfig(w.path("member.kubeconfig"), bed.Cluster.Config(bed.Cluster.CA.Client(member))))
	w.env = append(w.env, "GATEHOUSE_JOIN_TOKEN="+joinToken)
	args := []string{"enroll", w.g.URL, "--ca-file", w.g.Path("ca.crt"), "--secret", member + "/agent", "--secret-kubeconfig", "member.kubeconfig",
		"--mount-path", w.path("volume"), "--renew"}
	w.run(args...).Fails(t, "grant get, create and patch")
	admin.Run("-n", member, "create", "role", "enroll", "--verb=get,create,patch", "--resource=secrets", "--resource-name=agent").OK(t)
	for _, user := range []string{member, member + "-next"} {
		admin.Run("-n", member, "create", "rolebinding", user, "--role=enroll", "--user="+user).OK(t)
	}
	testbed.Check(t, bed.Cluster.SyncRBAC())

	renewer := testbed.Background(t, w.command(args...))
	testbed.Check(t, renewer.AwaitOutput("enrolled"))
	admin.Run("-n", member, "patch", "secret", "agent", "-p", `{"stringData": {"other": "kept"}}`).OK(t)
	mountSecret(t, member, "agent", w.path("volume"))
	runAgent(t, w.path("volume"), team, func() {
		testbed.Check(t, renewer.Stop())
		testbed.Check(t, testbed.Background(t, w.command(args...)).AwaitOutput("enrolled"))
		// The renewer's own credential is replaced too, as a pod's token is every hour.
		testbed.Check(t, testbed.WriteKubeconfig(w.path("member.kubeconfig"), bed.Cluster.Config(bed.Cluster.CA.Client(member+"-next"))))
		testbed.Check(t, bed.Cluster.Client.RbacV1().RoleBindings(member).Delete(t.Context(), member, metav1.DeleteOptions{}))
	})
	if other := w.read("volume/other"); other != "kept" {
		t.Errorf("another key of the Secret became %q", other)
	}
}

// mountSecret keeps a folder as the kubelet keeps a Secret's volume: each key
// is a link through ..data, which is switched to a new folder in one step.
func mountSecret(t *testing.T, namespace, name, volume string) {
	t.Helper()
	var mounted map[string][]byte
	refresh := func() error {
		secret, err := bed.Cluster.Client.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
		if err != nil || reflect.DeepEqual(secret.Data, mounted) {
			return err
		}
		version := "..v" + secret.ResourceVersion
		for key, value := range secret.Data {
			err = errors.Join(err, testbed.WriteFile(filepath.Join(volume, version, key), value))
			if mounted[key] == nil {
				err = errors.Join(err, os.Symlink(filepath.Join("..data", key), filepath.Join(volume, key)))
			}
		}
		mounted = secret.Data
		staged := filepath.Join(volume, "..data_tmp")
		return errors.Join(err, os.Symlink(version, staged), os.Rename(staged, filepath.Join(volume, "..data")))
	}
	testbed.Check(t, refresh())
	testbed.Repeat(t, 250*time.Millisecond, refresh)
}

func TestEnrolledCredentialWorksOnlyAtGatehouseAndUntilRevoked(t *testing.T) {
	t.Parallel()
	for file, flags := range map[string][]string{"client.pem": nil, "token": {"--bearer"}} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			w, team, joinToken := agentSite(t, time.Hour)
			enroll := func(dir string, more ...string) []string {
				return slices.Concat([]string{"enroll", w.g.URL, "--ca-file", w.g.Path("ca.crt"), "-n", team, "--dir", dir}, flags, more)
			}
			w.run(enroll("agent")...).Fails(t, "give a join token")
			wantPrinted(t, w.input(joinToken, enroll("agent", "--join-token-file", "-")...).OK(t), "Enrolled as agent")
			w.input(joinToken, enroll("second", "--join-token-file", "-")...).Fails(t, "401")
			kubectl := bed.Cluster.Kubectl.WithKubeconfig(w.path("agent/kubeconfig"))
			kubectl.Run("create", "configmap", "x").OK(t)
			kubectl.Run("get", "--raw", "/api/v1/namespaces/"+team+"/configmaps", "--server", bed.Cluster.Admin.Host,
				"--certificate-authority", w.g.Path("upstream-ca.crt")).Fails(t, "logged in")

			// A program that has not reloaded yet goes on with the old credential.
			testbed.Check(t, os.CopyFS(w.path("stale"), os.DirFS(w.path("agent"))))
			testbed.Eventually(t, func() error {
				// Within the second of its issue, a token renews to itself.
				w.run(enroll("agent")...).OK(t)
				if w.read("stale/"+file) == w.read("agent/"+file) {
					return errors.New("the credential was not renewed")
				}
				return nil
			})
			if w.read("stale/kubeconfig") != w.read("agent/kubeconfig") {
				t.Error("the renewal changed the kubeconfig, which programs read only once")
			}
			kubectl.Run("get", "configmap", "x").OK(t)
			w.write("stale/kubeconfig", strings.ReplaceAll(w.read("stale/kubeconfig"), w.path("agent"), w.path("stale")))
			kubectl.WithKubeconfig(w.path("stale/kubeconfig")).Run("get", "configmap", "x").OK(t)

			w.g.Run("revoke", "--source", "gatehouse", "--user", "agent").OK(t)
			testbed.Eventually(t, func() error {
				if kubectl.Run("get", "configmap", "x").Code == 0 {
					return errors.New("the revoked agent still gets in")
				}
				return nil
			})
			w.run(enroll("agent")...).Fails(t, "revoked")
		})
	}
}
