package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// Unread is a file near a configuration that is not part of it, though someone
// may believe so.
type Unread struct {
	Name string
	// Reason completes "is not read, because".
	Reason string
	// Documents reports whether the file holds Gatehouse's documents that no
	// other Gateway claims.
	Documents bool
	// Beside is set if the configuration is one file, and this is its neighbour.
	Beside bool
	// Tenants are the names of the Tenants among the documents.
	Tenants []string
}

// Warning words the file for people.
func (u Unread) Warning() string {
	return fmt.Sprintf("%s is not read, because %s", u.Name, u.Reason)
}

// Unread looks for such files: below a directory, or beside a single file.
func (c *Config) Unread() []Unread {
	info, err := os.Stat(c.path)
	switch {
	case err != nil:
		return nil
	case info.IsDir():
		return unreadIn(c.path)
	case info.Mode().IsRegular():
		return unreadBeside(c.path)
	}
	return nil
}

func unreadBeside(path string) []Unread {
	var found []Unread
	dir := filepath.Dir(path)
	for _, name := range listQuietly(dir).yaml {
		file, hasGateway := inspect(name)
		if file.Documents && !hasGateway {
			file.Beside = true
			file.Reason = fmt.Sprintf("--config names one file; name the directory %s if both belong to the configuration", dir)
			found = append(found, file)
		}
	}
	return found
}

func unreadIn(root string) []Unread {
	var found []Unread
	top := listQuietly(root)
	for _, name := range top.misnamed {
		file, hasGateway := inspect(name)
		if file.Documents && !hasGateway {
			file.Reason = "its name does not end in .yaml or .yml; rename it if it belongs to the configuration"
			found = append(found, file)
		}
	}

	// Links can lead in a circle.
	seen := map[string]bool{resolved(root): true}
	for queue := top.directories; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if seen[resolved(dir)] {
			continue
		}
		seen[resolved(dir)] = true
		below := listQuietly(dir)
		queue = append(queue, below.directories...)
		if file, ok := firstUnread(below); ok {
			file.Reason = fmt.Sprintf("subdirectories are not; move it to %s if it belongs to the configuration", root)
			found = append(found, file)
		}
	}
	return found
}

// firstUnread picks one file to stand for a subdirectory: one with documents,
// or else any YAML. A directory with a Gateway is a configuration of its own.
func firstUnread(dir listing) (first Unread, ok bool) {
	for _, name := range slices.Concat(dir.yaml, dir.misnamed) {
		file, hasGateway := inspect(name)
		switch {
		case hasGateway:
			return Unread{Name: name}, true
		case file.Documents && !first.Documents, !ok && isYAML(name):
			first, ok = file, true
		}
	}
	return first, ok
}

func inspect(name string) (file Unread, hasGateway bool) {
	file.Name = name
	const largest = 16 << 20
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return file, false
	}
	text, err := textfile.Read(name)
	if err != nil {
		return file, false
	}
	docs, _ := document.Parse(name, text)
	// A file with a slip in its syntax parses to nothing, and still names the version.
	file.Documents = len(docs) > 0 || strings.Contains(string(text), "apiVersion: "+document.APIVersion)
	for _, doc := range docs {
		switch doc.Kind {
		case "Gateway":
			hasGateway = true
		case "Tenant":
			tenant, _ := document.Decode[authz.Tenant](doc)
			file.Tenants = append(file.Tenants, tenant.Metadata.Name)
		}
	}
	return file, hasGateway
}

// listQuietly passes over a directory that cannot be read, such as another user's state.
func listQuietly(dir string) listing {
	found, _ := list(dir)
	return found
}

func resolved(dir string) string {
	target, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return dir
	}
	absolute, err := filepath.Abs(target)
	if err != nil {
		return target
	}
	return absolute
}
