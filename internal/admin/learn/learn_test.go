package learn

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/auditlog"
	"gatehouse.dev/gatehouse/internal/document"
)

// did is a record of "VERB RESOURCE[.GROUP][/SUBRESOURCE] NAMESPACE NAME [CODE] [?QUERY]",
// with - for no namespace or name.
func did(text string) auditlog.Record {
	words := strings.Fields(text)
	orNone := func(word string) string { return strings.TrimPrefix(word, "-") }
	r := auditlog.Record{User: "agent", Verb: words[0], Code: 200, URI: "/"}
	target, subresource, _ := strings.Cut(words[1], "/")
	r.Object.Resource, r.Object.APIGroup, _ = strings.Cut(target, ".")
	r.Object.Subresource, r.Object.Namespace, r.Object.Name = subresource, orNone(words[2]), orNone(words[3])
	for _, word := range words[4:] {
		if strings.HasPrefix(word, "?") {
			r.URI += word
			continue
		}
		_, _ = fmt.Sscan(word, &r.Code)
	}
	r.Refused = r.Code == 403
	return r
}

func learnFrom(t *testing.T, options Options, records ...auditlog.Record) (Profile, error) {
	t.Helper()
	options.User = "agent"
	if options.MaxNames == 0 {
		options.MaxNames = 3
	}
	l, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range records {
		l.Add(r)
	}
	return l.Profile()
}

func records(lines []string) (all []auditlog.Record) {
	for _, line := range lines {
		all = append(all, did(line))
	}
	return all
}

// engine loads a profile's text as a configuration would, for a tenant whose
// namespace is home and whose cluster is member-2.
type engine struct {
	policy  *authz.Policy
	profile authz.Profile
}

func load(t *testing.T, learned Profile) engine {
	t.Helper()
	docs, problems := document.Parse("learned.yaml", learned.YAML)
	if len(problems) > 0 || len(docs) != 1 {
		t.Fatalf("%d documents, %v:\n%s", len(docs), problems, learned.YAML)
	}
	profile, problems := document.Decode[authz.Profile](docs[0])
	if len(problems) > 0 {
		t.Fatalf("%v:\n%s", problems, learned.YAML)
	}
	policy, err := authz.Compile(authz.Documents{Profiles: []authz.Profile{profile}, Tenants: []authz.Tenant{{
		Metadata: authz.Metadata{Name: "home"},
		Spec: authz.TenantSpec{
			Namespaces: []string{"home"}, Params: map[string]authz.Param{"cluster": {"member-2"}},
			Members: []authz.Member{{Source: "corp", User: "agent", Profile: profile.Metadata.Name}},
		},
	}}})
	if err != nil {
		t.Fatalf("%v:\n%s", err, learned.YAML)
	}
	return engine{policy, profile}
}

// answer is "no", "yes", or what the request is limited to. An unknown scope
// is namespaced, but for the resources named here.
func (e engine) answer(record auditlog.Record) string {
	req := record.Request()
	if req.Scope == authz.ScopeUnknown {
		req.Scope = authz.Namespaced
		if req.Resource == "nodes" || req.Resource == "clusters" {
			req.Scope = authz.ClusterScoped
		}
	}
	d := e.policy.Decide(&authn.Identity{Source: "corp", User: "agent"}, req, time.Time{})
	if d.Verdict != authz.Allow {
		return "no"
	}
	var parts []string
	for _, s := range d.Slices {
		parts = append(parts, strings.Join(strings.Fields(s.Namespace+" "+s.Labels+" "+s.Fields), " "))
	}
	switch {
	case len(parts) > 0:
		return strings.Join(parts, "; ")
	case req.Verb == "get" && !d.Unconditional():
		return "by labels"
	}
	return "yes"
}

