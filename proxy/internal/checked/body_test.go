package checked

import (
	"net/http"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const strategic = string(types.StrategicMergePatchType)

func bodyOf(t testing.TB, contentType, data string) *body {
	t.Helper()
	method := http.MethodPut
	if strings.Contains(contentType, "patch") {
		method = http.MethodPatch
	}
	b, err := (&Request{Call: wire.Call{Method: method, ContentType: contentType, Body: []byte(data)}}).parseBody()
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func protobufOf(t testing.TB, raw string) string {
	data, err := wire.Wrap(&runtime.Unknown{Raw: []byte(raw)})
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// Whatever a body holds, it is refused, or a decoder finds the pins in it and
// everything else as it was.
func FuzzPinsHoldAndChangeNothingElse(f *testing.F) {
	encodings := []string{wire.JSON, wire.YAML, wire.Protobuf}
	raw, _ := (&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "b", Labels: map[string]string{"team": "b"}}, Data: map[string]string{"k": "v"}}).Marshal()
	f.Add(uint8(2), protobufOf(f, string(raw)))
	for _, seed := range []string{
		`{}`, `{"metadata": null}`, `{"metadata": {"uid": "a", "uid": "b", "labels": {"team": "b", "x": "y"}}, "data": {"k": "<\u00e9>"}}`,
		`{"metadata": {"name": "a"}, "metadata": {"resourceVersion": "9", "labels": null}}`, `{"metadata": {"\u0075id": "a", "UID": "b"}}`,
		"base: &m {uid: a}\nmetadata: {<<: *m}\n", `data: {k: "a\Nb\x7f\uFEFF\L"}`, "metadata: {name: a}\nmetadata: {uid: b}\n",
	} {
		f.Add(uint8(0), seed)
		f.Add(uint8(1), seed)
	}
	f.Fuzz(func(t *testing.T, choice uint8, data string) {
		encoding := encodings[int(choice)%len(encodings)]
		var want, got corev1.ConfigMap
		b, err := (&Request{Call: wire.Call{Method: http.MethodPut, ContentType: encoding, Body: []byte(data)}}).parseBody()
		if err != nil || wire.Decode(encoding, []byte(data), &want) != nil {
			return
		}
		pinned, err := b.pin(pins{name: "n", uid: "u", version: "7", labels: map[string]string{"team": "a"}})
		if err != nil {
			return
		}
		if err := wire.Decode(encoding, pinned, &got); err != nil {
			t.Fatalf("%q: %v", pinned, err)
		}
		if got.Name != "n" || got.UID != "u" || got.ResourceVersion != "7" || got.Labels["team"] != "a" || !reflect.DeepEqual(got.Data, want.Data) {
			t.Errorf("%q gives %+v", pinned, got)
		}
	})
}

func TestATruncatedProtobufFieldCannotSwallowThePins(t *testing.T) {
	// Field 15 claims the five bytes that this pin takes.
	if pinned, err := bodyOf(t, wire.Protobuf, protobufOf(t, "\x7a\x05")).pin(pins{version: "7"}); err == nil {
		t.Errorf("got %q", pinned)
	}
}

func TestJSONPatchIsPinnedLast(t *testing.T) {
	pinned, err := bodyOf(t, jsonPatch, `[{"op": "remove", "path": "/metadata/uid"}]`).pin(pins{uid: `"u`, version: "7"})
	const want = `[{"op":"remove","path":"/metadata/uid"},{"op":"add","path":"/metadata/uid","value":"\"u"},{"op":"add","path":"/metadata/resourceVersion","value":"7"}]`
	if err != nil || string(pinned) != want {
		t.Errorf("got %s, %v", pinned, err)
	}
}

func TestTheOriginalIsTriedOnlyWherePinsCouldHideAFault(t *testing.T) {
	for _, c := range []struct {
		contentType, data string
		want              bool
	}{
		{mergePatch, `{"data": {}}`, false},
		{mergePatch, `{"metadata": {"resourceVersion": "7", "uid": "u"}}`, false},
		{mergePatch, `{"metadata": {"resourceVersion": "6"}}`, true},
		{mergePatch, `{"metadata": {"uid": "other"}}`, true},
		{mergePatch, `{"metadata": `, true},
		{jsonPatch, `[{"op": "test", "path": "/metadata/resourceVersion", "value": "6"}]`, false},
		{jsonPatch, `[{"op": "replace", "path": "/metadata", "value": {}}]`, true},
		{applyPatch, "kind: A\nkind: A\n", true},
	} {
		if got := bodyOf(t, c.contentType, c.data).hides(pins{uid: "u", version: "7"}, http.MethodPatch); got != c.want {
			t.Errorf("%s: got %t", c.data, got)
		}
	}
}

func TestStrategicPatchesAreAcceptedOnlyIfRepeatable(t *testing.T) {
	for _, c := range []struct {
		patch      string
		repeatable bool
	}{
		{`{"data": {"k": "new", "gone": null}}`, true},
		{`{"metadata": {"$deleteFromPrimitiveList/finalizers": ["x"]}}`, true},
		{`{"metadata": {"$deleteFromPrimitiveList/finalizers": ["x"], "finalizers": ["y"]}}`, true},
		{`{"metadata": {"$deleteFromPrimitiveList/resourceVersion": ["7"]}}`, true},
		{`{"metadata": {"$deleteFromPrimitiveList/finalizers": ["y"], "finalizers": ["y"]}}`, false},
		{`{"metadata": {"$deleteFromPrimitiveList/resourceVersion": null}}`, false},
		{`{"metadata": {"$deleteFromPrimitiveList/resourceVersion": ""}}`, false},
		{`{"data": {"k": "good", "$deleteFromPrimitiveList/k": "bad"}}`, false},
		{`{"data": {"k": "good"}, "$deleteFromPrimitiveList/data": {"k": "bad"}}`, false},
		{`{"spec": {"containers": [{"name": "a", "image": "good", "$deleteFromPrimitiveList/image": "bad"}]}}`, false},
		{`{"metadata": {"$setElementOrder/$deleteFromPrimitiveList/finalizers": []}}`, false},
	} {
		if _, err := bodyOf(t, strategic, c.patch).pin(pins{version: "7"}); (err == nil) != c.repeatable {
			t.Errorf("%s: got %v", c.patch, err)
		}
	}
}

func TestUnreadableEncodingsAreRefused(t *testing.T) {
	for method, contentType := range map[string]string{http.MethodPut: "application/cbor", http.MethodPatch: "application/apply-patch+cbor", http.MethodPost: strategic} {
		if _, err := (&Request{Call: wire.Call{Method: method, ContentType: contentType}}).parseBody(); err == nil {
			t.Errorf("%s %s was accepted", method, contentType)
		}
	}
}
