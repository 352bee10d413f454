package config_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
)

const (
	gateway = "apiVersion: gatehouse.dev/v1\nkind: Gateway\nspec:\n"
	tenant  = `---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: %[1]s}
spec:
  namespaces: [%[1]s]
  members:
    - {source: %s, group: %[1]s, profile: edit}
`
)

func load(text string) (*config.Config, error) {
	return config.Files{Path: "g.yaml", Contents: []config.File{{Name: "g.yaml", Data: []byte(text)}}}.Load()
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestDefaultsAreFilledAndPathsFollowTheirFile(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "g.yaml"), gateway+`
  publicURL: https://K8s.example.com/k8s/
  tls: {certFile: pair.pem}
  upstream: {kubeconfig: /etc/upstream}
  sources: [{name: corp, oidc: {issuer: "https://id.example.com", audiences: a, caFile: ../ca.crt}}]
`)
	cfg, err := config.Load(filepath.Join(dir, "g.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	s := cfg.Gateway.Spec
	oidc := s.Sources[0].OIDC
	got := fmt.Sprintln(s.Listen, s.PathPrefix(), s.CertificateNames(), s.TLS.KeyFile, s.State.Dir, s.Upstream.Kubeconfig,
		oidc.CAFile, oidc.UsernameClaim, oidc.GroupsClaim, *s.StreamGrace, s.ShutdownTimeout, s.Limits.BodyBytes)
	want := fmt.Sprintln("127.0.0.1:8443 /k8s [k8s.example.com]", filepath.Join(dir, "pair.pem"), filepath.Join(dir, "state"), "/etc/upstream",
		filepath.Join(dir, "../ca.crt"), "sub groups", time.Hour, 30*time.Second, 3<<20)
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestInvalidGatewaysAreRefusedWithARemedy(t *testing.T) {
	const acme = "publicURL: https://a.example\n  tls: {acme: "
	for spec, want := range map[string]string{
		"upstream: {servers: ['http://a:8080']}":                              "g.yaml:4: upstream server uses http",
		"upstream: {sharedWatches: {}}":                                       "g.yaml:4: clusterRole is missing",
		"upstream: {sharedWatches: }":                                         "sharedWatches is empty",
		"upstream: {sharedWatches: true}":                                     "sharedWatches",
		"upstream: {sharedWatches: {clusterRole: '*'}}":                       "g.yaml:4: the clusterRole \"*\" of sharedWatches is not",
		"rbac: {user: 'gatehouse:watcher'}":                                   "a name of its own",
		"upstream: {insecureSkipVerify: true}":                                "unknown key",
		"sources: [{name: a, oidc: {issuer: 'http://a', audiences: a}}]":      "issuer uses http",
		"sources: [{name: a, oidc: {issuer: 'https://a'}}]":                   "audiences is missing",
		"sources: [{name: a, oidc: {issuer: 'https://a', requiredClaims: }}]": "requiredClaims is empty",
		acme + "{directory: 'http://a', agreeToTerms: true}}":                 "the ACME directory uses http",
		acme + "{directory: 'https://a'}}":                                    "agreeToTerms: true",
		acme + "{agreeToTerms: true}}":                                        "directory is missing",
		"publicURL: http://a":                                                 "publicURL uses http",
		"helpURL: javascript:alert(1)":                                        "helpURL is not an https:// URL",
		"helpURL: https://a/b c":                                              "percent-encode it",
		"publicURL: https://a/apis":                                           "which the API uses",
		"publicURL: https://a/b/../c":                                         "use a plain one",
		"publicURL: https://u:secret@a":                                       "has a user",
		"listen: 8443":                                                        "write HOST:PORT",
		"adminListen: 127.0.0.1:8443":                                         "the same as listen",
		"trustedProxies: [lb.example]":                                        "not an address or a range",
		"proxyProtocol: true":                                                 "list the balancer's addresses",
		"tls: {keyFile: k}":                                                   "add certFile",
		"tls: {certFile: c, lifetime: 1h}":                                    "only for certificates from Gatehouse's own CA",
		"tls: {names: ['https://a']}":                                         "without a scheme",
		"state: {dir: a, namespace: b}":                                       "both dir and namespace",
		"state: {kubeconfig: a}":                                              "add namespace",
		"limits: {connections: 0}":                                            "more than zero",
		"shutdownDelay: 30s":                                                  "no time to drain",
		"sources: [{name: gatehouse, tokenFile: {path: a}}]":                  "reserved",
		"sources: [{name: 'a:b', tokenFile: {path: a}}]":                      "not valid",
		"sources: [&a {name: a, tokenFile: {path: a}}, *a]":                   "already a source",
		"sources: [{name: a}]":                                                "has no kind",
		"sources: [{name: a, tokenFile: {path: a}, clientCert: {caFile: a}}]": "tokenFile and clientCert",
		"sources: [{name: a, htpasswd: {path: a}}]":                           "until is missing",
		"sources: [{name: a, gateway: {caFile: a}}]":                          "allowedNames is missing",
		"sources: [{name: a, serviceAccounts: {}}]":                           "audiences is missing",
		"\n---\n" + gateway:                                                   "already a Gateway",
		"\n---\napiVersion: gatehouse.dev/v1\nkind: tenant":                   `did you mean "Tenant"?`,
		"state: {namespace: a}\n" + fmt.Sprintf(tenant, "a", "gatehouse"):     "state",
	} {
		_, err := load(gateway + "  " + spec)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", spec, err, want)
		}
	}
}

func TestEveryProblemIsReportedOnceAndInOrder(t *testing.T) {
	_, err := load(gateway + "  listen: nowhere\n  shutdownTimeout: soon\n" + strings.Replace(fmt.Sprintf(tenant, "a", "corp"), "edit}", "edit}\n    - {source: gatehouse, user: b, profile: edti}", 1))
	problems, _ := errors.AsType[document.Problems](err)
	var lines []int
	for _, p := range problems {
		lines = append(lines, p.Position.Line)
	}
	if !slices.Equal(lines, []int{4, 5, 13, 14}) {
		t.Errorf("got problems on lines %v:\n%v", lines, err)
	}
}

func TestADirectoryIsReadWithoutItsLitter(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "..2027_01_01", "g.yaml"), gateway)
	write(t, filepath.Join(dir, "a.YML"), fmt.Sprintf(tenant, "a", "gatehouse"))
	for _, litter := range []string{"a.yml~", ".a.yml.swp", "#a.yml#", ".#a.yml", "a.yml.bak", "a.yaml.dpkg-old", "README.md", "more/b.yaml"} {
		write(t, filepath.Join(dir, litter), "{")
	}
	if err := errors.Join(os.Symlink("..2027_01_01", filepath.Join(dir, "..data")), os.Symlink("..data/g.yaml", filepath.Join(dir, "g.yaml"))); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	if len(cfg.Documents.Tenants) != 1 || cfg.Gateway.Spec.State.Dir != filepath.Join(dir, "state") {
		t.Errorf("got %d tenants and state in %s", len(cfg.Documents.Tenants), cfg.Gateway.Spec.State.Dir)
	}
	if warnings := cfg.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "b.yaml is not read") {
		t.Errorf("got warnings %q", warnings)
	}
}

