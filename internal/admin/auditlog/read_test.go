package auditlog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"gatehouse.dev/gatehouse/authz"
)

// line is a record of a request for the Pod named like its ID.
func line(id, stage, verb string) string {
	status := `"responseStatus":{"metadata":{},"code":200},`
	if stage == "RequestReceived" {
		status = ""
	}
	return fmt.Sprintf(`{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"Metadata","auditID":%[1]q,"stage":%[2]q,`+
		`"requestURI":"/api/v1/namespaces/shop/pods/%[1]s","verb":%[3]q,"user":{"username":"corp:alice","groups":["dev"]},`+
		`"impersonatedUser":{"username":"gatehouse:tenant:shop"},"sourceIPs":["127.0.0.1"],"userAgent":"kubectl/v1.34.3",`+
		`"objectRef":{"resource":"pods","namespace":"shop","name":%[1]q,"apiVersion":"v1"},%[4]s`+
		`"requestReceivedTimestamp":"2026-01-02T03:04:05.000006Z","stageTimestamp":"2026-01-02T03:04:06.000000Z",`+
		`"annotations":{"authorization.k8s.io/decision":"allow","gatehouse.dev/tenant":"shop","gatehouse.dev/profile":"edit","gatehouse.dev/approval":"r1"}}`+"\n",
		id, stage, verb, status)
}

func get(id string) string { return line(id, "ResponseComplete", "get") }

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func read(t *testing.T, contents ...string) ([]Record, Summary, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	var reader Reader
	for i, content := range contents {
		name := fmt.Sprintf("%d.log", i)
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		reader.Files = append(reader.Files, name)
	}
	var records []Record
	summary, err := reader.Read(t.Context(), func(r Record) { records = append(records, r) })
	return records, summary, err
}

func names(records []Record) string {
	var list []string
	for _, r := range records {
		list = append(list, fmt.Sprintf("%s:%d", r.Object.Name, r.Code))
	}
	return strings.Join(list, " ")
}

func TestARecordHasTheRequest(t *testing.T) {
	records, _, err := read(t, get("a"))
	want := []Record{{
		Time: time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC), User: "corp:alice", Groups: []string{"dev"},
		ImpersonatedUser: "gatehouse:tenant:shop", Verb: "get", URI: "/api/v1/namespaces/shop/pods/a",
		Object: Object{APIVersion: "v1", Resource: "pods", Namespace: "shop", Name: "a"},
		Code:   200, Decision: "allow", Tenant: "shop", Profile: "edit", Approval: "r1",
	}}
	if diff := cmp.Diff(want, records); err != nil || diff != "" {
		t.Errorf("error %v\n%s", err, diff)
	}
}

func TestEveryFormOfALogReadsAlike(t *testing.T) {
	a, b := get("a"), get("b")
	prefixed := func(prefix string) []string { return []string{prefix + a + prefix + b} }
	wrapped := func(key string) []string {
		first, _ := json.Marshal(map[string]string{key: a})
		second, _ := json.Marshal(map[string]string{key: b})
		return []string{string(first) + "\n" + string(second)}
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + b)
	body := `"responseObject":{"data":"` + strings.Repeat("x", 3*bufferSize) + `"},"userAgent"`

	for name, files := range map[string][]string{
		"two files and an empty one": {a, "", b},
		"gzip":                       {zipped(a + b)},
		"joined gzip":                {zipped(a) + zipped(b)},
		"no last line ending":        {a + strings.TrimSpace(b)},
		"CRLF and empty lines":       {strings.ReplaceAll(a+"\n"+b, "\n", "\r\n")},
		"byte-order marks":           {"\ufeff" + a + "\ufeff" + b},
		"UTF-16":                     {utf16},
		"truncated in use":           {"\x00\x00\x00" + a + b},
		"a long line":                {strings.Replace(a, `"userAgent"`, body, 1) + b},
		"kubectl logs":               prefixed("[pod/gatehouse-0/gatehouse] 2026-01-02T03:04:05.1Z "),
		"a node's file":              prefixed("2026-01-02T03:04:05.1Z stdout F "),
		"journalctl":                 prefixed("Jan  2 03:04:05 gate gatehouse[71]: "),
		"journalctl -o short-iso":    prefixed("2026-01-02T03:04:05+0000 gate gatehouse[71]: "),
		"docker compose":             prefixed("gatehouse-1  | "),
		"journalctl -o json":         wrapped("MESSAGE"),
		"Docker's file":              wrapped("log"),
		"a code as text":             {strings.ReplaceAll(a+b, `"code":200`, `"code":"200"`)},
		"a code with a point":        {strings.ReplaceAll(a+b, `"code":200`, `"code":200.0`)},
		"a space in a time":          {strings.ReplaceAll(a+b, "-02T03", "-02 03")},
		"an offset without a colon":  {strings.ReplaceAll(a+b, "03:04:05.000006Z", "04:04:05.000006+0100")},
		"a webhook's list":           {`{"kind":"EventList","apiVersion":"audit.k8s.io/v1","items":[` + strings.TrimSpace(a) + "," + strings.TrimSpace(b) + "]}"},
	} {
		t.Run(name, func(t *testing.T) {
			records, summary, err := read(t, files...)
			if got := names(records); err != nil || got != "a:200 b:200" || len(summary.Warnings()) > 0 {
				t.Fatalf("got %q, warnings %q, error %v", got, summary.Warnings(), err)
			}
			if want := time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC); !records[0].Time.Equal(want) {
				t.Errorf("got the time %s", records[0].Time)
			}
		})
	}
}