func TestTheNextRunWorksAndANeighbourIsRefused(t *testing.T) {
	type answers map[string]string
	for name, c := range map[string]struct {
		log     []string
		options Options
		want    answers
		comment string
	}{
		"each name has its own verbs": {
			log:  []string{"get secrets a ca", "get secrets a own 404", "create secrets a own 201", "update secrets a own"},
			want: answers{"get secrets a ca": "yes", "update secrets a own": "yes", "update secrets a ca": "no", "create secrets a ca": "no", "get secrets a other": "no", "get secrets b ca": "no", "list secrets a -": "no"},
		},
		"names stay in their namespaces": {
			log:  []string{"get configmaps a x", "get configmaps b y", "get services b x"},
			want: answers{"get configmaps a y": "no", "get configmaps b x": "no", "get services a x": "no"},
		},
		"more than a few names": {
			log:     []string{"get configmaps a w", "get configmaps a x", "get configmaps a y", "get configmaps a z", "delete configmaps a z"},
			want:    answers{"get configmaps a new": "yes", "delete configmaps a new": "no"},
			comment: noteTooMany,
		},
		"list and watch together": {
			log:  []string{"list pods a -", "watch services a -", "watch jobs.batch a migrate"},
			want: answers{"watch pods a -": "yes", "list services a -": "yes", "get pods a x": "no", "list jobs.batch a -": "a metadata.name=migrate"},
		},
		"the labels of every list": {
			log:  []string{"list pods a - ?labelSelector=app%3Dweb,tier%3Done,pod-template-hash%3Dbcdfghjklm,x!%3Dy", "watch pods a - ?labelSelector=app%3Dweb,tier%3Dtwo,pod-template-hash%3Dbcdfghjklm", "list services a - ?labelSelector=app%3Dweb", "list services a -"},
			want: answers{"list pods a -": "a app=web", "list services a -": "yes"},
		},
		"Helm's records": {
			log:     []string{"list secrets a - ?labelSelector=name%3Dapp,owner%3Dhelm", "list secrets a - ?labelSelector=owner%3Dhelm", "create secrets a sh.helm.release.v1.app.v1 201", "get secrets a app"},
			want:    answers{"list secrets a -": "a name=app,owner=helm", "get secrets a sh.helm.release.v1.app.v12": "by labels", "delete secrets a sh.helm.release.v1.app.v2": "yes", "get secrets a app": "yes"},
			comment: noteHelm,
		},
		"a reader of Helm's records": {
			log:  []string{"list secrets a - ?labelSelector=owner%3Dhelm"},
			want: answers{"list secrets a -": "a owner=helm", "create secrets a sh.helm.release.v1.app.v1": "no"},
		},
		"generateName": {
			log:     []string{"create jobs.batch a - 201", "delete jobs.batch a backup-bcdfg", "update jobs.batch a fixed"},
			want:    answers{"create jobs.batch a -": "yes", "delete jobs.batch a backup-zzzzz": "yes", "update jobs.batch a other": "no"},
			comment: noteUnnamed,
		},
		"a create that failed before its name was read": {
			log:  []string{"create configmaps a - 429", "create configmaps a x 201", "create services a - 0"},
			want: answers{"create configmaps a other": "no", "create services a any": "yes"},
		},
		"generated names": {
			log:  []string{"get jobs.batch a nightly-29381760", "get configmaps a c-0f3a9b1e", "get pods/log a web-bcdfg", "get services a web-https", "get endpoints a ip-10-0-1-15"},
			want: answers{"get jobs.batch a x": "yes", "get configmaps a x": "yes", "get pods/log a x": "yes", "get services a x": "no", "get endpoints a x": "no"},
		},
		"Events and Leases": {
			log:  []string{"create events a web.1 201", "update leases.coordination.k8s.io a leader"},
			want: answers{"patch events a web.2": "yes", "create events b x": "no", "create leases.coordination.k8s.io a leader": "yes", "get leases.coordination.k8s.io a leader": "yes", "get leases.coordination.k8s.io a other": "no"},
		},
		"writes that create": {
			log:  []string{"patch configmaps a made 201", "patch configmaps a applied ?force=true", "patch configmaps a merged", "update services a made 201", "update services a kept", "patch pods a web-b4dfg ?force=true"},
			want: answers{"create configmaps a made": "yes", "create configmaps a applied": "yes", "create configmaps a merged": "no", "create services a made": "yes", "create services a kept": "no", "create pods a x": "no"},
		},
		"exec over WebSocket": {
			log:     []string{"get pods/exec a db-0 101"},
			want:    answers{"get pods/exec a db-0": "yes", "create pods/exec a db-0": "yes", "create pods/exec a db-1": "no", "get pods a db-0": "no"},
			comment: "DANGER: it runs commands",
		},
		"lists across namespaces": {
			log:     []string{"watch services - -", "watch deployments.apps - -", "update deployments.apps/status a web", "list nodes - -", "list namespaces - -"},
			want:    answers{"list services - -": "home", "list services b -": "no", "list deployments.apps - -": "a", "list nodes - -": "yes", "list namespaces - -": "kubernetes.io/metadata.name in (a,home)"},
			comment: noteTenant,
		},
		"an unknown scope": {
			log:     []string{"list clusters.example.com - -", "list widgets.example.com - -"},
			want:    answers{"list clusters.example.com - -": "yes", "list widgets.example.com - -": "home"},
			comment: noteScope,
		},
		"cluster-scoped objects": {
			log:  []string{"get namespaces shared shared", "patch nodes/status - n1"},
			want: answers{"get namespaces shared shared": "yes", "get namespaces other other": "no", "patch nodes/status - n1": "yes", "patch nodes/status - n2": "no"},
		},
		"one agent's log for the fleet": {
			options: Options{Params: []string{"cluster=member-1"}},
			log: []string{
				"list clusters.example.com - -", "update clusters.example.com/status - member-1", "get secrets shared member-1-token", "get configmaps shared member-10",
				"watch works.example.com es-member-1 -", "update works.example.com/status es-member-1 web",
			},
			want: answers{
				"list clusters.example.com - -": "metadata.name=member-2", "update clusters.example.com/status - member-2": "yes", "update clusters.example.com/status - member-1": "no",
				"get secrets shared member-2-token": "yes", "get secrets shared member-1-token": "no", "get configmaps shared member-10": "yes", "get configmaps shared member-20": "no",
				"update works.example.com/status es-member-2 db": "yes", "list works.example.com es-member-1 -": "no",
			},
		},
		"a record without the name that its verb needs": {
			log:     []string{"get secrets a x", "get secrets a -", "update secrets a - 405", "patch secrets a - 405", "delete secrets a -", "create pods/exec a -"},
			want:    answers{"get secrets a x": "yes", "get secrets a y": "no", "update secrets a y": "no", "patch secrets a y": "no", "delete secrets a y": "no", "create pods/exec a y": "no"},
			comment: "Left out 5 requests that no rule can name",
		},
		"refused requests": {
			log:     []string{"get pods a x", "get secrets b y 403"},
			want:    answers{"get secrets b y": "no"},
			comment: `#   get secrets "y" in namespace "b"`,
		},
		"refused requests, if asked": {
			options: Options{IncludeRefused: true},
			log:     []string{"get secrets b y 403", "create configmaps b - 403"},
			want:    answers{"get secrets b y": "yes", "create configmaps b x": "yes"},
			comment: noteRefused,
		},
		"what a guard denies": {
			log:     []string{"create serviceaccounts/token a default 201"},
			want:    answers{"create serviceaccounts/token a default": "no"},
			comment: `REFUSED all the same: guard "escapes"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			learned, err := learnFrom(t, c.options, records(c.log)...)
			if err != nil {
				t.Fatal(err)
			}
			e := load(t, learned)
			for request, want := range c.want {
				if got := e.answer(did(request)); got != want {
					t.Errorf("%s: got %q, want %q", request, got, want)
				}
			}
			if !strings.Contains(string(learned.YAML), c.comment) || t.Failed() {
				t.Errorf("want the comment %q in:\n%s", c.comment, learned.YAML)
			}
		})
	}
}

func TestARandomLogIsCoveredWhateverItsOrder(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(words string) string {
			all := strings.Fields(words)
			return all[random.IntN(len(all))]
		}
		var log []auditlog.Record
		for range 1 + random.IntN(40) {
			verb, name := pick(strings.Join(verbOrder, " ")), pick("x y z yes 007 member-2 member-2-x web-b4dfg sh.helm.release.v1.app.v1 system:x")
			target := pick("pods secrets configmaps events deployments.apps leases.coordination.k8s.io widgets.example.com nodes clusters.example.com")
			namespace, query := pick("a b es-member-2"), pick("? ? ?force=true ?labelSelector=app%3Dweb ?labelSelector=owner%3Dhelm")
			isList := verb == "list" || verb == "watch"
			if verb == "deletecollection" || ((isList || verb == "create") && random.IntN(3) > 0) {
				name = "-"
			}
			if target == "nodes" || target == "clusters.example.com" || (isList && random.IntN(4) == 0) {
				namespace = "-"
			}
			if (verb == "update" || verb == "patch") && random.IntN(3) == 0 {
				target += "/status"
			}
			log = append(log, did(strings.Join([]string{verb, target, namespace, name, pick("200 200 201 404"), query}, " ")))
		}

		options := Options{Params: []string{"cluster=member-2"}}
		learned, err := learnFrom(t, options, log...)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		e := load(t, learned)
		for _, record := range log {
			if e.answer(record) == "no" {
				t.Fatalf("seed %d: %s is refused under\n%s", seed, record.Request(), learned.YAML)
			}
			record.Object.Namespace = "neighbour"
			if e.answer(record) != "no" {
				t.Fatalf("seed %d: %s is allowed under\n%s", seed, record.Request(), learned.YAML)
			}
		}
		slices.Reverse(log)
		again, _ := learnFrom(t, options, log...)
		if string(again.YAML) != string(learned.YAML) {
			t.Fatalf("seed %d: in reverse the log gives\n%s\nand not\n%s", seed, again.YAML, learned.YAML)
		}
	}
}

func TestTextFromALogStaysText(t *testing.T) {
	for _, text := range []string{
		"*", "*s", "${cluster}", "a,b", "a/b", "x\n    - {apiGroups: ['*'], resources: ['*'], verbs: ['*']}", "x\r---", "x\u2028y: z", "x\u0085#", "\x1b[2J",
		`"]`, "'", "#x", "&a", "{a:b}", "~", "null", "1e3", "\xff", "\u202e", "é", strings.Repeat("x", 5000),
	} {
		for field := range 9 {
			hostile := did("get configmaps a x")
			o := &hostile.Object
			switch field {
			case 6:
				hostile.Refused, hostile.Verb, o.Resource, o.Name = true, text, text, text
			case 7:
				hostile.Object, hostile.Verb, hostile.URI = auditlog.Object{}, text, "/"+text
			case 8:
				hostile.ImpersonatedUser = text
			default:
				*[]*string{&o.APIGroup, &o.Resource, &o.Subresource, &o.Namespace, &o.Name, &hostile.Verb}[field] = text
			}
			learned, err := learnFrom(t, Options{}, did("get services a own"), hostile)
			if err != nil {
				t.Fatalf("%q in field %d: %v", text, field, err)
			}
			e := load(t, learned)
			shown := strings.ReplaceAll(string(learned.YAML), "\n", "") + strings.Join(learned.Warnings, "")
			leftOut := len(e.profile.Spec.Rules) == 1 && strings.Contains(shown, "Left out")
			exact := len(e.profile.Spec.Rules) == 2 && e.answer(hostile) == "yes"
			wider := e.answer(did("get configmaps a other")) != "no" || e.answer(did("get configmaps other x")) != "no" || e.answer(did("get secrets a x")) != "no"
			if (!leftOut && !exact) || wider || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%q in field %d gives:\n%s", text, field, learned.YAML)
			}
		}
	}
}

