package checked

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	mergePatch = string(types.MergePatchType)
	jsonPatch  = string(types.JSONPatchType)
	applyPatch = string(types.ApplyYAMLPatchType)
)

// parseAndPin does all that Gatehouse does with a body, and returns how many
// bytes that allocated.
func parseAndPin(contentType, data string) (pinned []byte, allocated int, err error) {
	r := &Request{Call: wire.Call{Method: http.MethodPut, ContentType: contentType, Body: []byte(data)}}
	if strings.Contains(contentType, "patch") {
		r.Call.Method = http.MethodPatch
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b, err := r.parseBody()
	if err == nil {
		pinned, err = b.pin(pins{uid: "u", version: "7", labels: map[string]string{"team": "a"}})
	}
	runtime.ReadMemStats(&after)
	return pinned, int(after.TotalAlloc - before.TotalAlloc), err
}

func inUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestCostlyBodiesAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	many := strings.Repeat
	aliases := "a: &a " + many("x", 115_000) + "\nb: [" + many("*a,", 500) + "]"
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 9 {
		laughs += fmt.Sprintf("a%d: &a%d [%s]\n", i+1, i+1, many(fmt.Sprintf("*a%d,", i), 9))
	}
	tags := "%TAG !e! tag:" + many("x", 100_000) + "\n---\na: [" + many("!e!a b,", 1000) + "]"
	owners := `{"metadata": {"ownerReferences": [` + many("{},", 1_000_000) + `{}]}}`
	emptyEntries := appendBytes(nil, 1, []byte(many("\x8a\x01\x00", 1_000_000)))
	for name, c := range map[string]struct {
		contentType, data string
		code              int
	}{
		"aliases of a long string":  {wire.YAML, aliases, 413},
		"the same as an apply":      {applyPatch, aliases, 413},
		"the same in UTF-16":        {wire.YAML, inUTF16(aliases), 413},
		"aliases of binary data":    {wire.YAML, strings.Replace(aliases, "&a ", "&a !!binary ", 1), 413},
		"aliases of aliases":        {wire.YAML, laughs, 413},
		"an alias within itself":    {wire.YAML, "a: &a [*a]", 413},
		"merged maps":               {wire.YAML, "a: &a {k: " + many("x", 100_000) + "}\nb:\n" + many("- <<: *a\n", 500), 413},
		"a flat list":               {wire.YAML, "a: [" + many("x,", 1_500_000) + "]", 413},
		"a block list":              {wire.YAML, many("-\n", 1_500_000), 413},
		"comments":                  {wire.YAML, "a: b\n" + many("#\n\n", 1_000_000), 413},
		"text that JSON escapes":    {wire.YAML, "a: x" + many("<", 3_000_000), 413},
		"a tag's prefix":            {wire.YAML, tags, 400},
		"a tag's prefix in UTF-16":  {wire.YAML, inUTF16(tags), 400},
		"a byte order mark inside":  {wire.YAML, "a: \ufeff\n#b: c", 400},
		"empty owners":              {wire.JSON, owners, 413},
		"empty owners, as YAML":     {wire.YAML, owners, 413},
		"empty owners, merged":      {mergePatch, owners, 413},
		"small maps":                {strategic, `{"a": [` + many(`{"":0},`, 400_000) + `0]}`, 413},
		"many members":              {wire.JSON, `{` + many(`"":0,`, 600_000) + `"":0}`, 413},
		"many operations":           {jsonPatch, `[` + many("{},", 1_000_000) + `{}]`, 413},
		"empty entries in protobuf": {wire.Protobuf, protobufOf(t, string(emptyEntries)), 413},
	} {
		_, allocated, err := parseAndPin(c.contentType, c.data)
		if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Code != c.code || allocated > wire.MaxCost/2 {
			t.Errorf("%s: got %v, after allocating %d MiB", name, err, allocated>>20)
		}
	}
}

func TestMetadataThatIsNotPinnedIsNotDecoded(t *testing.T) {
	data := `{"metadata": {"managedFields": [` + strings.Repeat("{},", 400_000) + `{}]}}`
	if _, allocated, err := parseAndPin(wire.JSON, data); err != nil || allocated > wire.MaxCost {
		t.Errorf("got %v, after allocating %d MiB", err, allocated>>20)
	}
}

func TestRepeatedMetadataDoesNotMultiplyThePins(t *testing.T) {
	data := `{` + strings.Repeat(`"metadata":{},`, 1000) + `"a":0}`
	if pinned, _, err := parseAndPin(wire.JSON, data); err == nil {
		t.Errorf("%d bytes became %d", len(data), len(pinned))
	}
}

