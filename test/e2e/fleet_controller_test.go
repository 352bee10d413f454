package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

const fleetDocuments = `
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-a}
spec:
  namespaces: [team-a]
  params: {cluster: prod}
  members: [{source: corp, group: team-a, profile: capi-cluster-user}, {source: corp, group: team-a, profile: view}]
---
apiVersion: gatehouse.dev/v1
kind: WorkloadCluster
metadata: {name: by-hand}
spec: {kubeconfig: by-hand.kubeconfig}
`

func TestFleetFromTheController(t *testing.T) {
	t.Parallel()
	beds := startBeds(t, nil, nil, []string{"--service-account-max-token-expiration=1h"})
	s := &fleetSite{liveSite: liveSite{bed: beds[0], admin: beds[0].Cluster.Kubectl}, alpha: beds[1], beta: beds[2]}
	s.alice = s.bed.Provider.Token("alice", "team-a")
	s.admin.Input(liveKinds, "create", "-f", "-").OK(t)
	s.g = s.bed.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Instance: "fleet", Documents: fleetDocuments,
		Spec: testbed.FromCluster + "rbac: {instance: fleet, user: fleet}\nworkloadClusters: {allowedServers: [127.0.0.1]}",
	})
	s.other = s.g
	testbed.Check(t, s.g.Launch())
	s.controller = s.g.Controller(t)
	testbed.Eventually(t, func() error { return errorOf(s.g.AdminGet("/readyz")) })
	relay, err := testbed.StartTCPRelay(s.alpha.Cluster.APIServer.Addr)
	testbed.Check(t, err)
	defer relay.Close()
	// A controller must outlive the step that starts it.
	restart := func() { s.controller = s.g.Controller(t) }

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"ClustersAppear", func(t *testing.T) { s.testAppearing(t, relay) }},
		{"MemberWorksOnlyInItsOwn", s.testMember},
		{"ServesCredentialsReadLittle", s.testCredentialsReach},
		{"RevokingEndsStreamsEverywhere", s.testRevoking},
		{"RestartWritesNothing", func(t *testing.T) { s.testRestart(t, restart) }},
		{"TenantsComeAndGo", s.testTenants},
		{"RotatedSecretIsUsedToMendDrift", s.testRotation},
		{"TokenIsRenewed", s.testRenewal},
		{"ChangedServerDiscardsTheToken", s.testChangedServer},
		{"AnothersRBACIsLeftAlone", s.testInUse},
		{"HostileKubeconfigs", s.testHostileKubeconfigs},
		{"HostileClustersHoldUpNobody", s.testHostileClusters},
		{"GoneClustersAreCleanedUp", func(t *testing.T) { s.testRemoval(t, restart) }},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (s *fleetSite) testAppearing(t *testing.T, relay *testbed.TCPRelay) {
	s.admin.Run("create", "namespace", "team-b").OK(t)
	s.admin.Input(manualBlock(t, "workload-clusters.md", "name: fleet}")+capiCluster("team-a", "prod")+capiCluster("team-b", "prod"), "apply", "-f", "-").OK(t)
	s.awaitReason(t, "WorkloadCluster", alphaName, "NoSecret")
	s.awaitReason(t, "Tenant", "team."+alphaName, "ClusterNotReady")
	s.awaitReason(t, "TenantSet", "fleet", "Ready")
	s.awaitCode(t, s.alice, appsIn(alphaName), http.StatusServiceUnavailable)

	// Cluster API writes the Secret before the cluster is up.
	relay.Retarget(startCanary(t, "127.0.0.1").addr)
	throughRelay := rest.CopyConfig(s.alpha.Cluster.Admin)
	throughRelay.Host = "https://" + relay.Addr
	s.putAdminSecret(t, "team-a", "prod", kubeconfigText(t, throughRelay))
	s.putAdminSecret(t, "team-b", "prod", kubeconfigText(t, s.beta.Cluster.Admin))
	s.awaitReason(t, "WorkloadCluster", alphaName, "Unreachable")
	relay.Retarget(s.alpha.Cluster.APIServer.Addr)

	for name, want := range map[string]struct {
		server string
		life   time.Duration
	}{alphaName: {throughRelay.Host, 30 * 24 * time.Hour}, betaName: {s.beta.Cluster.Admin.Host, time.Hour}} {
		s.awaitReason(t, "WorkloadCluster", name, "Ready")
		s.awaitReason(t, "Tenant", "team."+name, "Ready")
		status := s.status(t, "workloadclusters", name)
		secret, err := s.credentialSecret(t, name)
		testbed.Check(t, err)
		if status.Server != want.server || status.Tenants != 1 {
			t.Errorf("%s has the status %+v", name, status)
		}
		for text, after := range map[string]time.Duration{status.CredentialExpires: want.life, secret.Annotations["gatehouse.dev/renew-after"]: want.life / 3} {
			at, err := time.Parse(time.RFC3339, text)
			if err != nil || (time.Until(at)-after).Abs() > 5*time.Minute {
				t.Errorf("%s: %q is not in %s", name, text, after)
			}
		}
	}
}