func TestDangerousRulesAreMarked(t *testing.T) {
	for request, dangerous := range map[string]bool{
		"list secrets a -": true, "get secrets a x": true, "patch deployments.apps a x": true, "create pods/attach a x": true,
		"create rolebindings.rbac.authorization.k8s.io a x": true, "get nodes/proxy - x": true, "create widgets.example.com - -": true,
		"update mutatingwebhookconfigurations.admissionregistration.k8s.io - x": true, "deletecollection configmaps kube-system -": true,
		"list deployments.apps a -": false, "update deployments.apps/scale a x": false, "create configmaps a x": false,
		"create tokenreviews.authentication.k8s.io - -": false, "list nodes - -": false,
	} {
		learned, err := learnFrom(t, Options{}, did(request))
		marked := strings.Contains(string(learned.YAML), "# DANGER: ")
		warned := slices.Contains(learned.Warnings, "read the 1 rule marked DANGER")
		if err != nil || marked != dangerous || warned != dangerous {
			t.Errorf("%s: error %v, warnings %q:\n%s", request, err, learned.Warnings, learned.YAML)
		}
	}
}

func TestAnotherUsersRequestShowsAScope(t *testing.T) {
	other := did("get widgets.example.com b x")
	other.User = "other"
	learned, err := learnFrom(t, Options{}, did("list widgets.example.com - -"), other)
	if err != nil {
		t.Fatal(err)
	}
	rules := load(t, learned).profile.Spec.Rules
	if len(rules) != 1 || rules[0].ClusterScoped || rules[0].Namespaces != nil {
		t.Errorf("got:\n%s", learned.YAML)
	}
}

