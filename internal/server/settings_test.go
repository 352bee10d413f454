package server_test

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// setting replaces from with to in testdata/settings.yaml, and gives what a
// probe shows before and after that.
type setting struct {
	key, from, to string
	look          probe
	before, after string
}

const (
	served, created     = "200 OK", "201 Created"
	unknown, forbidden  = "401 Unauthorized", "403 Forbidden"
	limited, unanswered = "429 Too Many Requests", "no answer"
)

func gatewaySettings() []setting {
	const ownCA = "{names: [one.test], lifetime: 48h}"
	pod := get("alice", inA+"pods/x")
	forwarded := request{user: "alice", path: inA + "pods/x", header: http.Header{"X-Forwarded-For": {"198.51.100.7"}}}.send
	return []setting{
		{"Gateway.publicURL", "localhost/old", "localhost/new", get("alice", "/new"+inA+"pods/x"), forbidden, served},
		{"Gateway.helpURL", "  proxyProtocol:", "  helpURL: https://help.example.com\n  proxyProtocol:", get("alice", "/api/v1/namespaces/other/pods"), "an administrator can add", "ask at https://help.example.com to add"},
		{"Gateway.adminListen", "  proxyProtocol:", "  adminListen: 127.0.0.1:0\n  proxyProtocol:", readiness, "not served", served},
		{"Gateway.trustedProxies", "[127.0.0.1]", "[192.0.2.1]", forwarded, "from=198.51.100.7", "from=127.0.0.1"},
		{"Gateway.proxyProtocol", "proxyProtocol: false", "proxyProtocol: true", pod, served, unanswered},
		{"Gateway.tls.certFile", ownCA, "{certFile: served.pem}", certificate, "name=gatehouse", "name=from-a-file"},
		{"Gateway.tls.keyFile", ownCA, "{certFile: served.crt, keyFile: served.key}", certificate, "name=gatehouse", "name=from-a-file"},
		{"Gateway.tls.names", "one.test", "two.test", certificate, "one.test", "two.test"},
		{"Gateway.tls.lifetime", "48h", "12h", certificate, "left=48h", "left=12h"},
		{"Gateway.tls.aeadOnly", "lifetime: 48h", "lifetime: 48h, aeadOnly: true", cbcHandshake, "accepted", "handshake failure"},
		{"Gateway.upstream.kubeconfig", "first.kubeconfig", "second.kubeconfig", pod, "credential=first", "credential=second"},
		{"Gateway.upstream.servers", "first.kubeconfig", `first.kubeconfig, servers: ["$SECOND"]`, pod, "server=first", "server=second"},
		{"Gateway.upstream.sharedWatches.clusterRole", "first.kubeconfig", "first.kubeconfig, sharedWatches: {clusterRole: view}", manifests, "name: first:proxy", "name: first:watcher:clusterrole:view"},
		{"Gateway.rbac.instance", "instance: first", "instance: second", manifests, "name: first:proxy", "name: second:proxy"},
		{"Gateway.rbac.user", "user: first", "user: second", manifests, "kind: User\n  name: first\n", "kind: User\n  name: second\n"},
		{"Gateway.rbac.serviceAccount", "user: first", "serviceAccount: gate/second", manifests, "kind: User\n  name: first\n", "kind: ServiceAccount\n  name: second\n  namespace: gate"},
		{"Gateway.rbac.concurrencyShares", "user: first", "user: first, concurrencyShares: 20", manifests, "nominalConcurrencyShares: 100", "nominalConcurrencyShares: 20"},
		{"Gateway.state.dir", "dir: state", "dir: moved", createdToken, served, unknown},
		{"Gateway.state.namespace", "dir: state", "namespace: keys", secretsIn, "first= second=;", "first=keys second=;"},
		{"Gateway.state.kubeconfig", "dir: state", "namespace: keys, kubeconfig: elsewhere.kubeconfig", secretsIn, "first= second=;", "first= second=keys;"},
		{"Gateway.audit.path", "first.log", "second.log", auditedIn, "false", "true"},
		{"Gateway.recordings.retention", "  streamGrace:", "  recordings: {dir: casts, retention: 1h}\n  streamGrace:", oldRecording, "kept", "deleted"},
		{"Gateway.guards", "  streamGrace:", "  guards: [no-such-guard]\n  streamGrace:", withCluster("alpha"), "it loads", `no guard "no-such-guard"`},
		{"Gateway.credentials.tokenLifetime", "tokenLifetime: 2h", "tokenLifetime: 5h", tokenLifetime, "2h0m", "5h0m"},
		{"Gateway.credentials.enrollmentLifetime", "enrollmentLifetime: 3h", "enrollmentLifetime: 7h", enrollmentLifetime, "3h0m", "7h0m"},
		{"Gateway.streamGrace", "streamGrace: 1h", "streamGrace: 0s", logPastItsToken, served + " outlived", served + " ended"},
		{"Gateway.limits.bodyBytes", "bodyBytes: 1000", "bodyBytes: 10", create("alice", inA+"pods", "x"), created, "413 Request"},
		{"Gateway.limits.connections", "connections: 1000", "connections: 1", beside(inA+"pods?watch=1", pod), served, unanswered},
		{"Gateway.limits.streamsPerConnection", "streamsPerConnection: 200", "streamsPerConnection: 7", streamsPerConnection, "200 streams", "7 streams"},
		{"Gateway.limits.headerTimeout", "headerTimeout: 1h", "headerTimeout: 50ms", silentClient, "still open", "closed"},
		{"Gateway.limits.bodyTimeout", "bodyTimeout: 1h", "bodyTimeout: 50ms", stalledBody, "still open", "408 Request Timeout"},
		{"Gateway.limits.authFailuresPerMinute", "PerMinute: 100000", "PerMinute: 1", twice(get("", "/api")), unknown, limited},
	}
}

