package state

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/files/atomicfile"
)

const (
	pollInterval = 200 * time.Millisecond
	// rescanInterval bounds how long a file that was altered in place, which
	// leaves its directory's time alone, goes unnoticed.
	rescanInterval = 30 * time.Second
)

// List implements Store.
func (d *Dir) List(_ context.Context, prefix string) (map[string][]byte, error) {
	return (&scanner{store: d, prefix: prefix}).scan()
}

// Watch implements Store. While nothing changes it costs one stat per poll.
func (d *Dir) Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error)) {
	var (
		scanner   = scanner{store: d, prefix: prefix}
		directory stamp
		scanned   time.Time
		delivered map[string][]byte // nil at the start and after an error
		failure   string
	)
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		info, err := os.Stat(filepath.Join(d.path, recordsDir))
		mayDiffer := err != nil || !directory.unchanged(info)
		if mayDiffer || delivered == nil || time.Since(scanned) > rescanInterval {
			scanned = time.Now()
			values, err := scanner.scan()
			switch {
			case err != nil:
				if delivered != nil || failure != err.Error() {
					changed(nil, err)
				}
				delivered, failure = nil, err.Error()
			case delivered == nil || !maps.EqualFunc(values, delivered, bytes.Equal):
				delivered = values
				changed(values, nil)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// stamp tells from a file's metadata whether it must be read again.
type stamp struct {
	modified time.Time
	size     int64
	seen     time.Time // when these were first observed
	settled  bool
}

// unchanged reports whether what the caller read after earlier calls is still
// current. Two writes within one tick of the file system's clock leave the
// same time, so a stamp is believed only after a read that came a tick later.
func (s *stamp) unchanged(info os.FileInfo) bool {
	if !info.ModTime().Equal(s.modified) || info.Size() != s.size {
		*s = stamp{modified: info.ModTime(), size: info.Size(), seen: time.Now()}
		s.settled = time.Since(s.modified) > time.Minute
		return false
	}
	if s.settled {
		return true
	}
	tick := 50 * time.Millisecond
	if s.modified.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	s.settled = time.Since(s.seen) > tick
	return false
}

// scanner lists a prefix again and again, reading only the files that changed.
type scanner struct {
	store  *Dir
	prefix string
	files  map[string]*scannedFile
}

type scannedFile struct {
	stamp
	record
}

func (s *scanner) scan() (map[string][]byte, error) {
	values := make(map[string][]byte, len(s.files))
	files := make(map[string]*scannedFile, len(s.files))
	err := s.store.with(func(dir *atomicfile.Dir) error {
		names, err := s.names()
		if err != nil {
			return s.store.missing(recordsDir, err)
		}
		for name := range names {
			file, err := s.load(dir, name)
			if errors.Is(err, os.ErrNotExist) {
				continue // deleted meanwhile
			}
			if err != nil {
				return err
			}
			files[name] = file
			if strings.HasPrefix(file.key, s.prefix) {
				values[file.key] = file.value
			}
		}
		// Files that vanished with the whole directory were not deleted.
		return s.store.verify(dir)
	})
	if err != nil {
		return nil, err
	}
	s.files = files
	return values, nil
}

// names returns the files that may hold the prefix. Some file systems leave a
// file out of a listing while it is being replaced, so it lists twice and adds
// the files of the last scan: a revocation must not vanish for a moment.
func (s *scanner) names() (map[string]struct{}, error) {
	names := make(map[string]struct{}, len(s.files))
	for name := range s.files {
		names[name] = struct{}{}
	}
	category, oneCategory := categoryOfPrefix(s.prefix)
	for range 2 {
		records, err := os.Open(filepath.Join(s.store.path, recordsDir))
		if err != nil {
			return nil, err
		}
		listed, err := records.Readdirnames(0)
		if err := errors.Join(err, records.Close()); err != nil {
			return nil, err
		}
		for _, name := range listed {
			if !strings.HasPrefix(name, ".") && (!oneCategory || strings.HasPrefix(name, category+"-")) {
				names[name] = struct{}{}
			}
		}
	}
	return names, nil
}

func (s *scanner) load(dir *atomicfile.Dir, name string) (*scannedFile, error) {
	info, err := os.Stat(filepath.Join(s.store.path, recordsDir, name))
	if err != nil {
		return nil, err
	}
	file := s.files[name]
	if file == nil {
		file = &scannedFile{}
	}
	if !file.unchanged(info) {
		file.record, err = s.store.read(dir, name)
		if err != nil {
			delete(s.files, name)
			return nil, err
		}
	}
	return file, nil
}