func (s *fleetSite) testMember(t *testing.T) {
	s.awaitCode(t, s.alice, appsIn(alphaName), http.StatusOK)
	pod, kubectl := s.alpha.Pod(t, "apps"), s.memberIn(t, alphaName, s.alice)
	wantText(t, kubectl.Run("get", "pods", "-A").OK(t), pod.Name)
	wantText(t, kubectl.Run("-n", "apps", "exec", pod.Name, "--", "echo", "inside").OK(t), "inside")
	watch := testbed.Background(t, kubectl.Command("get", "pods", "-A", "--watch"))
	testbed.Check(t, watch.AwaitOutput(pod.Name))
	testbed.Check(t, watch.AwaitOutput(s.alpha.Pod(t, "apps").Name))
	events, err := s.alpha.Cluster.APIServer.AuditEvents(pod.Name + "/exec")
	testbed.Check(t, err)
	if len(events) == 0 || events[0].ImpersonatedUser == nil || !strings.Contains(events[0].ImpersonatedUser.Username, "team."+alphaName) {
		t.Errorf("the exec did not arrive as the tenant: %+v", events)
	}

	s.g.Get(t, s.alice, "/clusters/"+alphaName+configMapsOf("kube-system")).Want(t, http.StatusForbidden)
	s.memberIn(t, betaName, s.alice).Run("get", "--raw", appsIn(betaName)).Fails(t, "Forbidden")
	s.awaitCode(t, s.alice, "/apis/cluster.x-k8s.io/v1beta2/namespaces/team-a/clusters/prod", http.StatusOK)
	for _, secret := range []string{"team-a/secrets/prod-kubeconfig", "team-b/secrets/prod-kubeconfig", fleetCredentials + "/secrets/" + alphaName} {
		s.g.Get(t, s.alice, "/api/v1/namespaces/"+secret).Want(t, http.StatusForbidden)
	}
}

func (s *fleetSite) testCredentialsReach(t *testing.T) {
	there, err := kubernetes.NewForConfig(s.credential(t, alphaName))
	testbed.Check(t, err)
	testbed.Check(t, errorOf(there.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{})))
	for _, namespace := range []string{"apps", "gatehouse-system", "kube-system"} {
		review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
		review, err := there.AuthorizationV1().SelfSubjectRulesReviews().Create(t.Context(), review, metav1.CreateOptions{})
		testbed.Check(t, err)
		for _, rule := range review.Status.ResourceRules {
			aboutItself := !slices.ContainsFunc(rule.Resources, func(r string) bool { return !strings.HasPrefix(r, "selfsubject") })
			asTenant := slices.Equal(rule.Verbs, []string{"impersonate"}) && (len(rule.ResourceNames) > 0 || strings.HasPrefix(rule.Resources[0], "userextras/"))
			readsRoles := slices.Equal(rule.Resources, []string{"clusterroles"}) && slices.Equal(rule.Verbs, []string{"get", "list", "watch"})
			if (!aboutItself && !asTenant && !readsRoles) || strings.Contains(fmt.Sprint(rule.ResourceNames), "team-b") {
				t.Errorf("in %s it has %+v", namespace, rule)
			}
		}
	}

	own, err := kubernetes.NewForConfig(s.g.Upstream)
	testbed.Check(t, err)
	testbed.Check(t, errorOf(own.CoreV1().Secrets(fleetCredentials).Get(t.Context(), alphaName, metav1.GetOptions{})))
	for what, err := range map[string]error{
		"pods there":       errorOf(there.CoreV1().Pods("apps").List(t.Context(), metav1.ListOptions{})),
		"namespaces there": errorOf(there.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})),
		"Secrets there":    errorOf(there.CoreV1().Secrets("gatehouse-system").List(t.Context(), metav1.ListOptions{})),
		"an adminSecret":   errorOf(own.CoreV1().Secrets("team-a").Get(t.Context(), "prod-kubeconfig", metav1.GetOptions{})),
		"all Secrets":      errorOf(own.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

// openWatch returns a channel that is closed when the watch ends.
func (s *fleetSite) openWatch(t *testing.T, token, path string) <-chan struct{} {
	t.Helper()
	s.awaitCode(t, token, path, http.StatusOK)
	request := s.g.Request(t, token, http.MethodGet, path+"?watch=true", "")
	resp, ended := s.g.Open(t, request), make(chan struct{})
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: got %s", path, resp.Status)
	}
	go func() {
		_, _ = io.Copy(io.Discard, resp.Body)
		if request.Context().Err() == nil {
			close(ended)
		}
	}()
	return ended
}

