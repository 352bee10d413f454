package httpsurl

import (
	"fmt"
	"strings"
	"testing"
)

func TestAddressesAreJudgedWithoutBeingQuoted(t *testing.T) {
	const accepted = "<nil>"
	for _, c := range []struct{ address, want, wantAsBase string }{
		{"https://a.example", accepted, accepted},
		{"HTTPS://[::1]:6443/k8s", accepted, accepted},
		{"https://a.example/?secret", accepted, "has a query"},
		{"https://a.example#", accepted, "or a fragment"},
		{"http://u:secret@a.example", "uses http", "uses http"},
		{"https://u:secret@a.example", "has a user", "has a user"},
		{"https://u:secret%@a.example", "not an https://", "not an https://"},
		{"https://:443", "not an https://", "not an https://"},
		{"https:a.example", "not an https://", "not an https://"},
		{"a.example:443", "not an https://", "not an https://"},
		{"", "not an https://", "not an https://"},
	} {
		_, err := Parse(c.address)
		_, errAsBase := ParseBase(c.address)
		got, gotAsBase := fmt.Sprint(err), fmt.Sprint(errAsBase)
		if !strings.Contains(got, c.want) || !strings.Contains(gotAsBase, c.wantAsBase) || strings.Contains(got+gotAsBase, "secret") {
			t.Errorf("%q: got %q, and as a base %q", c.address, got, gotAsBase)
		}
	}
}
