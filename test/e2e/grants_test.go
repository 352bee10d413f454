package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

func tenantDocument(name, spec string, args ...any) string {
	return fmt.Sprintf("\n---\napiVersion: gatehouse.dev/v1\nkind: Tenant\nmetadata: {name: %s}\nspec: %s\n", name, fmt.Sprintf(spec, args...))
}

// bindEverywhere gives a user a ClusterRole until the test ends.
func bindEverywhere(t *testing.T, user, role string) {
	bindings := bed.Cluster.Client.RbacV1().ClusterRoleBindings()
	binding, err := bindings.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: testbed.Name("site")},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: user}},
	}, metav1.CreateOptions{})
	testbed.Check(t, err)
	t.Cleanup(func() { testbed.Check(t, bindings.Delete(context.Background(), binding.Name, metav1.DeleteOptions{})) })
	testbed.Check(t, bed.Cluster.SyncRBAC())
}

func TestAShellEndsWhenOnlyARuleThatRefusesItsPodIsLeft(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	rule := `{apiGroups: [""], resources: [pods/exec], verbs: [create], checks: [{expression: "object.metadata.name.startsWith('dev-')", message: only dev Pods}]}`
	documents := func(edit string) string {
		return rulesProfile(team, rule) + tenantDocument(team, `{namespaces: [%s], members: [
  {source: corp, everyone: true, profile: %[1]s}, {source: corp, everyone: true, profile: edit%s}]}`, team, edit)
	}
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: documents("")})
	shellIn := func(name, user string) *heldStream {
		pod, err := bed.Node.RunPod(team, name)
		testbed.Check(t, err)
		return holdExec(t, g, "corp:"+user, bed.Provider.Token(user), pod)
	}
	dev, prod := shellIn("dev-web", "alice"), shellIn("prod-db", "bob")

	start := time.Now()
	g.Options.Documents = documents(", expires: 2020-01-01")
	testbed.Check(t, g.AwaitReload("success", g.WriteConfig))
	prod.wantEnded(start, time.Now().Add(testbed.Patience), "only dev Pods")
	dev.wantOpen()
}

func TestKubectlSaysWhyAWatchOrALogEnded(t *testing.T) {
	t.Parallel()
	team, other := testbed.Name("team"), testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "view", team, other)})
	pod := bed.Pod(t, team)
	pod.Print("the first line")
	// The token must last until its watches are open, however slow the machine is.
	start := time.Now()
	lasting := g.Kubectl(t, bed.Provider.Token("bob", team))
	log := testbed.Background(t, lasting.Command("logs", "-f", "-n", team, pod.Name))
	testbed.Check(t, log.AwaitOutput("the first line"))
	expiry := time.Now().Add(4*time.Second + 6*time.Since(start))
	expiring := g.Kubectl(t, bed.Provider.Mint(testbed.Claims{"sub": "alice", "groups": []string{team}, "exp": expiry.Unix()}))
	for _, watch := range []*testbed.Process{
		testbed.Background(t, expiring.Command("get", "pods", "--watch", "-n", team)),
		testbed.Background(t, expiring.Command("get", "pods", "--watch", "-A", "-o", "yaml")),
	} {
		testbed.Check(t, watch.AwaitOutput("Gatehouse ended this watch: credential expired"))
	}

	g.Options.Documents = ""
	testbed.Check(t, g.AwaitReload("success", g.WriteConfig))
	if log.Wait() == nil || !strings.Contains(log.Output(), "Gatehouse ended this log: grant ended") {
		t.Errorf("want a reason and a failure, so that the log does not pass for complete:\n%s", log.Output())
	}
}

