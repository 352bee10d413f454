package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, path, statement string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte("package p\nfunc f() {\n"+statement+"\n}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestFoldedFormsAreReported(t *testing.T) {
	for statement, want := range map[string]string{
		"if f(); x {}":                        hiddenAction,
		"if x = f(); x {}":                    hiddenAction,
		"if x += 1; x > 2 {}":                 hiddenAction,
		"if n++; n > 2 {}":                    hiddenAction,
		"if c <- 1; x {}":                     hiddenAction,
		"if x {} else if f(); y {}":           hiddenAction,
		"switch f(); {}":                      hiddenAction,
		"switch f(); x.(type) {}":             hiddenAction,
		"if v := f(); x { g(v) }":             unusedHeader,
		"if err := f(); x.err != nil {}":      unusedHeader,
		"switch v := f(); x { case 1: g(v) }": unusedHeader,
		"switch v := f(); w := x.(type) {}":   unusedHeader,
		"x = a && b || c":                     mixedLogic,
		"for a || b && c {}":                  mixedLogic,
		"g(func() bool { return a || b&&c })": mixedLogic,
		"if err := f(); err != nil {}":        "",
		"if v, ok := m[k]; ok { g(v) }":       "",
		"if v := f(); v.ready() {}":           "",
		"switch v := f(); v {}":               "",
		"switch v := f(); { case v > 1: }":    "",
		"switch v := f(); w := v.(type) {}":   "",
		"x = (a && b) || c":                   "",
		"x = a && (b || c)":                   "",
		"for i = 0; i < 3; i++ {}":            "",
	} {
		path := filepath.Join(t.TempDir(), "p.go")
		write(t, path, statement)
		var out strings.Builder
		status := run([]string{path}, &out)
		got := out.String()
		reported := status == 1 && strings.HasPrefix(got, path+":3:") && strings.HasSuffix(got, want+"\n")
		switch {
		case want == "" && (status != 0 || got != ""):
			t.Errorf("%s: exit %d and %q, want it to pass", statement, status, got)
		case want != "" && !reported:
			t.Errorf("%s: exit %d and %q, want %q", statement, status, got, want)
		}
	}
}

func TestPatternsChooseFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a/plain.go", "")
	write(t, "a/testdata/folded.go", "if f(); x {}")
	write(t, "b/plain.go", "")
	write(t, "b/c/folded_test.go", "if f(); x {}")
	write(t, "d/broken.go", "if {")
	for pattern, want := range map[string]int{"./a/...": 0, "./b": 0, "./b/...": 1, "b/c": 1, "d": 2, "missing": 2, ".": 2} {
		var out strings.Builder
		if got := run([]string{pattern}, &out); got != want {
			t.Errorf("%s: exit %d, want %d\n%s", pattern, got, want, &out)
		}
	}
}