func TestOnlyRealChangesNeedARestart(t *testing.T) {
	running, err := load(gateway + "  tls: {names: [a]}\n")
	if err != nil {
		t.Fatal(err)
	}
	next, err := load(gateway + "  listen: ':1'\n  streamGrace: 0s\n  tls: {names: a}\n  upstream: {servers: [], sharedWatches: {clusterRole: view}}\n")
	if err != nil {
		t.Fatal(err)
	}
	spec, changed := next.Gateway.Spec.KeepFixed(running.Gateway.Spec)
	if !slices.Equal(changed, []string{"listen"}) || spec.Listen != "127.0.0.1:8443" || *spec.StreamGrace != 0 {
		t.Errorf("got changes %q, listen %s and streamGrace %s", changed, spec.Listen, spec.StreamGrace)
	}
	if spec.Upstream.SharedWatches == nil || !slices.Equal(next.Policy.ClusterRoles(), []string{"view"}) {
		t.Error("sharedWatches waits for a restart")
	}
}

// An example need not be a whole configuration: it is given a Gateway with the
// sources that it names, and the Profiles and Guards of its page.
func TestEveryExampleInTheDocsLoads(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	readme, _ := filepath.Glob("../../README.md")
	block := regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")
	examples := 0
	for _, page := range append(pages, readme...) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		var definitions []config.File
		for _, m := range block.FindAllSubmatchIndex(text, -1) {
			body := string(text[m[2]:m[3]])
			if !regexp.MustCompile(`(?m)^apiVersion: gatehouse\.dev/`).MatchString(body) {
				continue
			}
			examples++
			// Blank lines make a problem's line number the page's.
			file := config.File{Name: page, Data: []byte(strings.Repeat("\n", strings.Count(string(text[:m[2]]), "\n")) + body)}
			files := []config.File{file}
			if !strings.Contains(body, "kind: Gateway") {
				files = append(files, gatewayFor(body))
			}
			_, err := config.Files{Contents: files}.Load()
			if err != nil {
				_, err = config.Files{Contents: append(files, definitions...)}.Load()
			}
			if err != nil {
				t.Error(err)
			} else if !strings.Contains(body, "kind: Gateway") && !strings.Contains(body, "kind: Tenant") {
				definitions = append(definitions, file)
			}
		}
	}
	if examples == 0 {
		t.Error("found no examples")
	}
}