func TestMovingTheStateWithoutARestartClosesBothNamespaces(t *testing.T) {
	t.Parallel()
	team, running, next := testbed.Name("team"), testbed.Name("state"), testbed.Name("state")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Spec:      "state: {dir: null, namespace: " + running + "}",
		Documents: rulesProfile(team, `{apiGroups: [""], resources: [secrets], verbs: [get, list], namespaces: ["*"]}`) + testbed.Tenant(team, team, team),
	})
	g.Options.Spec = "state: {dir: null, namespace: " + next + "}"
	testbed.Check(t, g.AwaitReload("success", g.WriteConfig))
	token := bed.Provider.Token("alice", team)
	for _, namespace := range []string{running, next} {
		g.Get(t, token, "/api/v1/namespaces/"+namespace+"/secrets").Want(t, http.StatusForbidden, "own state")
	}
	wantWithout(t, g.Get(t, token, "/api/v1/secrets").Want(t, http.StatusOK), running)
}

func TestNoPassthroughCallerIsGatehouseOrReachesItsState(t *testing.T) {
	t.Parallel()
	team, state, root := testbed.Name("team"), testbed.Name("state"), testbed.Name("root")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Spec:      "state: {dir: null, namespace: " + state + "}",
		Documents: tenantDocument(team, `{namespaces: ["*"], passthrough: {}, members: [{source: corp, everyone: true}]}`),
	})
	bindEverywhere(t, root, "cluster-admin")
	const roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles/view"
	// The configuration does not name the credential, and so also reserves the default.
	for _, user := range []string{g.Options.Instance, "gatehouse"} {
		g.Get(t, bed.Provider.Token(user), roles).Want(t, http.StatusForbidden, "Gatehouse's own credential")
	}
	for _, user := range []string{"gatehouse:tenant:" + team, "system:serviceaccount:kube-system:default"} {
		g.Get(t, bed.Provider.Token(user), roles).Want(t, http.StatusForbidden, "are reserved", "usernamePrefix")
	}

	token := bed.Provider.Token(root)
	g.Get(t, token, roles).Want(t, http.StatusOK)
	g.Kubectl(t, token).Run("get", "--raw", roles, "--as", g.Options.Instance).Fails(t, "Gatehouse's own credential")
	g.Get(t, token, "/api/v1/namespaces/"+state+"/secrets").Want(t, http.StatusForbidden, "own state")
	wantWithout(t, g.Get(t, token, "/api/v1/secrets").Want(t, http.StatusOK), state)
	if checked := g.Run("check"); !strings.Contains(checked.Stdout+checked.Stderr, "has no usernamePrefix") {
		t.Errorf("check gives no warning: %+v", checked)
	}
}

func TestAPassthroughTenantTakesNothingFromAnotherGrant(t *testing.T) {
	t.Parallel()
	staff := testbed.Name("staff")
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{
		Documents: tenantDocument(staff, `{namespaces: ["*"], passthrough: {usernamePrefix: "%s:"}, members: [{source: corp, everyone: true}]}`, staff),
	})
	kubectl := team.Kubectl(t, team.token)
	run := func(command string) string { return kubectl.Run(strings.Fields(command + " -n " + team.name)...).OK(t) }
	run("create secret generic made")
	kubectl.Input("{apiVersion: v1, kind: Secret, metadata: {name: applied}}", "apply", "--server-side", "-n", team.name, "-f", "-").OK(t)
	run("auth can-i create secrets")
	if secrets, namespaces := run("get secrets -A"), run("get namespaces -o name"); !strings.Contains(secrets, "applied") || namespaces != "namespace/"+team.name+"\n" {
		t.Errorf("alice sees\n%s\n%s", secrets, namespaces)
	}
	const token = `{"metadata": {"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}}, "type": "kubernetes.io/service-account-token"}`
	team.Do(t, team.Request(t, team.token, http.MethodPost, team.path("secrets"), token)).Want(t, http.StatusForbidden, "cannot mint")

	// Nor does edit take anything from a member whom RBAC gives more.
	bindEverywhere(t, staff+":alice", "cluster-admin")
	team.Do(t, team.Request(t, team.token, http.MethodPost, team.path("secrets"), token)).Want(t, http.StatusCreated)
	if namespaces := run("get namespaces"); !strings.Contains(namespaces, "kube-system") {
		t.Errorf("alice sees only\n%s", namespaces)
	}
}

