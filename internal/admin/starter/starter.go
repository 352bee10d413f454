// Package starter finds the configuration that init works with, or makes a
// first one. It only reads files: init writes the new one once the cluster has
// given Gatehouse a credential.
package starter

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
)

// Find loads the configuration at path. If there is none, it returns the name
// for a new file, which is in path if that is a directory or ends in a slash.
func Find(path string) (existing *config.Config, newFile string, err error) {
	inside := filepath.Join(path, "gatehouse.yaml")
	info, statErr := os.Stat(path)
	if errors.Is(statErr, fs.ErrNotExist) {
		if strings.HasSuffix(filepath.ToSlash(path), "/") {
			return nil, inside, nil
		}
		return nil, path, nil
	}
	files, readErr := config.Read(path)
	if err := cmp.Or(readErr, statErr); err != nil {
		return nil, "", err
	}
	if info.IsDir() && len(files.Contents) == 0 {
		return nil, inside, nil
	}
	existing, err = files.Load()
	if err != nil {
		return nil, "", err
	}
	if existing.Gateway.Spec.Upstream.Kubeconfig == "" {
		return nil, "", fmt.Errorf("%s has no upstream.kubeconfig to hold a credential; add one or, for Gatehouse in a pod, use `gatehouse apply --service-account`", path)
	}
	return existing, "", nil
}

// Make fills in what s leaves open, and returns a valid configuration with the
// file to write for it.
func Make(name string, s config.Starter) (*config.Config, *config.File, error) {
	// Flags are relative to the working directory, and keys to their file.
	for _, path := range []*string{&s.StateDir, &s.AuditPath, &s.IssuerCAFile} {
		if *path == "" || *path == "-" {
			continue
		}
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return nil, nil, err
		}
		*path = absolute
	}
	s.StateDir = cmp.Or(s.StateDir, defaults.StateDir)
	s.AuditPath = cmp.Or(s.AuditPath, "audit.log")
	s.Group = cmp.Or(s.Group, s.Tenant)
	s.Listen = cmp.Or(s.Listen, listenFor(s.PublicURL))
	if len(s.Namespaces) == 0 {
		s.Namespaces = []string{s.Tenant}
	}
	text, err := s.YAML()
	if err != nil {
		return nil, nil, err
	}
	file := config.File{Name: name, Data: text}
	cfg, err := config.Files{Path: name, Contents: []config.File{file}}.Load()
	if problems, ok := errors.AsType[document.Problems](err); ok {
		for i := range problems {
			problems[i].Position = document.Position{} // no such file has been written
		}
		err = fmt.Errorf("the flags do not make a valid configuration:\n%w", problems)
	}
	return cfg, &file, err
}

// listenFor opens other interfaces only when the public URL needs them.
func listenFor(publicURL string) string {
	u, err := url.Parse(publicURL)
	if err != nil || u.Hostname() == "" {
		return defaults.Listen
	}
	host := ""
	if net.ParseIP(u.Hostname()).IsLoopback() {
		host = u.Hostname()
	} else if u.Hostname() == "localhost" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, cmp.Or(u.Port(), "443"))
}
