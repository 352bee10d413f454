package certs

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/certmagic"
)

// magicPrefix keeps certmagic's keys apart from the others in a Storage.
const magicPrefix = "acme/certmagic/"

// magicStorage presents a Storage as the tree of files that certmagic expects.
type magicStorage struct {
	storage Storage
	record  *certificateRecord
	mu      sync.Mutex
	held    map[string]func()
}

func (m *magicStorage) Store(ctx context.Context, key string, value []byte) error {
	if isCertificateFile(key) {
		m.record.store(ctx, key, value)
		return nil
	}
	return m.storage.Put(ctx, magicPrefix+key, value)
}

func (m *magicStorage) Load(ctx context.Context, key string) ([]byte, error) {
	if isCertificateFile(key) {
		return m.record.load(ctx, key)
	}
	return m.storage.Get(ctx, magicPrefix+key)
}

func (m *magicStorage) Delete(ctx context.Context, key string) error {
	below, err := m.below(ctx, key)
	if err != nil {
		return err
	}
	for _, key := range append(below, key) {
		if err := m.storage.Delete(ctx, magicPrefix+key); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (m *magicStorage) Exists(ctx context.Context, key string) bool {
	_, err := m.Stat(ctx, key)
	// An outage must not pass for a missing certificate, which certmagic would order again.
	return !errors.Is(err, fs.ErrNotExist)
}

func (m *magicStorage) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	value, err := m.Load(ctx, key)
	if errors.Is(err, fs.ErrNotExist) && !isCertificateFile(key) {
		_, err = m.List(ctx, key, false)
		return certmagic.KeyInfo{Key: key}, err
	}
	return certmagic.KeyInfo{Key: key, Size: int64(len(value)), IsTerminal: true}, err
}

func (m *magicStorage) List(ctx context.Context, directory string, recursive bool) ([]string, error) {
	keys, err := m.below(ctx, directory)
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		return nil, fs.ErrNotExist
	}
	if !recursive {
		for i, key := range keys {
			child, _, _ := strings.Cut(strings.TrimPrefix(key, directory+"/"), "/")
			keys[i] = directory + "/" + child
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func (m *magicStorage) below(ctx context.Context, directory string) ([]string, error) {
	values, err := m.storage.List(ctx, magicPrefix+directory+"/")
	keys := slices.Collect(maps.Keys(values))
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key, magicPrefix)
	}
	return keys, err
}

func (m *magicStorage) Lock(ctx context.Context, name string) error {
	lock := magicPrefix + name
	if strings.HasPrefix(name, "issue_cert_") {
		// certmagic names this lock after whichever of the certificate's names it has at hand.
		lock = m.record.key
	}
	unlock, err := m.storage.Lock(ctx, lock)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.held == nil {
		m.held = map[string]func(){}
	}
	m.held[name] = unlock
	return nil
}

func (m *magicStorage) Unlock(_ context.Context, name string) error {
	m.mu.Lock()
	unlock := m.held[name]
	delete(m.held, name)
	m.mu.Unlock()
	if unlock != nil {
		unlock()
	}
	return nil
}