func TestLargeOrdinaryBodiesArePinnedAndStayTheirSize(t *testing.T) {
	fill := func(line string) map[string]string {
		return map[string]string{"file": strings.Repeat(line, 1_000_000/len(line))}
	}
	keys := map[string]string{}
	for i := range 20_000 {
		keys[fmt.Sprint("key-", i)] = "value"
	}
	for name, data := range map[string]map[string]string{
		"a dashboard": fill(`    {"title": "Requests a second", "type": "graph", "gridPos": {"h": 8, "w": 12}, "expr": "sum(rate(requests_total[5m]))"},` + "\n"),
		"a page":      fill(`<li class="entry"><a href="/docs/page?id=1&amp;lang=en">Read the page</a></li>` + "\n"),
		"a table":     fill("2026-01-02,eu-west,12345,67.89,confirmed\n"),
		"many keys":   keys,
	} {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "large"}, Data: data}
		asJSON, _ := encodeJSON(object)
		asYAML, _ := yaml.Marshal(object)
		raw, _ := object.Marshal()
		for contentType, body := range map[string]string{
			wire.JSON: string(asJSON), strategic: string(asJSON), wire.YAML: string(asYAML), wire.Protobuf: protobufOf(t, string(raw)),
			jsonPatch: `[{"op":"add","path":"/a","value":` + string(asJSON) + `}]`,
		} {
			pinned, _, err := parseAndPin(contentType, body)
			grew := contentType != wire.YAML && len(pinned) > len(body)+200
			if err != nil || grew {
				t.Errorf("%s as %s: %d bytes became %d: %v", name, contentType, len(body), len(pinned), err)
			}
		}
	}
}

func TestSmallRequestsHaveASmallBound(t *testing.T) {
	many := strings.Repeat
	for contentType, data := range map[string]string{
		wire.JSON:     `{"dryRun": [` + many(`"",`, 100_000) + `""]}`,
		wire.YAML:     "a: &a " + many("x", 10_000) + "\ndryRun: [" + many("*a,", 200) + "]",
		wire.Protobuf: protobufOf(t, many("\x2a\x00", 100_000)),
	} {
		err := wire.DecodeRequest(contentType, []byte(data), &metav1.DeleteOptions{})
		if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Code != http.StatusRequestEntityTooLarge {
			t.Errorf("%s: got %v", contentType, err)
		}
	}
}

// A body is a head, a part that is repeated, and a tail, since that is how a
// few bytes of input become a costly one.
func FuzzCheckedBodiesStayWithinTheirBounds(f *testing.F) {
	contentTypes := []string{wire.JSON, wire.YAML, wire.Protobuf, mergePatch, strategic, jsonPatch, applyPatch}
	for choice := range uint8(len(contentTypes)) {
		f.Add(choice, `{"metadata": {"ownerReferences": [`, `{},`, uint16(300), `{}]}}`)
		f.Add(choice, `[`, `{"op": "copy", "from": "/a", "path": "/a/b"},`, uint16(30), `{}]`)
		f.Add(choice, "a: &a [x, {y: <z>}]\nb: &b [", "*a,", uint16(40), "]\nc: [*b, *b, *b]")
		f.Add(choice, "a: &a {k: v}\nb:\n", "- <<: *a # note\n", uint16(40), "")
		f.Add(choice, "", "\x0a\x03\x8a\x01\x00", uint16(300), "")
	}
	f.Fuzz(func(t *testing.T, choice uint8, head, part string, count uint16, tail string) {
		contentType := contentTypes[int(choice)%len(contentTypes)]
		data := head + strings.Repeat(part, min(int(count), 3<<20/(len(part)+1))) + tail
		if contentType == wire.Protobuf {
			data = protobufOf(t, data)
		}
		pinned, allocated, err := parseAndPin(contentType, data)
		// This counts garbage too: YAML is parsed up to three times.
		if allocated > 8*wire.MaxCost {
			t.Fatalf("%d bytes allocated %d MiB", len(data), allocated>>20)
		}
		if err != nil {
			return
		}
		if len(pinned) > 3*len(data)+5<<20 {
			t.Fatalf("%d bytes became %d", len(data), len(pinned))
		}
		if contentType != wire.Protobuf && !json.Valid(pinned) {
			t.Fatalf("%q is not JSON", pinned)
		}
	})
}

func TestTheStatedNameIsReadFromEveryEncoding(t *testing.T) {
	raw, _ := (&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "one", Namespace: "other"}}).Marshal()
	for _, c := range []struct{ contentType, data, want string }{
		{wire.JSON, `{"metadata": {"name": "one", "Name": "other"}}`, "one"},
		{wire.YAML, "metadata: {name: one}", "one"},
		{wire.Protobuf, protobufOf(t, string(raw)), "one"},
		{wire.YAML, "metadata: {name: one}\na: &a [*a]", ""},
		{wire.JSON, "{", ""},
	} {
		r, options := requestOf(t, &Shared{}, "a", "alice", "create", nil)
		r.Call.ContentType, r.Call.Body = c.contentType, []byte(c.data)
		if got := r.StatedName(t.Context(), options[0].Grant); got != c.want {
			t.Errorf("%q: got %q", c.data, got)
		}
	}
}