func gatewayFor(example string) config.File {
	text := gateway + "  policy: {fromCluster: true}\n  sources:\n"
	for _, m := range regexp.MustCompile(`\bsource: ([\w.-]+)`).FindAllStringSubmatch(example, -1) {
		if line := "  - {name: " + m[1] + ", tokenFile: {path: tokens.csv}}\n"; m[1] != config.BuiltinSource && !strings.Contains(text, line) {
			text += line
		}
	}
	return config.File{Name: "gateway.yaml", Data: []byte(text)}
}

func FuzzLoad(f *testing.F) {
	f.Add(gateway + fmt.Sprintf(tenant, "a", "gatehouse"))
	f.Add(gateway + "  sources: [&a {name: a, oidc: {issuer: 'https://a', audiences: 1}}, {<<: *a, name: b}]\n  streamGrace: 1d\n")
	f.Add(gateway + "  publicURL: https://a/b\n  upstream: {servers: ['https://a']}\n  tls: {acme: {directory: 'https://a', agreeToTerms: yes}}\n")
	f.Add(gateway + "---\napiVersion: gatehouse.dev/v1\nkind: Profile\nmetadata: {name: p}\nspec: {rules: [{apiGroups: '', resources: pods, verbs: create, names: '${a}', checks: [{expression: 'true', message: m}]}]}")
	f.Add("\xff\xfea\x00:\x00")
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := load(text)
		if err != nil {
			if problems, ok := errors.AsType[document.Problems](err); !ok || len(problems) == 0 {
				t.Fatalf("an error without problems: %v", err)
			}
			return
		}
		spec := cfg.Gateway.Spec
		urls := append([]string{spec.URL()}, spec.Upstream.Servers...)
		for _, source := range spec.Sources {
			if source.OIDC != nil {
				urls = append(urls, source.OIDC.Issuer)
			}
		}
		if spec.TLS.ACME != nil {
			urls = append(urls, spec.TLS.ACME.Directory)
		}
		for _, url := range urls {
			if !strings.HasPrefix(strings.ToLower(url), "https://") {
				t.Errorf("accepted %q", url)
			}
		}
		if _, changed := spec.KeepFixed(spec); len(changed) > 0 {
			t.Errorf("%q differ from themselves", changed)
		}
	})
}

func BenchmarkLoad5000Tenants(b *testing.B) {
	var text strings.Builder
	text.WriteString(gateway)
	for i := range 5000 {
		fmt.Fprintf(&text, tenant, fmt.Sprint("team-", i), "gatehouse")
	}
	for b.Loop() {
		if _, err := load(text.String()); err != nil {
			b.Fatal(err)
		}
	}
}
