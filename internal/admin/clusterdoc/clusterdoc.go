// Package clusterdoc adds a WorkloadCluster to a configuration's files, and
// takes one out.
//
// It guarantees that every other line keeps its bytes, and that it writes
// nothing unless the files still load and hold all their other documents.
package clusterdoc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// The prefix keeps a cluster's files from those that people name after it, and from upstream.kubeconfig.
const filePrefix = "cluster-"

// Names are quoted, since YAML reads some as numbers.
const template = `---
apiVersion: ` + document.APIVersion + `
kind: WorkloadCluster
metadata: {name: %q}
spec:
  kubeconfig: %s
`

// Edit is a change to one file, which has not been written.
type Edit struct {
	// File is empty if nothing needs to change.
	File string
	// Config is the configuration afterwards. Its tenants may name other clusters that it lacks.
	Config *config.Config

	data []byte
}

// Planner is Add or Remove.
type Planner func(files config.Files, name string) (*Edit, error)

// Plan reads the configuration at path, and changes nothing.
func Plan(path, name string, planner Planner) (*Edit, error) {
	files, err := config.Read(path)
	if err != nil {
		return nil, err
	}
	return planner(files, name)
}

// Add puts the document at the end of a single file, or in a file of its own in a directory.
func Add(files config.Files, name string) (*Edit, error) {
	before, err := files.LoadWithoutAllClusters()
	if err != nil || before.Cluster(name) != nil {
		return &Edit{Config: before}, err
	}
	target := files.Path
	if files.IsDirectory() {
		target = filepath.Join(files.Path, filePrefix+name+".yaml")
	}
	return change(files, target, +1, func(lines []string) []string {
		return appendText(lines, fmt.Sprintf(template, name, filePrefix+name+".kubeconfig"))
	})
}

// Remove takes out a document that is written out in a file. Comments around it stay.
func Remove(files config.Files, name string) (*Edit, error) {
	before, err := files.LoadWithoutAllClusters()
	if err != nil || before.Cluster(name) == nil {
		return &Edit{Config: before}, err
	}
	at := before.Cluster(name).Position
	edit, err := change(files, at.File, -1, func(lines []string) []string { return cutDocument(lines, at.Line-1) })
	if err == nil && edit.Config.Cluster(name) != nil {
		return nil, errByHand(at.File)
	}
	return edit, err
}

func errByHand(file string) error {
	return fmt.Errorf("%s is laid out in a way that this command cannot edit safely; make the change by hand, and run it again", file)
}

// change edits a file, which may be new, and requires it to gain so many documents.
func change(files config.Files, target string, gained int, edit func(lines []string) []string) (*Edit, error) {
	files.Contents = slices.Clone(files.Contents)
	i := slices.IndexFunc(files.Contents, func(f config.File) bool { return f.Name == target })
	if i < 0 {
		i, files.Contents = len(files.Contents), append(files.Contents, config.File{Name: target})
	}
	saved := files.Contents[i].Data
	data, err := textfile.EditLines(saved, edit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", target, err)
	}
	had, _ := document.Parse(target, saved)
	has, problems := document.Parse(target, data)
	if len(problems) > 0 || len(has) != len(had)+gained {
		return nil, errByHand(target)
	}
	files.Contents[i].Data = data
	after, err := files.LoadWithoutAllClusters()
	return &Edit{File: target, Config: after, data: data}, err
}

// Write plans again, on the files as they are now, and makes the change.
func Write(ctx context.Context, path, name string, planner Planner) (*Edit, error) {
	defer takeTurn(ctx, path)()
	edit, err := Plan(path, name, planner)
	if err != nil || edit.File == "" {
		return edit, err
	}
	mode := fs.FileMode(0o644)
	info, err := os.Stat(edit.File)
	if err == nil {
		mode = info.Mode().Perm()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if strings.TrimSpace(string(edit.data)) == "" {
		return edit, os.Remove(edit.File)
	}
	return edit, atomicfile.Write(edit.File, edit.data, mode)
}

// takeTurn keeps commands that edit one file at once from losing each other's
// documents. It locks the directory, since the file is replaced, and goes on
// without where a directory cannot be locked.
func takeTurn(ctx context.Context, path string) (done func()) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryLockContext(ctx, 20*time.Millisecond)
	return func() { _ = lock.Close() }
}