func (s *fleetSite) testRevoking(t *testing.T) {
	bob, pod := s.bed.Provider.Token("bob", "team-a", "team-b"), s.beta.Pod(t, "apps")
	streams := []<-chan struct{}{s.openWatch(t, bob, appsIn(alphaName)), s.openWatch(t, bob, appsIn(betaName)), s.openWatch(t, bob, configMapsOf("team-a"))}
	shell := testbed.Background(t, s.memberIn(t, betaName, bob).Command("-n", "apps", "exec", pod.Name, "--", "sh", "-c", "echo inside; exec sleep 600"))
	testbed.Check(t, shell.AwaitOutput("inside"))
	others := s.openWatch(t, s.alice, appsIn(alphaName))

	s.g.Run("revoke", "--source", "corp", "--user", "bob").OK(t)
	for _, ended := range append(streams, shell.Done()) {
		testbed.Receive(t, ended)
	}
	select {
	case <-others:
		t.Error("another member's watch ended")
	default:
	}
}

// controllersWrites counts them in the audit logs of all three clusters, but for the Leases.
func (s *fleetSite) controllersWrites(t *testing.T) (count int) {
	for _, b := range []*testbed.Bed{s.bed, s.alpha, s.beta} {
		events, err := b.Cluster.APIServer.AuditEvents(`"userAgent":"gatehouse"`)
		testbed.Check(t, err)
		for _, e := range events {
			reads := slices.Contains([]string{"get", "list", "watch"}, e.Verb)
			if !reads && e.User.Username == "admin" && e.ObjectRef.Resource != "leases" {
				count++
			}
		}
	}
	return count
}

func (s *fleetSite) testRestart(t *testing.T, restart func()) {
	s.controller.Kill()
	before := s.controllersWrites(t)
	restart()
	s.awaitClusters(t, "Ready", 2)
	// This brings on a second visit.
	s.admin.Run("-n", "team-a", "annotate", "secret", "prod-kubeconfig", "look=now").OK(t)
	testbed.Check(t, s.controller.AwaitPasses(1))
	if after := s.controllersWrites(t); before == 0 || after != before {
		t.Errorf("there were %d writes, and are now %d", before, after)
	}
}

