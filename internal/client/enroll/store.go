package enroll

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"gatehouse.dev/gatehouse/internal/files/atomicfile"
)

// Store is where an enrollment's files are kept. Its String names it to a person.
type Store interface {
	fmt.Stringer
	// load returns nil if nothing is enrolled.
	load(ctx context.Context) (*Enrollment, error)
	// probe fails if a first save would.
	probe(ctx context.Context) error
	save(ctx context.Context, enrollment *Enrollment) error
}

// Dir is a Store in a directory.
type Dir string

func (d Dir) String() string { return string(d) }

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

func (d Dir) load(context.Context) (*Enrollment, error) {
	data, err := os.ReadFile(d.path(recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseEnrollment(data)
}

func (d Dir) probe(context.Context) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(d.path(recordFile)); err != nil {
		for _, name := range []string{KubeconfigFile, certificateFile, tokenFile, rootsFile} {
			if _, err := os.Lstat(d.path(name)); err == nil {
				return fmt.Errorf("%s exists and is not part of an enrollment; move it, or choose another --dir", d.path(name))
			}
		}
	}
	probe := d.path(".probe")
	if err := atomicfile.Write(probe, []byte("probe"), 0o600); err != nil {
		return err
	}
	return os.Remove(probe)
}

func (d Dir) save(_ context.Context, enrollment *Enrollment) error {
	absolute, err := filepath.Abs(string(d))
	if err != nil {
		return err
	}
	files, err := enrollment.files(absolute)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	for _, file := range files {
		// Some programs restart when their kubeconfig is touched.
		if present, err := os.ReadFile(d.path(file.name)); err == nil && bytes.Equal(present, file.data) {
			continue
		}
		if err := atomicfile.Write(d.path(file.name), file.data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