func TestARecordWithoutItsObjectIsNotTakenForDiscovery(t *testing.T) {
	for path, reported := range map[string]bool{
		"/api": false, "/api/v1": false, "/apis/apps/v1/": false, "/openapi/v3/apis/apps/v1": false,
		"/api/v1/nodes": true, "/apis/apps/v1/namespaces/a/deployments/web": true,
	} {
		learned, err := learnFrom(t, Options{}, did("get services a x"), auditlog.Record{User: "agent", Verb: "get", URI: path})
		if err != nil || strings.Contains(string(learned.YAML), "Left out") != reported {
			t.Errorf("%s: error %v:\n%s", path, err, learned.YAML)
		}
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	l, _ := New(Options{User: "agent", MaxNames: 3})
	for i := range 5000 {
		l.Add(did(fmt.Sprintf("get configmaps preview-%d settings", i)))
		l.Add(did(fmt.Sprintf("get services a name-%d", i)))
		l.Add(did(fmt.Sprintf("get secrets a name-%d 403", i)))
	}
	learned, err := l.Profile()
	if err != nil || l.uses != 2 || len(learned.YAML) > 2000 || !strings.Contains(string(learned.YAML), "DANGER: it worked in too many namespaces") {
		t.Fatalf("%d uses, error %v:\n%s", l.uses, err, learned.YAML)
	}
	e := load(t, learned)
	if e.answer(did("get configmaps preview-0 settings")) != "yes" || e.answer(did("get configmaps preview-0 other")) != "no" {
		t.Errorf("got:\n%s", learned.YAML)
	}

	for i := range 2 * maxUses {
		l.Add(did(fmt.Sprintf("get kind%d a x 404", i)))
	}
	_, err = l.Profile()
	if err == nil || l.uses > maxUses {
		t.Errorf("%d uses, error %v", l.uses, err)
	}
}

func TestDefaultName(t *testing.T) {
	for user, want := range map[string]string{
		"system:serviceaccount:ci:deployer": "deployer-learned", "sso:Alice.B@example.com": "alice-b-learned",
		"gatehouse:agent-member-1": "agent-learned", "system:node:member-1": "node-learned", "李": "learned",
		strings.Repeat("x", 99): strings.Repeat("x", 55) + "-learned",
	} {
		if got := defaultName(user, params{{"cluster", "member-1"}}); got != want {
			t.Errorf("%s: got %q", user, got)
		}
	}
}
