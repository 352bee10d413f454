package dist

import (
	"slices"
	"strings"
	"testing"
)

func TestDockersContextHoldsEveryPackageOfTheBinary(t *testing.T) {
	t.Parallel()
	rules := strings.Fields(read(t, checkout, ".dockerignore"))
	own := 0
	for _, path := range strings.Fields(run(t, "go", "list", "-deps", "./cmd/gatehouse")) {
		inModule, isOwn := strings.CutPrefix(path, "gatehouse.dev/gatehouse/")
		if !isOwn {
			continue
		}
		own++
		folder, _, _ := strings.Cut(inModule, "/")
		if !slices.Contains(rules, "!"+folder) {
			t.Errorf(".dockerignore leaves out %s", inModule)
		}
	}
	if own == 0 {
		t.Error("go list names no package of this module")
	}
}
