package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"gatehouse.dev/gatehouse/internal/files/atomicfile"
)

const (
	formatFile = "format"
	recordsDir = "records"
	locksDir   = "locks"
	// writeLock cannot collide with a caller's lock, whose name ends in a hash.
	writeLock = "write"
)

// Dir is a Store in a directory, with one file for each key.
type Dir struct {
	path string
	// writing queues this process's writers, so that only one polls the lock file.
	writing chan struct{}
}

// OpenDir opens the store at path, and creates it if nothing is there.
func OpenDir(path string) (*Dir, error) {
	d := &Dir{path: path, writing: make(chan struct{}, 1)}
	if err := d.prepare(); errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("open the state directory: %w; run as the directory's owner or as root", err)
	} else if err != nil {
		return nil, fmt.Errorf("open the state directory: %w", err)
	}
	return d, nil
}

func (d *Dir) prepare() error {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		// A mounted volume may belong to another user. The records are private either way.
		_ = os.Chmod(d.path, 0o700) //nolint:gosec // a directory needs its search bit
	}
	dir, err := atomicfile.OpenDir(d.path)
	if err != nil {
		return err
	}
	defer dir.Close()

	// The format file is written last, so a start that was killed leaves no
	// records without it, and a finished one never leaves it without their directory.
	if _, err := dir.Read(formatFile); errors.Is(err, fs.ErrNotExist) {
		if records, _ := os.ReadDir(filepath.Join(d.path, recordsDir)); len(records) == 0 {
			if err := dir.Mkdir(recordsDir); err != nil {
				return err
			}
			if err := dir.Write(formatFile, fmt.Appendf(nil, "%s %d\n", magic, format), 0o600); err != nil {
				return err
			}
		}
	}
	if err := d.verify(dir); err != nil {
		return err
	}
	dir.Sweep(recordsDir)
	return errors.Join(dir.Mkdir(recordsDir), dir.Mkdir(locksDir))
}

// verify checks that the directory is still a store of this format.
func (d *Dir) verify(dir *atomicfile.Dir) error {
	header, err := dir.Read(formatFile)
	if err != nil {
		return d.missing(formatFile, err)
	}
	if _, err := checkFormat(filepath.Join(d.path, formatFile), strings.TrimSpace(string(header)), format); err != nil {
		return err
	}
	_, err = os.Stat(filepath.Join(d.path, recordsDir))
	return d.missing(recordsDir, err)
}

// missing keeps a vanished part of the store from passing for an absent key.
func (d *Dir) missing(part string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return damaged(d.path, filepath.Join(d.path, part)+" is missing")
	}
	return err
}

// with runs an operation on the verified directory. Opening it each time
// follows a restore that replaces the directory under a running process.
func (d *Dir) with(operation func(*atomicfile.Dir) error) error {
	dir, err := atomicfile.OpenDir(d.path)
	if err != nil {
		return d.missing("", err)
	}
	defer dir.Close()
	if err := d.verify(dir); err != nil {
		return err
	}
	return operation(dir)
}

// change runs an operation while no other process writes. Not every system
// lets exactly one of two racing creations or removals win by itself.
func (d *Dir) change(ctx context.Context, operation func(*atomicfile.Dir) error) error {
	select {
	case d.writing <- struct{}{}:
		defer func() { <-d.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return d.with(func(dir *atomicfile.Dir) error {
		unlock, err := d.lock(ctx, dir, writeLock, 2*time.Millisecond)
		if err != nil {
			return err
		}
		defer unlock()
		return operation(dir)
	})
}

func (d *Dir) read(dir *atomicfile.Dir, name string) (record, error) {
	data, err := dir.Read(filepath.Join(recordsDir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, ErrNotFound
	}
	if err != nil {
		return record{}, err
	}
	return decode(filepath.Join(d.path, recordsDir, name), name, data)
}

func (d *Dir) write(dir *atomicfile.Dir, r record) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	return dir.Write(filepath.Join(recordsDir, nameOf(r.key)), data, 0o600)
}

// Get implements Store.
func (d *Dir) Get(_ context.Context, key string) ([]byte, error) {
	var found record
	err := d.with(func(dir *atomicfile.Dir) (err error) {
		found, err = d.read(dir, nameOf(key))
		return err
	})
	return found.value, err
}

// Create implements Store.
func (d *Dir) Create(ctx context.Context, key string, value []byte) error {
	return d.change(ctx, func(dir *atomicfile.Dir) error {
		switch _, err := d.read(dir, nameOf(key)); {
		case err == nil:
			return ErrExists
		case !errors.Is(err, ErrNotFound):
			return err
		}
		return d.write(dir, record{key, value})
	})
}

// Put implements Store.
func (d *Dir) Put(ctx context.Context, key string, value []byte) error {
	return d.change(ctx, func(dir *atomicfile.Dir) error { return d.write(dir, record{key, value}) })
}

// Delete implements Store.
func (d *Dir) Delete(ctx context.Context, key string) error {
	return d.change(ctx, func(dir *atomicfile.Dir) error {
		err := dir.Remove(filepath.Join(recordsDir, nameOf(key)))
		if errors.Is(err, fs.ErrNotExist) {
			return ErrNotFound
		}
		return err
	})
}

// Lock implements Store, with a lock that the system frees when its process ends.
func (d *Dir) Lock(ctx context.Context, name string) (unlock func(), err error) {
	err = d.with(func(dir *atomicfile.Dir) error {
		unlock, err = d.lock(ctx, dir, nameOf(name), 50*time.Millisecond)
		return err
	})
	return unlock, err
}

func (d *Dir) lock(ctx context.Context, dir *atomicfile.Dir, name string, retry time.Duration) (func(), error) {
	name = filepath.Join(locksDir, name)
	if err := dir.Touch(name); err != nil {
		return nil, d.missing(locksDir, err)
	}
	file := flock.New(filepath.Join(d.path, name), flock.SetFlag(os.O_RDWR))
	if _, err := file.TryLockContext(ctx, retry); err != nil {
		return nil, fmt.Errorf("lock %s: %w", file.Path(), d.missing(name, err))
	}
	return sync.OnceFunc(func() { _ = file.Close() }), nil
}