func tenantSettings() []setting {
	const path, watch = inA + "pods/x", inA + "pods?watch=1"
	pod := get("alice", path)
	erin := request{user: "erin", path: path, claims: authtest.Claims{"groups": "devs"}}.send
	job := request{user: "job", path: path, claims: authtest.Claims{"repository": "app"}}.send
	static := request{path: path, header: bearer("a-static-token")}.send
	paul := request{user: "paul", path: "/api/v1/namespaces/p/pods/x", claims: authtest.Claims{"groups": []string{"red", "blue"}}}.send
	log := func(s *site) string {
		response, err := s.open(request{user: "alice", path: path + "/log"})
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		return response.Status
	}
	return []setting{
		{"Tenant.metadata.name", "name: team-a", "name: team-c", pod, "user=gatehouse:tenant:team-a", "user=gatehouse:tenant:team-c"},
		{"Tenant.namespaces", "namespaces: [a]", "namespaces: [c]", pod, served, forbidden},
		{"Tenant.params", "cluster: alpha", "cluster: delta", get("rita", inA+"configmaps"), "alpha", "delta"},
		{"Tenant.members.source", "source: corp, user: alice", "source: static, user: alice", pod, served, forbidden},
		{"Tenant.members.user", "user: alice", "user: alicia", pod, served, forbidden},
		{"Tenant.members.group", "group: devs", "group: ops", erin, served, forbidden},
		{"Tenant.members.claims", "repository: app", "repository: site", job, served, forbidden},
		{"Tenant.members.everyone", "user: nobody", "everyone: true", static, forbidden, served},
		{"Tenant.members.profile", "profile: edit", "profile: view", create("alice", inA+"pods", "x"), created, forbidden},
		{"Tenant.members.expires", "2998-01-01", "2001-01-01", pod, served, forbidden},
		{"Tenant.suspended", "namespaces: [a]", "namespaces: [a]\n  suspended: true", create("alice", inA+"pods", "x"), created, "is suspended"},
		{"Tenant.limits.requestsPerSecond", "requestsPerSecond: 1000000", "requestsPerSecond: 1", twice(get("bob", "/api/v1/namespaces/b/pods/x")), served, limited},
		{"Tenant.limits.burst", "burst: 100000", "burst: 1", twice(pod), served, limited},
		{"Tenant.limits.inFlight", "inFlight: 100", "inFlight: 1", besideASlowRead, served, "1 requests in flight"},
		{"Tenant.limits.streams", "streams: 100", "streams: 1", beside(watch, log), served, limited},
		{"Tenant.skipGuards", "namespaces: [a]", "namespaces: [a]\n  skipGuards: [house]", create("alice", inA+"limitranges", "ugly"), forbidden, created},
		{"Tenant.passthrough.usernamePrefix", `"user:"`, `"person:"`, paul, "user=user:paul", "user=person:paul"},
		{"Tenant.passthrough.groupsPrefix", `"group:"`, `"team:"`, paul, "[group:red]", "[team:red]"},
		{"Tenant.passthrough.groups", "groups: [red]", "groups: [blue]", paul, "[group:red]", "[group:blue]"},
	}
}

