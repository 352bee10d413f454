package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
)

const (
	pollInterval = 500 * time.Millisecond
	// The first half of a file can be valid and lack the line that limits a
	// grant, so a change counts only once it has stayed the same this long.
	settleTime = 250 * time.Millisecond
)

// reading is one look at every file that a reload depends on. Contents are
// compared, because times and inodes miss symlink swaps and quick edits.
type reading struct {
	files  config.Files
	err    error
	digest digest
}

type digest [sha256.Size]byte

func (r reading) load() (*config.Config, error) {
	if r.err != nil {
		return nil, r.err
	}
	return r.files.Load()
}

func read(path string, named []string) reading {
	var r reading
	r.files, r.err = config.Read(path)
	return r.with(named)
}

// with adds the present contents of the files that sources name.
func (r reading) with(named []string) reading {
	hash := sha256.New()
	add := func(name string, data []byte, err error) {
		_, _ = fmt.Fprintf(hash, "%q %d %v\n", name, len(data), err)
		hash.Write(data)
	}
	add("", nil, r.err)
	for _, file := range r.files.Contents {
		add(file.Name, file.Data, nil)
	}
	for _, name := range named {
		data, err := os.ReadFile(name)
		add(name, data, err)
	}
	hash.Sum(r.digest[:0])
	return r
}

// watchFiles reloads when the files change, and on a hangup, until ctx ends.
func (s *server) watchFiles(ctx context.Context) {
	wait, forced := pollInterval, false
	previous := s.loaded
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.Hangup:
			s.reopenAudit()
			previous = read(s.ConfigPath, s.named).digest
			wait, forced = settleTime, true
			continue
		case <-time.After(wait):
		}
		start := time.Now()
		now := read(s.ConfigPath, s.named)
		// Thousands of files are polled less often, to bound the CPU spent.
		wait = min(max(pollInterval, 20*time.Since(start)), 3*pollInterval)
		switch {
		case now.digest == s.loaded && !forced:
		case now.digest != previous:
			wait = settleTime
		default:
			s.reload(now)
			forced = false
		}
		previous = now.digest
	}
}

func (s *server) reload(r reading) {
	s.loaded = r.digest
	cfg, err := r.load()
	if err == nil {
		err = s.activate(cfg, r)
	}
	if errors.Is(err, errStillChanging) {
		s.loaded = digest{}
		return
	}
	setFlag(s.metrics.lastReload, err == nil)
	if err != nil {
		s.metrics.reloads.WithLabelValues("failure").Inc()
		s.Logger.Error("reload failed; the previous configuration stays in force until the files are mended", "error", err)
		return
	}
	s.metrics.reloads.WithLabelValues("success").Inc()
	s.Logger.Info("configuration reloaded", "tenants", len(cfg.Documents.Tenants), "sources", len(cfg.Gateway.Spec.Sources))
}
