package manual

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fence      = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan   = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)`)
	heading    = regexp.MustCompile(`(?m)^#{1,6} +(.+)$`)
	notInASlug = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryRelativeLinkResolves(t *testing.T) {
	checkout := os.DirFS("../../..")
	var pages []string
	err := fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".tools", "bin", "dist", "test/clients/node_modules"}, name):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			pages = append(pages, name)
		}
		return nil
	})
	if err != nil || !slices.Contains(pages, "README.md") {
		t.Fatalf("found the pages %q: %v", pages, err)
	}
	for _, page := range pages {
		if err := checkLinks(checkout, page); err != nil {
			t.Error(err)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	for text, broken := range map[string]bool{
		"[a](b.md#the-callers-address), [b](b.md#the-callers-address-1), [c](../docs)": false,
		"`[a](absent.md)`, [b](https://example.com/absent)":                            false,
		"[a](absent.md)":      true,
		"[`a`](b.md#comment)": true,
		"[a](#absent)":        true,
		"[a]: absent.md":      true,
	} {
		files := fstest.MapFS{
			"docs/a.md": {Data: []byte(text)},
			"docs/b.md": {Data: []byte("# The caller's `address`\n```sh\n# comment\n```\n## The caller's address\n")},
		}
		if err := checkLinks(files, "docs/a.md"); (err != nil) != broken {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func checkLinks(files fs.FS, page string) error {
	text, err := prose(files, page)
	problems := []error{err}
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
		target := match[1] + match[2]
		if err := resolve(files, page, target); err != nil {
			problems = append(problems, fmt.Errorf("%s links to %s: %w", page, target, err))
		}
	}
	return errors.Join(problems...)
}

func resolve(files fs.FS, page, target string) error {
	address, err := url.Parse(target)
	if err != nil || address.IsAbs() {
		return err
	}
	if address.Path != "" {
		page = path.Join(path.Dir(page), address.Path)
	}
	if address.Fragment == "" || path.Ext(page) != ".md" {
		_, err := fs.Stat(files, page)
		return err
	}
	text, err := prose(files, page)
	if err == nil && !slices.Contains(anchors(text), address.Fragment) {
		err = fmt.Errorf("its anchors are %s", strings.Join(anchors(text), ", "))
	}
	return err
}

// prose returns a page without its code blocks.
func prose(files fs.FS, page string) (string, error) {
	data, err := fs.ReadFile(files, page)
	return fence.ReplaceAllString(string(data), ""), err
}

// anchors names the headings as GitHub does.
func anchors(text string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		name := strings.ReplaceAll(notInASlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		seen[name]++
		if seen[name] > 1 {
			name = fmt.Sprintf("%s-%d", name, seen[name]-1)
		}
		names = append(names, name)
	}
	return names
}
