package wire

import (
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAcceptingKeepsTheWantedClausesInOrder(t *testing.T) {
	const table = JSON + ";as=Table;v=v1;g=meta.k8s.io"
	for accept, want := range map[string]string{
		"":                          JSON,
		"*/*":                       JSON,
		"text/html, application/*":  JSON,
		Protobuf + ", " + table:     Protobuf + "," + table,
		"application/cbor, " + YAML: "",
	} {
		if got := Accepting(accept, JSON, Protobuf); got != want {
			t.Errorf("%q: got %q, want %q", accept, got, want)
		}
	}
}

func TestARequestIsReadFromEveryEncoding(t *testing.T) {
	named := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "x"}}
	protobuf, err := EncodeProtobuf(metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, named)
	if err != nil {
		t.Fatal(err)
	}
	for contentType, body := range map[string]string{
		"":                       `{"metadata": {"name": "x", "Name": "y"}}`,
		JSON + "; charset=utf-8": `{"metadata": {"name": "x"}, "spec": {}}`,
		YAML:                     "\ufeffmetadata: {name: x}",
		Protobuf:                 string(protobuf),
	} {
		var got metav1.PartialObjectMetadata
		if err := DecodeRequest(contentType, []byte(body), &got); err != nil || got.Name != "x" {
			t.Errorf("%q: got %q, %v", contentType, got.Name, err)
		}
	}
}

func TestABadOrCostlyRequestIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		contentType, body string
		code              int
	}{
		"CBOR":                 {"application/cbor", "", http.StatusUnsupportedMediaType},
		"no media type":        {";", "{}", http.StatusUnsupportedMediaType},
		"broken JSON":          {JSON, "{", http.StatusBadRequest},
		"no envelope":          {Protobuf, "\n\x00", http.StatusBadRequest},
		"a tag directive":      {YAML, "%TAG ! tag:x\n---\na: b", http.StatusBadRequest},
		"a late order mark":    {YAML, "a: b\n\ufeffc: d", http.StatusBadRequest},
		"many small values":    {JSON, `{"a": [` + strings.Repeat("0,", 10_000) + "0]}", http.StatusRequestEntityTooLarge},
		"deep nesting":         {JSON, strings.Repeat("[", 1000) + strings.Repeat("]", 1000), http.StatusRequestEntityTooLarge},
		"many protobuf fields": {Protobuf, ProtobufMagic + strings.Repeat("\n\x00", 10_000), http.StatusRequestEntityTooLarge},
		"an alias of itself":   {YAML, "a: &a [*a]", http.StatusRequestEntityTooLarge},
	} {
		if err := DecodeRequest(c.contentType, []byte(c.body), &metav1.PartialObjectMetadata{}); codeOf(err) != c.code {
			t.Errorf("%s: got %v, want %d", name, err, c.code)
		}
	}
}

func TestPunctuationInAStringCostsOnlyItsLength(t *testing.T) {
	plain, punctuated := JSONCost([]byte(`["aaaaaaaa"]`)), JSONCost([]byte(`["\",{[,{,"]`))
	if plain != punctuated {
		t.Errorf("got %d, want %d", punctuated, plain)
	}
}

func TestConvertingYAMLReportsRepeatedKeys(t *testing.T) {
	for text, repeats := range map[string]bool{"a: 2": false, "a: 1\na: 2": true} {
		converted, duplicates, err := YAMLToJSON([]byte(text), MaxCost)
		if err != nil || string(converted) != `{"a":2}` || duplicates != repeats {
			t.Errorf("%q: got %s, %t, %v", text, converted, duplicates, err)
		}
	}
}
