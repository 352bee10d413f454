package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const tempPrefix = ".gatehouse-tmp-"

// Write replaces the file at path, whose directory must exist. If path is a
// symbolic link, its target is replaced. Root keeps a replaced file's owner.
func Write(path string, data []byte, mode fs.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer root.Close()
	dir, name := &Dir{root: root}, filepath.Base(path)
	if old, err := root.Lstat(name); err == nil {
		if !old.Mode().IsRegular() && old.Mode()&fs.ModeSymlink == 0 {
			return fmt.Errorf("write %s: it is not a regular file; name another path", path)
		}
		dir.owner = old
	}
	return dir.Write(name, data, mode)
}

// Dir is an open directory. What root creates in it belongs to the directory's
// owner, so that an administrator's command does not lock a service out.
type Dir struct {
	root  *os.Root
	owner fs.FileInfo // nil leaves new files to their creator
}

// OpenDir opens an existing directory.
func OpenDir(path string) (*Dir, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	owner, err := root.Stat(".")
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return &Dir{root: root, owner: owner}, nil
}

// Close releases the directory.
func (d *Dir) Close() error { return d.root.Close() }

// Write replaces the file called name.
func (d *Dir) Write(name string, data []byte, mode fs.FileMode) error {
	temp := filepath.Join(filepath.Dir(name), tempPrefix+rand.Text())
	err := d.create(temp, data, mode)
	if err == nil {
		err = whenFree(func() error { return d.root.Rename(temp, name) })
	}
	if err != nil {
		_ = d.root.Remove(temp) // Sweep takes what is left
		return d.wrap("write", name, err)
	}
	return d.wrap("write", name, syncDir(d.root, filepath.Dir(name)))
}

// Read returns the contents of a file that another process may be replacing.
func (d *Dir) Read(name string) (data []byte, err error) {
	err = whenFree(func() error {
		data, err = d.root.ReadFile(name)
		return err
	})
	return data, d.wrap("read", name, err)
}

// Remove deletes a file.
func (d *Dir) Remove(name string) error {
	if err := whenFree(func() error { return d.root.Remove(name) }); err != nil {
		return d.wrap("remove", name, err)
	}
	return d.wrap("remove", name, syncDir(d.root, filepath.Dir(name)))
}

// Touch creates an empty private file unless there is one. It never replaces a
// file, so it suits those that carry locks.
func (d *Dir) Touch(name string) error {
	if err := d.create(name, nil, 0o600); !errors.Is(err, fs.ErrExist) {
		return d.wrap("create", name, err)
	}
	return nil
}

// Mkdir creates a directory unless there is one, and makes it private.
func (d *Dir) Mkdir(name string) error {
	if err := d.root.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return d.wrap("create", name, err)
	}
	if err := restrictDir(d.root, name, d.owner); err != nil {
		return d.wrap("restrict", name, err)
	}
	return d.wrap("create", name, syncDir(d.root, filepath.Dir(name)))
}

// Sweep removes the temporary files that killed writers left in the
// subdirectory called name. It spares recent ones, whose writer may be alive.
func (d *Dir) Sweep(name string) {
	entries, _ := fs.ReadDir(d.root.FS(), name) // leftovers waste space and do no other harm
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = d.root.Remove(filepath.Join(name, entry.Name()))
		}
	}
}

func (d *Dir) create(name string, data []byte, mode fs.FileMode) error {
	file, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = setAccess(file, mode, d.owner)
	if err == nil {
		_, err = file.Write(data)
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// wrap names the file that the caller asked for, not a temporary one.
func (d *Dir) wrap(action, name string, err error) error {
	if err == nil {
		return nil
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return &fs.PathError{Op: action, Path: filepath.Join(d.root.Name(), name), Err: err}
}
