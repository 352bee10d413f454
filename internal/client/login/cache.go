package login

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/protocol"
)

const (
	// cacheVariable moves the cache from ~/.kube/cache/gatehouse.
	cacheVariable = "GATEHOUSE_CACHE_DIR"
	// maxRenewalLead is how long before its expiry a token is replaced, at most.
	maxRenewalLead = time.Minute
	lockPoll       = 20 * time.Millisecond
	// lockPatience outlasts a sign-in by the process that holds the lock.
	lockPatience = signInTimeout + time.Minute
)

// session is one user's tokens for one server.
type session struct {
	// Method and Started say how and when the user signed in.
	Method  Method    `json:"method"`
	Started time.Time `json:"started"`

	Token   string    `json:"token,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// RenewAt is zero for a token that does not expire.
	RenewAt time.Time `json:"renewAt,omitzero"`
	// Checked is when the server was last asked about Token.
	Checked      time.Time `json:"checked,omitzero"`
	RefreshToken string    `json:"refreshToken,omitempty"`
	// Issuer gave RefreshToken.
	Issuer protocol.Login `json:"issuer,omitzero"`
}

func (s *session) setToken(token string, expires time.Time) {
	s.Token, s.Expires, s.RenewAt = token, expires, time.Time{}
	if !expires.IsZero() {
		s.RenewAt = expires.Add(-min(maxRenewalLead, max(0, time.Until(expires)/5)))
	}
}

// before reports whether the session has a token and the deadline, if there is one, is ahead.
func (s *session) before(deadline time.Time) bool {
	return s.Token != "" && (deadline.IsZero() || time.Now().Before(deadline))
}

// slot is the locked file of one session. The zero slot keeps nothing.
type slot struct {
	path string
	lock *flock.Flock
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

func serverCache(server string) (string, error) {
	root := os.Getenv(cacheVariable)
	if root == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("find the token cache: %w; set %s", err, cacheVariable)
		}
		root = filepath.Join(home, ".kube", "cache", "gatehouse")
	}
	return filepath.Join(root, digest(server)), nil
}

// sessionFiles lists the sessions with a server.
func sessionFiles(server string) ([]string, error) {
	dir, err := serverCache(server)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the token cache: %w", err)
	}
	var paths []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}

// latestLogin completes a method that names no user from the newest session
// that fits it, so that a script can borrow its owner's login.
func latestLogin(server string, method Method) Method {
	if method.User != "" || method.unattended() {
		return method
	}
	paths, _ := sessionFiles(server) // opening the slot reports a broken cache
	latest := &session{Method: method}
	for _, path := range paths {
		stored, err := slot{path: path}.load()
		if err != nil || !stored.Started.After(latest.Started) {
			continue
		}
		sourceFits := method.Source == "" || method.Source == stored.Method.Source
		sameMethod := method.kind() == stored.Method.kind() && sourceFits
		if method.kind() == kindUnchosen || sameMethod {
			latest = stored
		}
	}
	if method.kind() == kindUnchosen {
		return latest.Method
	}
	method.Source, method.User = latest.Method.Source, latest.Method.User
	return method
}

func openSlot(ctx context.Context, server string, method Method, terminal Terminal) (slot, error) {
	dir, err := serverCache(server)
	if err != nil {
		return slot{}, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return slot{}, fmt.Errorf("create the token cache: %w; set %s to a directory that you can write", err, cacheVariable)
	}
	name := digest(string(method.kind()), method.Source, method.User, method.Audience) + ".json"
	return lockSlot(ctx, filepath.Join(dir, name), terminal)
}

// lockSlot takes a lock that the system releases if the process dies. The lock
// has a file of its own, because the session's is replaced on every write.
func lockSlot(ctx context.Context, path string, terminal Terminal) (slot, error) {
	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	try := func(patience time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_, err := lock.TryLockContext(ctx, lockPoll)
		return err
	}
	err := try(10 * time.Second)
	if errors.Is(err, context.DeadlineExceeded) {
		terminal.sayf("Waiting for another gatehouse process to finish signing in.\n")
		err = try(lockPatience)
	}
	if err != nil {
		return slot{}, fmt.Errorf("lock %s: %w; finish any other sign-in, or set %s to a directory that you can write", lock.Path(), err, cacheVariable)
	}
	return slot{path: path, lock: lock}, nil
}

func (s slot) close() {
	if s.lock != nil {
		_ = s.lock.Unlock()
	}
}

// load returns an empty session for a missing or damaged file: signing in
// again replaces all that it held.
func (s slot) load() (*session, error) {
	if s.path == "" {
		return &session{}, nil
	}
	data, err := os.ReadFile(s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the token cache: %w; remove that file and sign in again", err)
	}
	var stored session
	if json.Unmarshal(data, &stored) != nil {
		stored = session{}
	}
	return &stored, nil
}

func (s slot) save(current *session) error {
	if s.path == "" {
		return nil
	}
	data, err := json.Marshal(current)
	if err == nil {
		err = atomicfile.Write(s.path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the token cache: %w; free some space, or set %s", err, cacheVariable)
	}
	return nil
}