func TestGrantsByDifferentLabelsAreReadTogether(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 1, func(s *narrowedSite) (documents string) {
		for name, rule := range map[string]string{
			"shared": `{apiGroups: [""], resources: [namespaces], verbs: [list, watch], clusterScoped: true, labels: {` + s.team + `: shared}}`,
			"red":    limitRangeRule("labels: {colour: red}"),
			"big":    limitRangeRule("labels: {size: big}"),
		} {
			documents += rulesProfile(s.team+"-"+name, rule) + testbed.Tenant(s.team+"-"+name, s.team+"-"+name, s.namespaces...)
		}
		return documents
	})
	own, namespaces := s.namespaces[0], bed.Cluster.Client.CoreV1().Namespaces()
	share := func(name, value string) {
		_, err := namespaces.Update(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{s.team: value}}}, metav1.UpdateOptions{})
		testbed.Check(t, err)
	}
	share(own, "shared")
	share(s.neighbour, "shared")
	reader := s.member(t, s.team, s.team+"-shared")
	version := reader.wantListed(t, "/api/v1/namespaces", own, s.neighbour)
	watch := reader.watch(t, asJSON, "/api/v1/namespaces?watch=1&resourceVersion="+version)
	share(own, "no")
	share(s.neighbour, "no")
	watch.want(t, "MODIFIED "+own, "DELETED "+s.neighbour)

	// An object that moves between two slices must never be reported as deleted.
	key := putLimitRange(t, metav1.ObjectMeta{Namespace: own, Name: "moving", Labels: map[string]string{"colour": "red"}})
	reader = s.member(t, s.team+"-red", s.team+"-big")
	watch = reader.watch(t, asJSON, allLimitRanges+"?watch=1&resourceVersion="+reader.wantListed(t, allLimitRanges, key))
	putLimitRange(t, metav1.ObjectMeta{Namespace: own, Name: "moving", Labels: map[string]string{"size": "big"}})
	for event := ""; event != "ERROR 410"; {
		event, _ = watch.next(t)
		if event == "closed" || strings.HasPrefix(event, "DELETED") {
			t.Fatalf("got %s, want a 410", event)
		}
	}
	reader.wantListed(t, allLimitRanges, key)
}

func TestATenantCannotRemoveItsRBACAndDriftShowsWhenSomebodyHas(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: rulesProfile(team, `{apiGroups: [""], resources: [configmaps], verbs: [get, list]}`) +
		tenantDocument(team, `{namespaces: [%s], members: [{source: corp, user: alice, profile: admin}, {source: corp, user: bob, profile: %[1]s}]}`, team)})
	alice, admin := newAPICaller(t, g.Config(bed.Provider.Token("alice"))), newAPICaller(t, bed.Cluster.Admin)
	rbac, name := "/apis/rbac.authorization.k8s.io/v1/namespaces/"+team, g.Options.Instance+":tenant:"+team+":"+team
	for _, collection := range []string{rbac + "/roles", rbac + "/rolebindings"} {
		alice.delete(collection+"/"+name).Want(t, http.StatusForbidden, `guard \"escapes\"`)
		alice.delete(collection).Want(t, http.StatusForbidden, `guard \"escapes\"`)
		alice.patch(collection+"/"+name, asJSONPatch, `[{"op": "remove", "path": "/metadata/labels"}]`).Want(t, http.StatusForbidden, `guard \"escapes\"`)
		admin.get(collection+"/"+name).Want(t, http.StatusOK)
	}
	for _, own := range []string{"first", "second"} {
		alice.post(rbac+"/roles", `{"metadata": {"name": "`+own+`", "labels": {"own": "yes"}}}`).Want(t, http.StatusCreated)
	}
	alice.delete(rbac+"/roles/first").Want(t, http.StatusOK)
	alice.delete(rbac+"/roles?labelSelector=own").Want(t, http.StatusOK, "second")

	admin.patch(rbac+"/roles/"+name, asJSONPatch, `[{"op": "replace", "path": "/rules/0/verbs", "value": ["get"]}]`).Want(t, http.StatusOK)
	awaitStatus(t, g, bed.Provider.Token("bob"), "/api/v1/namespaces/"+team+"/configmaps", http.StatusForbidden)
	awaitMetric(t, g, "gatehouse_rbac_drift", 1)
	testbed.Check(t, g.Apply())
	awaitMetric(t, g, "gatehouse_rbac_drift", 0)
}

