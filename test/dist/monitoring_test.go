package dist

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestEveryAlertIsValidTestedAndExplained(t *testing.T) {
	t.Parallel()
	promtool := testbed.Need(t, "promtool", "prometheus")
	run(t, promtool, "check", "rules", "--lint-fatal", "deploy/monitoring/alerts.yaml")
	run(t, promtool, "test", "rules", "deploy/monitoring/alerts_test.yaml")
	cases, manual := read(t, checkout, "deploy/monitoring/alerts_test.yaml"), read(t, checkout, "docs/operations.md")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, checkout, "deploy/monitoring/alerts.yaml"), -1) {
		if !strings.Contains(cases, "alertname: "+alert[1]+"\n") {
			t.Errorf("no case in alerts_test.yaml makes %s fire", alert[1])
		}
		if !strings.Contains(manual, "`"+alert[1]+"`") {
			t.Errorf("docs/operations.md does not explain %s", alert[1])
		}
	}
}

// startBusyGatehouse does one of everything, since a metric with labels is
// absent until it has counted something.
func startBusyGatehouse(t *testing.T) *testbed.Gatehouse {
	team := testbed.Name("team")
	sameClusterAsAlpha := `
---
{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: alpha}, spec: {kubeconfig: upstream.kubeconfig}}
---
{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: in-alpha}, spec: {cluster: alpha, namespaces: [shop], members: [{source: corp, group: shop, profile: view}]}}
`
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: testbed.Tenant(team, "edit", team, team+"-unbound") + "    - {source: legacy, user: bob, profile: view}\n  limits: {streams: 1}\n" + sameClusterAsAlpha,
		Spec:      "warnGuards: [escapes]",
		Sources:   "[{name: legacy, htpasswd: {path: htpasswd, until: 2999-01-01}}, {name: pods, serviceAccounts: {audiences: [gatehouse]}}]",
		Files:     map[string]string{"htpasswd": "bob:$apr1$example$2XX.uJ0zL1H2eEhnYB3Cy1\n"},
	})
	token, watch := bed.Provider.Token("alice", team), "/api/v1/namespaces/"+team+"/pods?watch=true"
	wantProxying(t, g, token, team)
	g.Open(t, g.Request(t, token, "GET", watch, ""))
	g.Get(t, token, watch).Want(t, 429)
	bindings := bed.Cluster.Client.RbacV1().RoleBindings(team + "-unbound")
	testbed.Check(t, bindings.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	testbed.Check(t, bed.Cluster.SyncRBAC())
	g.Get(t, token, "/api/v1/services").Want(t, 200)
	g.Get(t, token, "/api/v1/services?continue=anothers").Want(t, 410)
	g.Do(t, g.Request(t, token, "POST", "/api/v1/namespaces/"+team+"/serviceaccounts/absent/token", "{}")).Want(t, 404)
	g.Get(t, bed.Provider.Token("carol", "shop"), "/clusters/alpha/api/v1/namespaces/other/pods").Want(t, 403)
	g.Get(t, "for-the-apiserver-to-review", "/version").Want(t, 401)
	login := g.Request(t, "", "POST", "/gatehouse/v1/token", "grant_type=client_credentials")
	login.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	login.SetBasicAuth("bob", "example")
	g.Do(t, login).Want(t, 200)
	join := strings.TrimSpace(g.Run("token", "create", "--join", "--user", "agent", "--ttl", "1h").OK(t))
	g.Do(t, g.Request(t, join, "POST", "/gatehouse/v1/enroll", "{}")).Want(t, 200)
	testbed.Check(t, g.Await(func() error {
		expiry, err := g.Metric("gatehouse_enrollment_expiry_timestamp_seconds", "user", "agent")
		if err == nil && expiry == 0 {
			return errors.New("the enrollment has no metric yet")
		}
		return err
	}))
	return g
}

func TestMonitoringMatchesARunningGatehouse(t *testing.T) {
	t.Parallel()
	g := startBusyGatehouse(t)
	exposed, err := g.AdminGet("/metrics")
	testbed.Check(t, err)

	t.Run("every named metric exists", func(t *testing.T) {
		files, err := filepath.Glob(filepath.Join(checkout, "docs/*.md"))
		testbed.Check(t, err)
		files = append(files, filepath.Join(checkout, "deploy/monitoring/alerts.yaml"), filepath.Join(checkout, "deploy/monitoring/dashboard.json"))
		// Leaves out recorded series, token prefixes and the names of packages.
		metric := regexp.MustCompile(`[^:\w]((?:gatehouse|process)_[a-z_]*[a-z])\b`)
		for _, file := range files {
			for _, name := range metric.FindAllStringSubmatch(read(t, file), -1) {
				if !regexp.MustCompile(`(?m)^(# TYPE )?` + name[1] + `[ {]`).MatchString(exposed) {
					t.Errorf("%s names %s, which Gatehouse does not export", file, name[1])
				}
			}
		}
	})
	t.Run("every metric is documented", func(t *testing.T) {
		manual := read(t, checkout, "docs/operations.md")
		for _, name := range regexp.MustCompile(`(?m)^# TYPE (gatehouse_\w+)`).FindAllStringSubmatch(exposed, -1) {
			if !strings.Contains(manual, "`"+name[1]+"`") {
				t.Errorf("docs/operations.md lacks %s", name[1])
			}
		}
	})
	t.Run("every panel has data in Prometheus", func(t *testing.T) { wantDataInEveryPanel(t, g) })
}

func wantDataInEveryPanel(t *testing.T, g *testbed.Gatehouse) {
	program, promtool := testbed.Need(t, "prometheus", "prometheus"), testbed.Need(t, "promtool", "prometheus")
	addr, err := testbed.FreeAddr()
	testbed.Check(t, err)
	config := temporary(t, "prometheus.yaml", fmt.Sprintf(
		"scrape_configs: [{job_name: gatehouse, scrape_interval: 2s, static_configs: [{targets: [%q]}]}]", g.AdminAddr))
	prometheus := testbed.Background(t, exec.Command(program, "--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", addr))

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	testbed.Check(t, json.Unmarshal([]byte(read(t, checkout, "deploy/monitoring/dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	variables := strings.NewReplacer("$job", "gatehouse", "$instance", g.AdminAddr, "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			testbed.Check(t, prometheus.Await(func() error {
				result := testbed.Run(exec.Command(promtool, "query", "instant", "http://"+addr, variables.Replace(target.Expr)))
				if result.Err() == nil && !strings.Contains(result.Stdout, "=>") {
					return fmt.Errorf("the panel %q has no data for %s", panel.Title, target.Expr)
				}
				return result.Err()
			}))
		}
	}
}
