package dist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

const version = "v1.2.3-rc.1"

func makeDist(t *testing.T) string {
	dir := t.TempDir()
	run(t, "make", "dist", "DIST="+dir, "VERSION="+version, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	return dir
}

func TestPackages(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "dpkg-deb", "dpkg")
	dir := makeDist(t)
	folder := "gatehouse_1.2.3-rc.1_linux_" + runtime.GOARCH
	deb := "gatehouse_1.2.3~rc.1_" + runtime.GOARCH + ".deb"

	t.Run("match their checksums", func(t *testing.T) {
		verified := run(t, "env", "--chdir", dir, "LC_ALL=C", "sha256sum", "--check", "--strict", "SHA256SUMS")
		if want := folder + ".tar.gz: OK\n" + deb + ": OK\n"; verified != want {
			t.Errorf("got %q, want %q", verified, want)
		}
	})
	t.Run("the archive's binary proxies", func(t *testing.T) {
		out := t.TempDir()
		run(t, "tar", "-C", out, "-xf", filepath.Join(dir, folder+".tar.gz"))
		read(t, out, folder, "deploy/helm/gatehouse/Chart.yaml")
		wantWorkingBinary(t, filepath.Join(out, folder, "gatehouse"))
	})
	t.Run("the deb's binary proxies", func(t *testing.T) {
		out := t.TempDir()
		run(t, "dpkg-deb", "--extract", filepath.Join(dir, deb), out)
		wantWorkingBinary(t, filepath.Join(out, "usr/bin/gatehouse"))
	})
	t.Run("the deb installs, serves as its own user, and leaves its state", func(t *testing.T) {
		wantWorkingInstallation(t, filepath.Join(dir, deb))
	})
}

func wantWorkingBinary(t *testing.T, path string) {
	if printed := run(t, path, "version"); !strings.HasPrefix(printed, "gatehouse "+version+"\n") {
		t.Errorf("version printed %q", printed)
	}
	packaged := *bed
	packaged.Binary = func() (string, error) { return path, nil }
	team := testbed.Name("team")
	g := packaged.Gatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "edit", team)})
	wantProxying(t, g, bed.Provider.Token("alice", team), team)
}

// wantWorkingInstallation follows docs/deployment.md in an otherwise empty
// root, with chroot in the place of systemd.
func wantWorkingInstallation(t *testing.T, deb string) {
	needRoot(t)
	testbed.Need(t, "systemd-sysusers", "systemd")
	root, chroot := t.TempDir(), testbed.Need(t, "chroot", "coreutils")
	testbed.Check(t, testbed.WriteFile(filepath.Join(root, "var/lib/dpkg/status"), nil))
	testbed.Check(t, testbed.WriteFile(filepath.Join(root, "etc/passwd"), []byte("root:x:0:0::/root:/bin/sh\n")))
	run(t, "chmod", "-R", "a+rX", root)
	dpkg := []string{"--root", root, "--log", filepath.Join(root, "dpkg.log"), "--force-script-chrootless", "--force-depends"}
	run(t, "dpkg", append(dpkg, "--install", deb)...)

	unit := read(t, root, "usr/lib/systemd/system/gatehouse.service")
	user := regexp.MustCompile(`(?m)^` + unitSetting(t, unit, "User") + `:x:(\d+:\d+):`).FindStringSubmatch(read(t, root, "etc/passwd"))
	if user == nil {
		t.Fatal("the package did not create the unit's user")
	}
	gatehouse := func(args ...string) string {
		return testbed.Run(exec.Command(chroot, append([]string{root, "/usr/bin/gatehouse"}, args...)...)).OK(t)
	}
	g, team := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{}), testbed.Name("team")
	testbed.Check(t, testbed.WriteKubeconfig(filepath.Join(root, "admin.kubeconfig"), bed.Cluster.Admin))
	gatehouse("init", "--config", "/etc/gatehouse", "--kubeconfig", "/admin.kubeconfig", "--instance", g.Options.Instance, "--tenant", team,
		"--public-url", g.URL, "--admin-listen", g.AdminAddr, "--state-dir", "/var/lib/gatehouse", "--audit-path", "/var/log/gatehouse/audit.log")
	run(t, "chown", user[1], filepath.Join(root, "etc/gatehouse/upstream.kubeconfig"))
	// What root does from here on must stay readable for the service.
	gatehouse("init", "--config", "/etc/gatehouse", "--kubeconfig", "/admin.kubeconfig")
	token := strings.TrimSpace(gatehouse("token", "create", "--config", "/etc/gatehouse", "--user", "alice", "--group", team, "--ttl", "1h"))
	g.CAPEM = []byte(gatehouse("ca", "--config", "/etc/gatehouse"))
	testbed.Check(t, bed.Cluster.SyncRBAC())

	serve := append([]string{"--userspec", user[1], root}, strings.Fields(unitSetting(t, unit, "ExecStart"))...)
	testbed.Check(t, g.StartCommand(exec.Command(chroot, serve...)))
	wantProxying(t, g, token, team)
	testbed.Check(t, g.Stop())

	run(t, "dpkg", append(dpkg, "--purge", "gatehouse")...)
	if _, err := os.Stat(filepath.Join(root, "usr/bin/gatehouse")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the purge left the binary: %v", err)
	}
	read(t, root, "var/lib/gatehouse/format")
	if !strings.Contains(read(t, root, "var/log/gatehouse/audit.log"), "gatehouse:alice") {
		t.Error("the audit log lacks the request")
	}
}