func ruleSettings() []setting {
	const one, two = "/apis/one.example.com/v1/namespaces/a/configmaps", "/apis/two.example.com/v1/namespaces/a/limitranges"
	mine, bad, ugly := get("rita", inA+"pods/mine"), create("rita", inA+"configmaps", "bad"), create("alice", inA+"limitranges", "ugly")
	erin := request{user: "erin", path: inA + "services/x", claims: authtest.Claims{"groups": "devs"}}.send
	remove := request{user: "alice", method: http.MethodDelete, path: "/apis/apps/v1/namespaces/a/daemonsets/x"}.send
	return []setting{
		{"Profile.metadata.name", "name: reader", "name: viewer", withCluster("alpha"), "it loads", `no profile "reader"`},
		{"Profile.clusterRole", "clusterRole: view", "clusterRole: edit", erin, forbidden, served},
		{"Profile.dryRunGroups", "dryRunGroups: [one.", "dryRunGroups: [other.", create("rita", one, "x"), created, "is an aggregated API"},
		{"Profile.params.optional", "optional: true", "optional: false", withCluster("alpha"), "it loads", "extra is required"},
		{"Profile.params.checks.expression", "'beta'", "'zeta'", withCluster("beta"), "a reserved cluster", "it loads"},
		{"Profile.params.checks.message", "a reserved cluster", "taken", withCluster("beta"), "a reserved cluster", ": taken"},
		{"Profile.rules.apiGroups", `[""], resources: [pods]`, "[apps], resources: [pods]", mine, served, forbidden},
		{"Profile.rules.resources", "resources: [pods]", "resources: [endpoints]", mine, served, forbidden},
		{"Profile.rules.verbs", "verbs: [get], names:", "verbs: [delete], names:", mine, served, forbidden},
		{"Profile.rules.names", "[mine,", "[yours,", mine, served, forbidden},
		{"Profile.rules.labels", "{owner:", "{holder:", get("rita", inA+"configmaps"), "labels=owner", "labels=holder"},
		{"Profile.rules.stampLabels", "stampLabels: true", "stampLabels: false", create("rita", inA+"configmaps", "x"), `"owner":"alpha"`, forbidden},
		{"Profile.rules.namespaces", "[shared]", "[other]", get("rita", "/api/v1/namespaces/shared/services/x"), served, forbidden},
		{"Profile.rules.clusterScoped", "clusterScoped: true", "clusterScoped: false", get("rita", "/api/v1/nodes/x"), served, forbidden},
		{"Profile.rules.checks.expression", "'bad'", "'worse'", bad, forbidden, created},
		{"Profile.rules.checks.message", "a bad name", "choose again", bad, "a bad name", "choose again"},
		{"Guard.metadata.name", "name: house", "name: yard", ugly, `guard \"house\"`, `guard \"yard\"`},
		{"Guard.mode", "name: house}\nspec:", "name: house}\nspec:\n  mode: warn", ugly, forbidden, created},
		{"Gateway.warnGuards", "  streamGrace:", "  warnGuards: [house]\n  streamGrace:", ugly, forbidden, created},
		{"Guard.dryRunGroups", "dryRunGroups: [two.", "dryRunGroups: [other.", create("alice", two, "x"), created, "is an aggregated API"},
		{"Guard.params.checks.expression", "'gamma'", "'zeta'", withCluster("gamma"), "a retired cluster", "it loads"},
		{"Guard.params.checks.message", "a retired cluster", "gone", withCluster("gamma"), "a retired cluster", ": gone"},
		{"Guard.rules.apiGroups", "[apps]", "[batch]", remove, forbidden, served},
		{"Guard.rules.resources", "[daemonsets]", "[deployments]", remove, forbidden, served},
		{"Guard.rules.except", "resources: [limitranges]", "resources: [limitranges]\n      except: [\"*ranges\"]", ugly, forbidden, created},
		{"Guard.rules.verbs", "verbs: [delete]", "verbs: [patch]", remove, forbidden, served},
		{"Guard.rules.deny", "they stay", "leave them", remove, "they stay", "leave them"},
		{"Guard.rules.checks.expression", "'ugly'", "'uglier'", ugly, forbidden, created},
		{"Guard.rules.checks.message", "an ugly name", "choose again", ugly, "an ugly name", "choose again"},
	}
}