func TestWhatIsSkippedIsReported(t *testing.T) {
	a, b := get("a"), get("b")
	annotated := func(annotation string) string {
		return strings.Replace(b, `"annotations":{`, `"annotations":{`+annotation+",", 1)
	}
	whole := zipped(a)
	wrap := func(text string) string {
		wrapped, _ := json.Marshal(map[string]string{"log": text})
		return string(wrapped)
	}
	for name, c := range map[string]struct{ log, warning string }{
		"log lines":         {"starting\n" + a + `{"time":"now","msg":"ready","user":"x"}` + "\n", "skipped 2 lines with no audit record"},
		"a cut last line":   {a + b[:200], "skipped 1 unreadable line (0.log:2: it is not a whole record)"},
		"a line cut early":  {a + b[:12], "skipped 1 unreadable line (0.log:2: it is not a whole record)"},
		"a cut first line":  {b[200:] + a, "skipped 1 unreadable line (0.log:1: it is not a whole record)"},
		"a cut gzip":        {whole[:len(whole)-4], "0.log is cut short, and was read as far as it goes"},
		"a quoted record":   {a + "E0102 bad request: " + b, "skipped 1 unreadable line (0.log:2: the record follows text that is not a known prefix)"},
		"an endless line":   {strings.Repeat("x", maxLine+1) + "\n" + a, "skipped 1 unreadable line (0.log:1: it is longer than 32 MiB)"},
		"no request":        {a + `{"kind":"Event","apiVersion":"audit.k8s.io/v1"}`, "skipped 1 unreadable line (0.log:2: the record has no requestURI)"},
		"a wrong type":      {a + strings.Replace(b, `["dev"]`, `"dev"`, 1), "skipped 1 unreadable line (0.log:2: a field has another type than in an audit.k8s.io Event)"},
		"a word for a code": {a + strings.Replace(b, `:200`, `:"OK"`, 1), "skipped 1 unreadable line (0.log:2: a field has another type than in an audit.k8s.io Event)"},
		"an unknown time":   {strings.Replace(a, "2026-01-02T", "01/02/2026 ", 1), "read 1 record as having no time, since requestReceivedTimestamp is not like 2026-01-02T15:04:05Z"},
		"wrapped twice":     {a + wrap(wrap(b)), "skipped 1 unreadable line (0.log:2: it is not a whole record)"},
		"a damaged item":    {`{"kind":"EventList","apiVersion":"audit.k8s.io/v1","items":[{"verb":1},` + strings.TrimSpace(a) + "]}", "skipped 1 unreadable line (0.log:1: a field has another type than in an audit.k8s.io Event)"},
		"counted refusals":  {a + annotated(`"gatehouse.dev/refusals-counted":"7"`), "the log only counts 7 refusals past the quota, and does not say what was asked"},
		"changes of access": {a + annotated(`"gatehouse.dev/change":"create tokens"`), ""},
	} {
		t.Run(name, func(t *testing.T) {
			records, summary, err := read(t, c.log)
			warning := strings.Join(summary.Warnings(), "\n")
			if got := names(records); err != nil || got != "a:200" || warning != c.warning {
				t.Errorf("got %q, warning %q, error %v", got, warning, err)
			}
		})
	}
}

func TestAnotherKindOfFileIsAnError(t *testing.T) {
	var indented bytes.Buffer
	_ = json.Indent(&indented, []byte(get("a")), "", "  ")
	for content, advice := range map[string]string{
		"kind: Tenant\n":                                  "on each line",
		"\x1f\x8b\x08":                                    "cut short",
		indented.String():                                 "indented JSON, so pass it through `jq -c .`",
		"[\n" + indented.String() + "]":                   "a JSON array, so pass it through `jq -c '.[]'`",
		"[" + strings.TrimSpace(get("a")) + "]":           "a JSON array",
		strings.ReplaceAll(get("a")+get("b"), "\n", "\r"): "lines end in CR",
	} {
		_, _, err := read(t, content)
		if err == nil || !strings.Contains(err.Error(), "found no audit record") || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q: got %v", content, err)
		}
	}
	for _, file := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		_, err := Reader{Files: []string{file}}.Read(t.Context(), func(Record) {})
		if err == nil || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestARequestIsHandedOverOnce(t *testing.T) {
	received, started, complete := line("a", "RequestReceived", "watch"), line("a", "ResponseStarted", "watch"), line("a", "ResponseComplete", "watch")
	for name, c := range map[string]struct {
		files []string
		want  string
	}{
		"all stages":           {[]string{received + started + get("b") + complete}, "b:200 a:200"},
		"only received":        {[]string{received}, "a:0"},
		"only started":         {[]string{received + started + get("b")}, "b:200 a:200"},
		"across a rotation":    {[]string{received + started, complete}, "a:200"},
		"the newer file first": {[]string{complete, received + started}, "a:200"},
		"an ID used twice":     {[]string{started + line("a", "ResponseComplete", "delete")}, "a:200 a:200"},
	} {
		t.Run(name, func(t *testing.T) {
			records, summary, err := read(t, c.files...)
			if got := names(records); err != nil || got != c.want || summary.Requests != len(records) {
				t.Errorf("got %q, %+v, error %v", got, summary, err)
			}
		})
	}
}

