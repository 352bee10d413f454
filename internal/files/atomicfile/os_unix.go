//go:build unix

package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

func setAccess(file *os.File, mode fs.FileMode, owner fs.FileInfo) error {
	if err := file.Chmod(mode); err != nil {
		return err
	}
	if owner == nil || os.Geteuid() != 0 {
		return nil
	}
	if stat, ok := owner.Sys().(*syscall.Stat_t); ok && (stat.Uid != 0 || stat.Gid != 0) {
		return file.Chown(int(stat.Uid), int(stat.Gid))
	}
	return nil
}

func restrictDir(root *os.Root, name string, owner fs.FileInfo) error {
	dir, err := root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return setAccess(dir, 0o700, owner)
}

func syncDir(root *os.Root, name string) error {
	dir, err := root.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Some network file systems cannot sync a directory, and need not.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func whenFree(operation func() error) error { return operation() }
