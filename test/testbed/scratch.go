package testbed

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// scratchDir makes a folder that is locked while this process lives. A test
// that is killed or panics cannot remove its own, so the next one does.
func scratchDir() (dir string, remove func(), err error) {
	const prefix, marker = "gatehouse-testbed-", "in-use"
	earlier, _ := filepath.Glob(filepath.Join(os.TempDir(), prefix+"*", marker))
	for _, path := range earlier {
		lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
		if abandoned, _ := lock.TryLock(); abandoned {
			_ = os.RemoveAll(filepath.Dir(path))
			_ = lock.Close()
		}
	}

	dir, err = os.MkdirTemp("", prefix)
	if err != nil {
		return "", nil, err
	}
	// The marker gets its name only once it is locked, so no other testbed sees it free.
	lock := flock.New(filepath.Join(dir, "new"))
	remove = func() {
		_ = os.RemoveAll(dir)
		_ = lock.Close()
	}
	if err := errors.Join(lock.Lock(), os.Rename(lock.Path(), filepath.Join(dir, marker))); err != nil {
		remove()
		return "", nil, err
	}
	return dir, remove, nil
}