func TestARefusalByAQuotaIsNoDrift(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	team.answerUpstream("/configmaps", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "exceeded quota", http.StatusForbidden) })
	// The second review shows that the first has been judged.
	for reviews := 1; reviews <= 2; reviews++ {
		team.createConfigMap(t, "more", "").Want(t, http.StatusForbidden)
		testbed.Eventually(t, func() error {
			if got := len(team.upstream("selfsubjectrulesreviews")); got < reviews {
				return fmt.Errorf("%d reviews, want %d", got, reviews)
			}
			return nil
		})
	}
	if strings.Contains(team.Logs(), "does not match the configuration") {
		t.Error(team.Logs())
	}
}

func TestAnOpenPathIsOneThatTheApiserverOpens(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "view", testbed.GatehouseOptions{})
	for _, path := range []string{"/healthz", "/livez", "/readyz", "/version", "/api", "/apis", "/openapi/v3"} {
		for _, call := range []apiCall{{method: "GET", path: path}, {method: "GET", path: path + "/"}, {method: "HEAD", path: path}, {method: "OPTIONS", path: path}} {
			answer := team.Do(t, team.Request(t, team.token, call.method, call.path, ""))
			if text := answer.Header.Get("Warning") + answer.Body; answer.Code == http.StatusForbidden && strings.Contains(text, "gatehouse apply") {
				t.Errorf("%s %s: %s", call.method, call.path, text)
			}
		}
	}
	wantKubernetesStatus(t, team.Do(t, team.Request(t, team.token, "OPTIONS", team.path("pods"), "")), http.StatusForbidden, "cannot use this method on pods")
}

func TestASecretIsCheckedOnlyWhenItMayBeCreated(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	alice, path := newAPICaller(t, team.Config(team.token)), team.path("secrets/s")
	const secret = `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {"kubernetes.io/service-account.name": "default"}}, "type": %q}`
	token := fmt.Sprintf(secret, corev1.SecretTypeServiceAccountToken)
	alice.patch(path, asApply, token).Want(t, http.StatusForbidden, "cannot mint")
	alice.patch(path, asMergePatch, token).Want(t, http.StatusNotFound)
	alice.patch(path, asApply, fmt.Sprintf(secret, corev1.SecretTypeOpaque)).Want(t, http.StatusCreated)
	alice.patch(path, asMergePatch, token).Want(t, http.StatusUnprocessableEntity, "immutable")

	before := len(team.upstream(path))
	var writers sync.WaitGroup
	for i := range 16 {
		writers.Go(func() {
			if answer := alice.patch(path, asMergePatch, fmt.Sprintf(`{"stringData": {"key%d": "x"}}`, i)); answer.Code != http.StatusOK {
				t.Errorf("got %d %s", answer.Code, answer.Body)
			}
		})
	}
	writers.Wait()
	if calls := len(team.upstream(path)) - before; calls != 16 {
		t.Errorf("16 patches took %d calls to the apiserver", calls)
	}

	// An apply is checked, since it could create, and must not lose to the patches.
	for i := range 16 {
		writers.Go(func() {
			for round := range 5 {
				kind, body := asMergePatch, fmt.Sprintf(`{"stringData": {"key%d": "%d"}}`, i, round)
				if i == 0 {
					kind, body = asApply, fmt.Sprintf(secret, corev1.SecretTypeOpaque)
				}
				if answer := alice.patch(path, kind, body); answer.Code != http.StatusOK {
					t.Errorf("%s got %d %s", kind, answer.Code, answer.Body)
				}
			}
		})
	}
	writers.Wait()
}
