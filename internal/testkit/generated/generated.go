// Package generated keeps committed files equal to what tests derive from the
// code. Only tests import it.
package generated

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Check fails if the file at path does not hold want. Under `make generate` it
// writes the file instead.
func Check(t *testing.T, path, want string) {
	t.Helper()
	if os.Getenv("GATEHOUSE_GENERATE") != "" {
		if err := os.WriteFile(path, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; run `make generate`", err)
	}
	if diff := cmp.Diff(string(got), want); diff != "" {
		t.Errorf("%s is stale; run `make generate`:\n%s", path, diff)
	}
}
