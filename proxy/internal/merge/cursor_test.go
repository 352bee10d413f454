package merge

import (
	"encoding/base64"
	"net/http"
	"testing"
	"unicode/utf8"
)

func TestContinueTokenIsBoundToCallerQueryAndSlices(t *testing.T) {
	token := newRead("list", "", "a", "b").token(cursor{Version: "7", Slice: 1})
	for name, change := range map[string]func(*Read){
		"caller":         func(r *Read) { r.Caller = "corp:bob" },
		"key":            func(r *Read) { r.Key = []byte("other") },
		"resource":       func(r *Read) { r.Request.Resource = "secrets" },
		"group":          func(r *Read) { r.Request.APIGroup = "example.com" },
		"namespace":      func(r *Read) { r.Request.Namespace = "a" },
		"label selector": func(r *Read) { r.Query.Set("labelSelector", "x") },
		"field selector": func(r *Read) { r.Query.Set("fieldSelector", "x=y") },
		"slice":          func(r *Read) { r.Slices[1].Namespace = "c" },
		"slice's labels": func(r *Read) { r.Slices[1].Labels = "x" },
		"slice's fields": func(r *Read) { r.Slices[1].Fields = "x=y" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRead("list", "", "a", "b")
			change(r)
			_, err := r.cursor(token)
			wantRefusal(t, err, http.StatusGone)
		})
	}

	r := newRead("list", "limit=9", "a", "b")
	r.In.Header.Set("User-Agent", "another")
	if _, err := r.cursor(token); err != nil {
		t.Errorf("another page size and program: %v", err)
	}
}

func FuzzContinueToken(f *testing.F) {
	r := newRead("list", "", "a", "b")
	f.Add(r.token(cursor{Version: "7", Slice: 1, Skip: 2}), 1, int64(2))
	f.Add(`{"rv":"7","slice":2}`, 2, int64(0))
	f.Add(`{"slice":-1,"skip":-1}`, -1, int64(-1))
	f.Add(tokenPrefix+"e30.", 0, int64(0))
	inRange := func(c cursor) bool { return c.Slice >= 0 && c.Slice < len(r.Slices) && c.Skip >= 0 }
	f.Fuzz(func(t *testing.T, text string, slice int, skip int64) {
		if c, err := r.cursor(text); err == nil && r.token(c) != text {
			t.Errorf("accepted %q, which was not issued", text)
		}
		// Even whoever holds the key cannot point outside the slices.
		payload := base64.RawURLEncoding.EncodeToString([]byte(text))
		if c, err := r.cursor(tokenPrefix + payload + "." + r.signature(payload)); err == nil && !inRange(c) {
			t.Errorf("accepted %+v", c)
		}
		want := cursor{Version: "7", Slice: slice, Continue: text, Skip: skip}
		got, err := r.cursor(r.token(want))
		changed := err == nil && utf8.ValidString(text) && got != want
		if inRange(want) != (err == nil) || changed {
			t.Errorf("%+v came back as %+v, %v", want, got, err)
		}
	})
}