func (s *fleetSite) testTenants(t *testing.T) {
	const baseline = "baseline: {labels: {pod-security.kubernetes.io/enforce: baseline}, quota: {pods: 5}}, "
	// It shares its name with the cluster.
	s.apply(t, "Tenant", alphaName, "cluster: TEAM, namespaces: [shop], "+baseline+liveEditors, "Ready")
	s.awaitCode(t, s.bed.Provider.Token("carol", alphaName), "/clusters/"+alphaName+"/api/v1/namespaces/shop/resourcequotas/gatehouse-"+alphaName, http.StatusOK)

	const badBaseline = "baseline: {objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: x}}]}, "
	s.apply(t, "Tenant", "unlucky", "cluster: "+alphaName+", namespaces: [TEAM], "+badBaseline+liveEditors, "InstallFailed")
	s.awaitReason(t, "WorkloadCluster", alphaName, "InstallFailed")
	s.awaitReason(t, "Tenant", alphaName, "Ready")
	s.apply(t, "Tenant", "lost", "cluster: nowhere, namespaces: [TEAM], "+liveEditors, "NoCluster")
	s.apply(t, "Tenant", "manual", "cluster: by-hand, namespaces: [TEAM], "+liveEditors, "Unmanaged")

	s.admin.Run("delete", "tenants", alphaName, "unlucky", "lost", "manual").OK(t)
	awaitNoBindings(t, s.alpha, "shop")
	s.awaitReason(t, "WorkloadCluster", alphaName, "Ready")
}

func awaitNoBindings(t *testing.T, b *testbed.Bed, namespace string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		bindings, err := b.Cluster.Client.RbacV1().RoleBindings(namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(bindings.Items) > 0 {
			return fmt.Errorf("%s is still there", bindings.Items[0].Name)
		}
		return err
	})
}

func (s *fleetSite) awaitNewToken(t *testing.T, cluster, old string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if s.credential(t, cluster).BearerToken == old {
			return errors.New("the token is the same")
		}
		return nil
	})
}

