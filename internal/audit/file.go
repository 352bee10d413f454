package audit

import (
	"fmt"
	"os"
	"sync"
)

// File is an audit log on disk that can be reopened after rotation.
type File struct {
	path string

	mu   sync.Mutex
	file *os.File
	// unmended says that the file may still end in the middle of a line.
	unmended bool
}

// OpenFile opens path for appending, and creates it with mode 0600.
func OpenFile(path string) (*File, error) {
	f := &File{path: path}
	if err := f.Reopen(); err != nil {
		return nil, err
	}
	return f, nil
}

// Reopen moves on to whatever is now at the path. If that cannot be opened,
// records keep going to the old file.
func (f *File) Reopen() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("open the audit log: %w; make its directory writable or change audit.path", err)
	}
	f.mu.Lock()
	// A full disk must not keep Gatehouse from starting, or the log from rotating.
	f.unmended = mendLastLine(file) != nil
	old := f.file
	f.file = file
	f.mu.Unlock()
	if old == nil {
		return nil
	}
	_ = syncRegular(old) // a sync that is under way has missed this file
	return old.Close()
}

func (f *File) sync() error {
	f.mu.Lock()
	file := f.file
	f.mu.Unlock()
	return syncRegular(file)
}

// syncRegular passes over a pipe or a device, such as /dev/stdout.
func syncRegular(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return file.Sync()
}

// Write appends lines to the current file, and never leaves part of one there.
func (f *File) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unmended {
		if err := mendLastLine(f.file); err != nil {
			return 0, err
		}
		f.unmended = false
	}
	return wholeLines{f.file}.Write(p)
}

// Close closes the current file.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Close()
}
