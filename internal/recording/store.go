package recording

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// allowancePeriod is how long Settings.DailyBytes has to last.
	allowancePeriod = 24 * time.Hour
	// blockBytes is what even an empty recording takes of a disk.
	blockBytes = 4 << 10
	// sweepInterval is well below the shortest retention that the Gateway accepts.
	sweepInterval = 10 * time.Minute
)

// Settings are what a reload can change. proxy.Recordings describes them.
type Settings struct {
	Dir        string
	Retention  time.Duration
	Input      bool
	MaxBytes   int64
	DailyBytes int64
}

// LimitError means that a recording may not grow. Its text is fit for the caller.
type LimitError struct{ message string }

func (e *LimitError) Error() string { return e.message }

// Store makes one process's recordings. Its zero value is ready.
type Store struct {
	mu sync.Mutex
	// open holds the paths of the recordings that are being written.
	open map[string]bool
	// spent is by caller.
	spent map[string]spending
}

// spending is what a caller's recordings have taken since a time.
type spending struct {
	since time.Time
	bytes int64
}

// Create starts a recording, which has reached the disk when it returns.
func (s *Store) Create(settings Settings, session Session) (*Recording, error) {
	if err := s.spend(session.User, blockBytes, settings.DailyBytes); err != nil {
		return nil, err
	}
	r, err := s.create(settings, session)
	if err != nil {
		s.refund(session.User, blockBytes)
	}
	return r, err
}

func (s *Store) create(settings Settings, session Session) (*Recording, error) {
	if err := os.MkdirAll(settings.Dir, 0o750); err != nil {
		return nil, err
	}
	// A group may read, so that a shared volume can be shipped elsewhere.
	file, err := os.OpenFile(pathOf(settings.Dir, session.ID), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o640) //nolint:gosec // as above
	if err != nil {
		return nil, err
	}
	s.setOpen(file.Name(), true)
	session.InputKept = settings.Input && session.TakesInput
	r := newRecording(s, file, settings, session)
	if err := r.begin(); err != nil {
		r.remove()
		return nil, err
	}
	return r, nil
}

func (s *Store) setOpen(path string, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !open {
		delete(s.open, path)
		return
	}
	if s.open == nil {
		s.open = map[string]bool{}
	}
	s.open[path] = true
}

// spend takes bytes from a caller's allowance, so that no caller can fill the
// disk and so refuse the others their shells.
func (s *Store) spend(user string, bytes, allowance int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	spent := s.spent[user]
	if time.Since(spent.since) >= allowancePeriod {
		spent = spending{since: time.Now()}
	}
	if spent.bytes+bytes > allowance {
		renewal := spent.since.Add(allowancePeriod).UTC().Format(time.RFC3339)
		return &LimitError{fmt.Sprintf("the recordings of %s have reached recordings.dailyBytes (%d bytes), which renews at %s", user, allowance, renewal)}
	}
	spent.bytes += bytes
	if s.spent == nil {
		s.spent = map[string]spending{}
	}
	s.spent[user] = spent
	return nil
}

// refund gives back what never stayed on the disk.
func (s *Store) refund(user string, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if spent, known := s.spent[user]; known {
		spent.bytes = max(spent.bytes-bytes, 0)
		s.spent[user] = spent
	}
}

// Run deletes the recordings that have outlived their retention, until ctx ends.
func (s *Store) Run(ctx context.Context, settings func() Settings, logger *slog.Logger) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		if err := s.sweep(settings()); err != nil {
			logger.Warn("could not delete old recordings", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (s *Store) sweep(settings Settings) error {
	s.mu.Lock()
	maps.DeleteFunc(s.spent, func(_ string, spent spending) bool { return time.Since(spent.since) >= allowancePeriod })
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()

	// A silent shell's file must not look old to a replica that shares the directory.
	now := time.Now()
	for _, path := range open {
		_ = os.Chtimes(path, now, now) // it may have been discarded meanwhile
	}
	if settings.Dir == "" || settings.Retention == 0 {
		return nil
	}
	return deleteOlder(settings.Dir, now.Add(-settings.Retention))
}

// deleteOlder leaves alone whatever is not named like a recording.
func deleteOlder(dir string, limit time.Time) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		id, isRecording := idOf(entry.Name())
		if !isRecording {
			continue
		}
		info, failure := entry.Info()
		if failure == nil && info.ModTime().Before(limit) {
			failure = os.Remove(pathOf(dir, id))
		}
		if err == nil && !errors.Is(failure, fs.ErrNotExist) {
			err = failure
		}
	}
	return err
}