func settings() []setting {
	return slices.Concat(gatewaySettings(), sourceSettings(), tenantSettings(), accessSettings(), ruleSettings())
}

// exemptions gives the reason for each key that has no row.
func exemptions() map[string]string {
	const (
		words  = "only people and other tools read it"
		acme   = "it needs an ACME CA, which test/e2e/acme_test.go has"
		shells = "it needs a real exec, which test/e2e/recording_test.go has"
	)
	reasons := map[string]string{
		"Gateway.listen":          "every end-to-end test reaches its server at the address that it wrote there",
		"Gateway.shutdownTimeout": "it grants nothing, and test/e2e/lifecycle_test.go stops the real process",
		"Gateway.shutdownDelay":   "it grants nothing, and test/e2e/lifecycle_test.go stops the real process",
		"Guard.params.optional":   "a guard's params are all optional",

		"Profile.rules.eventsAbout": "it needs the apiserver's field selectors, which test/e2e/clusterapi_test.go has",

		"Gateway.tls.acme.directory": acme, "Gateway.tls.acme.caFile": acme, "Gateway.tls.acme.httpListen": acme,
		"Gateway.tls.acme.externalAccount.keyID": acme, "Gateway.tls.acme.externalAccount.macKeyFile": acme,
		"Gateway.tls.acme.agreeToTerms": "it has one valid value", "Gateway.tls.acme.email": "only the CA reads it",

		"Gateway.metadata.name": words, "Profile.description": words, "Profile.params.description": words,
		"Guard.description": words, "Guard.params.description": words,
	}
	for _, key := range servertest.Keys() {
		for _, live := range []string{"Gateway.policy.", "Tenant.namespaceSelector.", "Tenant.selfService.", "Tenant.baseline.", "Tenant.members.namespaces", "TenantSet."} {
			if strings.HasPrefix(key, live) {
				reasons[key] = "it needs the cluster's Namespaces or resources, which TestLiveTenants has in test/e2e"
			}
		}
		for _, fleet := range []string{"Gateway.workloadClusters.", "WorkloadCluster.", "Tenant.cluster"} {
			if strings.HasPrefix(key, fleet) {
				reasons[key] = "it needs further apiservers, which the fleet's tests have in test/e2e"
			}
		}
	}
	for _, key := range []string{"dir", "input", "maxBytes", "dailyBytes"} {
		reasons["Gateway.recordings."+key] = shells
	}
	reasons["Tenant.record"], reasons["Tenant.members.record"] = shells, shells
	for _, key := range []string{"urlFile", "caFile"} {
		reasons["Gateway.accessRequests.webhook."+key] = "it needs a receiver, which test/e2e/access_test.go has"
	}
	for _, kind := range []string{"Gateway", "Tenant", "TenantSet", "TenantSet.templates", "Profile", "Guard"} {
		reasons[kind+".metadata.labels"], reasons[kind+".metadata.annotations"] = words, words
	}
	return reasons
}

func TestEveryKeyHasARowOrAnExemption(t *testing.T) {
	count := map[string]int{}
	for key := range exemptions() {
		count[key]++
	}
	for _, row := range settings() {
		count[row.key]++
	}
	for _, key := range servertest.Keys() {
		if count[key] != 1 {
			t.Errorf("%s has %d rows and exemptions; give it one, in settings_test.go", key, count[key])
		}
		delete(count, key)
	}
	for key := range count {
		t.Errorf("%s is not a key", key)
	}
}

// Each change is made to a running server, which is restarted only for the
// keys that are documented to need that.
func TestEverySettingTakesEffect(t *testing.T) {
	for _, row := range settings() {
		t.Run(row.key, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.start()
			running := authtest.Must(config.Load(s.path("gatehouse.yaml")))
			if got := s.await("before", row.look, row.before); strings.Contains(got, row.after) {
				t.Fatalf("%q shows before the change, in %q", row.after, got)
			}
			s.edit(row.from, row.to)
			var fixed []string
			if changed, err := config.Load(s.path("gatehouse.yaml")); err == nil {
				_, fixed = changed.Gateway.Spec.KeepFixed(running.Gateway.Spec)
			}
			if len(fixed) > 0 {
				s.stop()
				s.start()
			} else {
				s.hangup <- syscall.SIGHUP
				authtest.Eventually(t, "the server has reloaded", func() bool {
					return strings.Contains(s.log.String(), "configuration reloaded") || strings.Contains(s.log.String(), "reload failed")
				})
			}
			s.await("after", row.look, row.after)
		})
	}
}