func (s *fleetSite) testRotation(t *testing.T) {
	there, member, token := s.beta.Cluster, s.bed.Provider.Token("dave", "team-b"), s.credential(t, betaName).BearerToken
	s.putAdminSecret(t, "team-b", "prod", kubeconfigText(t, there.Config(there.CA.Client("demoted"))))
	s.awaitReason(t, "WorkloadCluster", betaName, "Unauthorized")
	s.g.Get(t, member, appsIn(betaName)).Want(t, http.StatusOK)
	if s.credential(t, betaName).BearerToken != token {
		t.Error("the token did not outlast the administrator's")
	}

	testbed.Check(t, there.Client.RbacV1().RoleBindings("apps").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	testbed.Check(t, there.Client.CoreV1().ServiceAccounts("gatehouse-system").Delete(t.Context(), "fleet", metav1.DeleteOptions{}))
	s.putAdminSecret(t, "team-b", "prod", kubeconfigText(t, there.Config(there.CA.Client("rotated", "system:masters"))))
	s.awaitReason(t, "WorkloadCluster", betaName, "Ready")
	s.awaitNewToken(t, betaName, token)
	s.awaitCode(t, member, appsIn(betaName), http.StatusOK)
}

func (s *fleetSite) testRenewal(t *testing.T) {
	watch := s.openWatch(t, s.alice, appsIn(alphaName))
	change := func(edit func(*corev1.Secret)) {
		secret, err := s.credentialSecret(t, alphaName)
		testbed.Check(t, err)
		edit(secret)
		testbed.Check(t, errorOf(s.bed.Cluster.Client.CoreV1().Secrets(fleetCredentials).Update(t.Context(), secret, metav1.UpdateOptions{})))
	}
	token := s.credential(t, alphaName).BearerToken
	change(func(secret *corev1.Secret) {
		secret.Annotations["gatehouse.dev/renew-after"] = time.Now().Add(2 * time.Second).UTC().Format(time.RFC3339)
	})
	s.awaitNewToken(t, alphaName, token)
	select {
	case <-watch:
		t.Error("the renewal ended a watch")
	default:
	}

	token = s.credential(t, alphaName).BearerToken
	change(func(secret *corev1.Secret) {
		secret.Data["kubeconfig"] = []byte(strings.Replace(string(secret.Data["kubeconfig"]), token, "refused", 1))
	})
	s.awaitNewToken(t, alphaName, "refused")
	s.awaitCode(t, s.alice, appsIn(alphaName), http.StatusOK)
}

func (s *fleetSite) testChangedServer(t *testing.T) {
	watch := s.openWatch(t, s.alice, appsIn(alphaName))
	// It has a certificate from the same CA, and so would be given the token.
	moved := startStandIn(t, s.alpha.Cluster.CA)
	s.putAdminSecret(t, "team-a", "prod", kubeconfigText(t, moved.connection("hang")))
	s.awaitNoCredential(t, alphaName)
	testbed.Receive(t, watch)
	s.g.Get(t, s.alice, appsIn(alphaName)).Want(t, http.StatusServiceUnavailable)

	comeBack := func() {
		s.putAdminSecret(t, "team-a", "prod", kubeconfigText(t, s.alpha.Cluster.Admin))
		s.awaitCode(t, s.alice, appsIn(alphaName), http.StatusOK)
	}
	comeBack()
	otherCA := rest.CopyConfig(s.alpha.Cluster.Admin)
	otherCA.CAData = s.beta.Cluster.CA.CertPEM
	s.putAdminSecret(t, "team-a", "prod", kubeconfigText(t, otherCA))
	s.awaitNoCredential(t, alphaName)
	s.awaitCode(t, s.alice, appsIn(alphaName), http.StatusServiceUnavailable)
	comeBack()
	s.putAdminSecret(t, "team-a", "prod", "not a kubeconfig")
	s.awaitNoCredential(t, alphaName)
	s.awaitCode(t, s.alice, appsIn(alphaName), http.StatusServiceUnavailable)
	comeBack()
}

// A management cluster that manages itself has a Cluster and a kubeconfig like any other.
func (s *fleetSite) testInUse(t *testing.T) {
	clusters := capiCluster("team-b", "self") + capiCluster("team-b", "twin")
	s.putAdminSecret(t, "team-b", "self", kubeconfigText(t, s.bed.Cluster.Admin))
	s.putAdminSecret(t, "team-b", "twin", kubeconfigText(t, s.beta.Cluster.Admin))
	versions := func() (text string) {
		for _, b := range []*testbed.Bed{s.bed, s.beta} {
			role, err := b.Cluster.Client.RbacV1().ClusterRoles().Get(t.Context(), "fleet:proxy", metav1.GetOptions{})
			testbed.Check(t, err)
			text += role.ResourceVersion + " "
		}
		return text
	}
	before := versions()
	s.admin.Input(clusters, "create", "-f", "-").OK(t)
	s.awaitReason(t, "WorkloadCluster", "team-b.self", "InUse")
	s.awaitReason(t, "WorkloadCluster", "team-b.twin", "InUse")
	s.admin.Input(clusters, "delete", "-f", "-").OK(t)
	s.awaitClusters(t, "InUse", 0)
	s.awaitCode(t, s.bed.Provider.Token("dave", "team-b"), appsIn(betaName), http.StatusOK)
	if after := versions(); after != before {
		t.Errorf("the roles had the versions %s, and now have %s", before, after)
	}
}

func (s *fleetSite) testRemoval(t *testing.T, restart func()) {
	awaitClean := func(name string, b *testbed.Bed) {
		s.awaitNoCredential(t, name)
		awaitNoBindings(t, b, "apps")
		awaitAbsent(t, "the ServiceAccount", func() error {
			return errorOf(b.Cluster.Client.CoreV1().ServiceAccounts("gatehouse-system").Get(t.Context(), "fleet", metav1.GetOptions{}))
		})
		testbed.Eventually(t, func() error {
			left := b.Cluster.Kubectl.Run("get", "clusterroles,clusterrolebindings,flowschemas,prioritylevelconfigurations", "-o", "name").OK(t)
			if strings.Contains(left, "/fleet") {
				return errors.New("some of the RBAC is left")
			}
			return nil
		})
	}
	watch := s.openWatch(t, s.alice, appsIn(alphaName))
	s.admin.Input(capiCluster("team-a", "prod"), "delete", "-f", "-").OK(t)
	testbed.Receive(t, watch)
	awaitClean(alphaName, s.alpha)
	s.g.Get(t, s.alice, appsIn(alphaName)).Want(t, http.StatusForbidden)

	// The next controller finds nothing of beta but its credential.
	s.controller.Kill()
	s.admin.Input(capiCluster("team-b", "prod"), "delete", "-f", "-").OK(t)
	s.admin.Run("delete", "workloadcluster", betaName).OK(t)
	restart()
	awaitClean(betaName, s.beta)
}
