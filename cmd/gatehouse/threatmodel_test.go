package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestEveryDefenceNamesATestThatExists(t *testing.T) {
	root := os.DirFS("../..")
	exists := testNames(t, root)
	named := regexp.MustCompile("`((?:Test|Fuzz)[A-Z]\\w*)`")
	defences := 0
	for _, page := range []string{"docs/threat-model.md", "docs/compatibility.md"} {
		inDefences := false
		for i, line := range strings.Split(string(authtest.Must(fs.ReadFile(root, page))), "\n") {
			tests := named.FindAllStringSubmatch(line, -1)
			for _, test := range tests {
				if !exists[test[1]] {
					t.Errorf("%s:%d names %s, which does not exist", page, i+1, test[1])
				}
			}
			if inDefences && strings.HasPrefix(line, "| ") {
				defences++
				if len(tests) == 0 {
					t.Errorf("%s:%d is a defence without a test", page, i+1)
				}
			}
			tableGoesOn := inDefences && strings.HasPrefix(line, "|")
			inDefences = tableGoesOn || strings.HasPrefix(line, "| Defence |")
		}
	}
	if defences == 0 {
		t.Error("the threat model has no table of defences")
	}
}

// testNames returns the tests and fuzz targets of both modules.
func testNames(t *testing.T, root fs.FS) map[string]bool {
	declared := regexp.MustCompile(`(?m)^func (\w+)\(\w+ \*testing\.[TF]\)`)
	names := map[string]bool{}
	check(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case strings.HasSuffix(path, "_test.go"):
			for _, match := range declared.FindAllSubmatch(authtest.Must(fs.ReadFile(root, path)), -1) {
				names[string(match[1])] = true
			}
		}
		return nil
	}))
	return names
}
