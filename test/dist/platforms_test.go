package dist

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestChartSuitsAWSOpenShiftAndKarmada(t *testing.T) {
	t.Parallel()
	const affinity, egress = "{.spec.sessionAffinity}", `{range .spec.egress[*].ports[*]}{.port}/{.protocol} {end}`
	for _, c := range []struct{ values, template, path, want string }{
		{documented(t, "deployment.md", "# values.yaml"), "service.yaml", affinity, "None"},
		{"service: {type: LoadBalancer, sessionAffinity: ClientIP}", "service.yaml", affinity, "ClientIP"},
		{"", "networkpolicy.yaml", egress, "5353/UDP 5353/TCP"},
		{"", "networkpolicy.yaml", egress, "5443/TCP"},
	} {
		if got := rendered(t, c.values, c.template, c.path); !strings.Contains(got, c.want) {
			t.Errorf("%s, %s: got %q, want %q", c.template, c.path, got, c.want)
		}
	}
}

func TestChartPassesOnTheCiphersTheGuardsAndTheTenantsShare(t *testing.T) {
	t.Parallel()
	const values = `{tls: {aeadOnly: true}, concurrencyShares: 20, gateway: {guards: ["*"]}}`
	got := rendered(t, values, "configmap.yaml", `{.data.gatehouse\.yaml}`)
	testbed.Run(exec.Command(binary(t), "check", "--config", temporary(t, "gatehouse.yaml", got))).OK(t)
	for _, want := range []string{"aeadOnly: true", "concurrencyShares: 20", "guards:"} {
		if !strings.Contains(got, want) {
			t.Errorf("the configuration lacks %q:\n%s", want, got)
		}
	}
}

func TestTheChartAndTheUnitSetGOMEMLIMITBelowTheirMemoryLimit(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"":                                     "GOMEMLIMIT=966367641 ",
		"resources: {limits: {memory: 500M}}":  "GOMEMLIMIT=450000000 ",
		"resources: {limits: {memory: 1.5Gi}}": "GOMEMLIMIT=1449551462 ",
		"resources: {limits: {memory: 200000000}}": "GOMEMLIMIT=180000000 ",
		"resources: {limits: null}":                "",
		"env: [{name: GOMEMLIMIT, value: 1GiB}]":   "GOMEMLIMIT=1GiB ",
		"env: [{name: A, value: b}]":               "GOMEMLIMIT=966367641 A=b ",
	} {
		if got := rendered(t, values, "deployment.yaml", "{range .spec.template.spec.containers[0].env[*]}{.name}={.value} {end}"); got != want {
			t.Errorf("%s: got %q, want %q", values, got, want)
		}
	}
	unit := read(t, checkout, "deploy/systemd/gatehouse.service")
	if !strings.Contains(unit, "\nMemoryMax=1G\nEnvironment=GOMEMLIMIT=920MiB\n") {
		t.Error("the unit does not set both limits")
	}
}

func TestLogrotateRotatesALargeAuditLogMoreThanOnceADay(t *testing.T) {
	t.Parallel()
	logrotate, dir := testbed.Need(t, "logrotate", "logrotate"), t.TempDir()
	log := filepath.Join(dir, "audit.log")
	// Without its script, which would signal this machine's service, and without compressing gigabytes.
	rule := regexp.MustCompile(`(?s)postrotate.*endscript`).ReplaceAllString(read(t, checkout, "deploy/systemd/gatehouse.logrotate"), "nocompress")
	rules := temporary(t, "rules", strings.Replace(rule, "/var/log/gatehouse/audit.log", log, 1))
	rotated := func(size int64) bool {
		testbed.Check(t, os.WriteFile(log, nil, 0o600))
		testbed.Check(t, os.Truncate(log, size))
		// It fails while the last file's name, which has the time, would be used again.
		_ = exec.Command(logrotate, "--state", filepath.Join(dir, "state"), rules).Run()
		_, err := os.Stat(log)
		return err != nil
	}
	if rotated(1 << 20) {
		t.Error("a small log was rotated on its first day")
	}
	for range 2 {
		testbed.Eventually(t, func() error {
			if !rotated(1<<30 + 1) {
				return errors.New("a large log was not rotated")
			}
			return nil
		})
	}
}
