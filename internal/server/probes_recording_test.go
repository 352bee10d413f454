package server_test

import (
	"errors"
	"os"
	"time"
)

// oldRecording tells whether a recording from two hours ago outlives a start.
func oldRecording(s *site) string {
	path, then := s.path("casts/6f1c2a9e-3b7d-4c58-9a41-0d2e8f5b7c13.cast"), time.Now().Add(-2*time.Hour)
	s.stop()
	if err := errors.Join(os.MkdirAll(s.path("casts"), 0o700), os.WriteFile(path, nil, 0o600), os.Chtimes(path, then, then)); err != nil {
		s.Fatal(err)
	}
	s.start()
	if _, err := os.Stat(path); err != nil {
		return "deleted"
	}
	return "kept"
}