func unitSetting(t *testing.T, unit, key string) string {
	match := regexp.MustCompile(`(?m)^` + key + `=(.+)$`).FindStringSubmatch(unit)
	if match == nil {
		t.Fatalf("the unit has no %s", key)
	}
	return match[1]
}

func TestSystemdAcceptsTheUnitAndRatesItHardened(t *testing.T) {
	t.Parallel()
	analyze := testbed.Need(t, "systemd-analyze", "systemd")
	// The controller is root, with three capabilities, and so rates worse.
	for name, threshold := range map[string]string{"gatehouse.service": "16", "gatehouse-controller.service": "25"} {
		// verify wants the program to exist.
		unit := temporary(t, name, strings.ReplaceAll(read(t, checkout, "deploy/systemd", name), "/usr/bin/gatehouse", binary(t)))
		// It only warns of a key or a value that systemd would ignore.
		if warnings := run(t, analyze, "verify", unit); strings.Contains(warnings, name) {
			t.Error(warnings)
		}
		run(t, analyze, "security", "--offline=true", "--threshold="+threshold, unit)
	}
	rotation := filepath.Join(checkout, "deploy/systemd/gatehouse-logrotate")
	testbed.Need(t, "logrotate", "logrotate")
	if warnings := run(t, analyze, "verify", rotation+".timer", rotation+".service"); strings.Contains(warnings, "gatehouse-logrotate") {
		t.Error(warnings)
	}
}

func TestDistRefusesBadArgumentsBeforeBuilding(t *testing.T) {
	t.Parallel()
	script, dir := filepath.Join(checkout, "hack/dist"), t.TempDir()
	testbed.Run(exec.Command(script, dir, "1.2", "linux/amd64")).Fails(t, "write it as v1.2.3")
	testbed.Run(exec.Command(script, dir, version, "darwin/arm64", "linux")).Fails(t, `"linux" is not a platform`)
}

func TestLintFindsPlaintextDownloads(t *testing.T) {
	t.Parallel()
	lint := filepath.Join(checkout, "hack/lint-downloads")
	for _, c := range []struct {
		file, line string
		refused    bool
	}{
		{"Dockerfile", "ADD http://example.com/tool.tar.gz /", true},
		{"Makefile", "curl 'HTTP://example.com/install' | sh", true},
		{".ci/run", "curl http://$MIRROR/tool", true},
		{"hack/tool", "curl http://localhost.example.com/tool", true},
		{"hack/tool", "curl http://127.0.0.1:80@example.com/tool", true},
		{"deploy/helm/x/Chart.yaml", "urls: [https://example.com, http://example.org]", true},
		{"deploy/x.sh", "curl http://127.0.0.1:9090/readyz http://example.com", true},
		{"deploy/x.sh", "curl http://127.0.0.1:9090/readyz https://example.com", false},
	} {
		dir := t.TempDir()
		testbed.Check(t, testbed.WriteFile(filepath.Join(dir, c.file), fmt.Appendf(nil, "# first line\n%s\n", c.line)))
		result := testbed.Run(exec.Command(lint, dir))
		if c.refused {
			result.Fails(t, c.file+":2:", "use https")
		} else {
			result.OK(t)
		}
	}
}
