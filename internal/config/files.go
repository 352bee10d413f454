package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Files is a configuration's text as it was at one time, so that what is
// compared for a reload is what gets loaded.
type Files struct {
	// Path is the file or directory that was read.
	Path string
	// Contents are its YAML files, in name order.
	Contents []File

	directory bool
	// lacksClusters lets a tenant name a cluster that has no document.
	lacksClusters bool
}

// IsDirectory reports whether Path is one.
func (f Files) IsDirectory() bool { return f.directory }

// File is one file of a configuration.
type File struct {
	Name string
	Data []byte
}

// Read reads a file, or the .yaml and .yml files directly in a directory.
func Read(path string) (Files, error) {
	files := Files{Path: path}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return files, fmt.Errorf("there is no configuration at %s; name one with --config, or make one with `gatehouse init`", path)
	} else if err != nil {
		return files, fmt.Errorf("read the configuration: %w", err)
	}
	names := []string{path}
	if info.IsDir() {
		found, err := list(path)
		if err != nil {
			return files, fmt.Errorf("read the configuration: %w", err)
		}
		names, files.directory = found.yaml, true
	}
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			return files, fmt.Errorf("read the configuration: %w", err)
		}
		files.Contents = append(files.Contents, File{Name: name, Data: data})
	}
	return files, nil
}

// listing is the paths in one directory that matter to a configuration.
type listing struct {
	yaml []string
	// misnamed files may hold documents too. Backups are not among them.
	misnamed    []string
	directories []string
}

func list(dir string) (found listing, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// A leading dot covers Kubernetes' ..data and editors' lock files.
		if strings.ContainsAny(entry.Name()[:1], ".#~") {
			continue
		}
		name := filepath.Join(dir, entry.Name())
		switch {
		case isDirectory(name, entry):
			found.directories = append(found.directories, name)
		case isYAML(name):
			found.yaml = append(found.yaml, name)
		case hasExtension(name, ".json", ".txt"):
			found.misnamed = append(found.misnamed, name)
		}
	}
	return found, err
}

func isYAML(name string) bool { return hasExtension(name, ".yaml", ".yml") }

func hasExtension(name string, extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(name)))
}

// isDirectory follows a link, as a mounted ConfigMap's directories are, unless
// its name is that of a file to read.
func isDirectory(name string, entry fs.DirEntry) bool {
	if entry.Type()&fs.ModeSymlink == 0 || isYAML(name) {
		return entry.IsDir()
	}
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