func TestOpenRequestsAreBoundedAndStillCountOnce(t *testing.T) {
	const watches = 60000
	handed := map[string]int{}
	s := newStages(func(r Record) { handed[r.URI]++ })
	for _, stage := range []string{"ResponseStarted", "ResponseComplete"} {
		for i := range watches {
			s.add(&event{Stage: stage, Verb: "watch", RequestURI: fmt.Sprint(i)})
		}
		if len(s.open) >= watches {
			t.Fatalf("%d requests are held", len(s.open))
		}
	}
	s.finish()
	for i := range watches {
		if n := handed[fmt.Sprint(i)]; n != 1 {
			t.Fatalf("watch %d was handed over %d times", i, n)
		}
	}
}

func TestRefused(t *testing.T) {
	for _, c := range []struct {
		decision, tenant string
		code             int
		want             bool
	}{
		{"allow", "", 404, false},
		{"allow", "", 403, false},
		{"allow", "shop", 403, true},
		{"forbid", "shop", 404, true},
		{"", "", 401, true},
		{"", "", 403, true},
	} {
		e := event{Annotations: annotations{Decision: c.decision, Tenant: c.tenant}}
		e.ResponseStatus.Code = statusCode(c.code)
		if got := e.record().Refused; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestRequest(t *testing.T) {
	pod := Object{Resource: "pods", Namespace: "shop", Name: "a"}
	podRequest := func(verb string, mayCreate bool) authz.Request {
		return authz.Request{Verb: verb, Resource: "pods", Namespace: "shop", Name: "a", Scope: authz.Namespaced, MayCreate: mayCreate}
	}
	for _, c := range []struct {
		verb, uri string
		object    Object
		want      authz.Request
	}{
		{"get", "/a%20b?x=1", Object{}, authz.Request{Verb: "get", Path: "/a b"}},
		{"update", "/api/v1/namespaces/shop/pods/a", pod, podRequest("update", true)},
		{"patch", "/api/v1/namespaces/shop/pods/a?fieldManager=x", pod, podRequest("patch", false)},
		{"patch", "/api/v1/namespaces/shop/pods/a?fieldManager=x&force=false", pod, podRequest("patch", true)},
		{"list", "/api/v1/pods", Object{Resource: "pods"}, authz.Request{Verb: "list", Resource: "pods"}},
		{"create", "/api/v1/nodes", Object{Resource: "nodes", Namespace: "stray", Name: "a"}, authz.Request{Verb: "create", Resource: "nodes", Name: "a", Scope: authz.ClusterScoped}},
	} {
		e := event{Verb: c.verb, RequestURI: c.uri, ObjectRef: c.object}
		record := e.record()
		if got := record.Request(); got != c.want {
			t.Errorf("%s %s: got %#v", c.verb, c.uri, got)
		}
	}
}

// slowLines gives a line every 700 ms.
type slowLines []string

func (s *slowLines) Read(buffer []byte) (int, error) {
	if len(*s) == 0 {
		return 0, io.EOF
	}
	time.Sleep(700 * time.Millisecond)
	n := copy(buffer, (*s)[0])
	*s = (*s)[1:]
	return n, nil
}

func TestOnlyALongReadShowsProgress(t *testing.T) {
	for lines, want := range map[int]string{1: "", 2: eraseLine + "reading the audit log: 0 MiB" + eraseLine} {
		synctest.Test(t, func(t *testing.T) {
			var terminal strings.Builder
			in := slowLines(slices.Repeat([]string{get("a")}, lines))
			summary, err := Reader{Files: []string{Stdin}, Stdin: &in, Progress: &terminal}.Read(t.Context(), func(Record) {})
			if err != nil || summary.Requests != lines || terminal.String() != want {
				t.Errorf("%d lines: showed %q, %+v, error %v", lines, terminal.String(), summary, err)
			}
		})
	}
}

func TestAnInterruptEndsTheRead(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	in := strings.NewReader(strings.Repeat(get("a"), 2000))
	summary, err := Reader{Files: []string{Stdin}, Stdin: in}.Read(ctx, func(Record) { cancel() })
	if !errors.Is(err, context.Canceled) || summary.Requests == 2000 {
		t.Errorf("got %+v, error %v", summary, err)
	}
}
