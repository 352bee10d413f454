package sources

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tg123/go-htpasswd"
	"golang.org/x/crypto/bcrypt"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/textfile"
)

const (
	maxBcryptCost = 17 // as in Apache's htpasswd
	rehash        = "set the password again with `htpasswd -B FILE USER`, or remove the line"
)

var (
	bcryptHash = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}$`)
	apr1Hash   = regexp.MustCompile(`^\$apr1\$[^$\s]{0,8}\$[./A-Za-z0-9]{22}$`)
)

// passwordFile is an nginx or Apache password file.
type passwordFile struct {
	entries map[string]*passwordEntry
	// decoys has one entry of each cost in the file.
	decoys map[int]*passwordEntry
}

type passwordEntry struct {
	hash htpasswd.EncodedPasswd
	cost int // bcrypt's, or 0 for $apr1$
	// basis ties exchanged tokens to this hash, so that a new password ends
	// them. The salt keeps it from telling anything about the password.
	basis string
}

// matches computes one hash of each cost in the file, whoever the user is, so
// that its time tells neither whether a user exists nor which hash it has.
func (f *passwordFile) matches(user, password string) bool {
	entry, matched := f.entries[user], false
	for cost, decoy := range f.decoys {
		if entry != nil && entry.cost == cost {
			matched = entry.hash.MatchesPassword(password)
		} else {
			decoy.hash.MatchesPassword(password)
		}
	}
	return matched
}

// parsePasswords reads lines of user:hash, with nginx's optional :comment. Its
// error quotes no hash.
func parsePasswords(filename string, data []byte) (*passwordFile, error) {
	text, err := textfile.Normalize(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filename, err)
	}
	file := &passwordFile{entries: map[string]*passwordEntry{}, decoys: map[int]*passwordEntry{}}
	var problems document.Problems
	for i, line := range strings.Split(string(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := file.add(line); err != nil {
			problems.Addf(document.Position{File: filename, Line: i + 1}, "%v", err)
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return file, nil
}

func (f *passwordFile) add(line string) error {
	user, rest, ok := strings.Cut(line, ":")
	if !ok {
		return errors.New("the line has no colon; write it as user:hash, or start it with # if it is a comment")
	}
	user = strings.TrimSpace(user)
	if err := authn.CheckName(user); err != nil {
		return fmt.Errorf("the user name %w; type it again", err)
	}
	hash, _, _ := strings.Cut(rest, ":")
	hash, _, _ = strings.Cut(hash, " #")
	entry, err := parseHash(strings.TrimSpace(hash))
	if err != nil {
		return fmt.Errorf("user %.100q has %w; %s", user, err, rehash)
	}
	if first := f.entries[user]; first != nil && first.basis != entry.basis {
		return fmt.Errorf("user %.100q has another password on an earlier line; remove one of them", user)
	}
	f.entries[user], f.decoys[entry.cost] = entry, entry
	return nil
}

func parseHash(hash string) (*passwordEntry, error) {
	entry := &passwordEntry{basis: digest.Of(hash).Short()}
	var err error
	switch {
	case bcryptHash.MatchString(hash):
		if entry.cost, err = bcrypt.Cost([]byte(hash)); err != nil || entry.cost > maxBcryptCost {
			return nil, fmt.Errorf("a bcrypt cost outside %d to %d", bcrypt.MinCost, maxBcryptCost)
		}
		entry.hash, err = htpasswd.AcceptBcrypt(hash)
	case apr1Hash.MatchString(hash):
		entry.hash, err = htpasswd.AcceptMd5(hash)
	default:
		return nil, fmt.Errorf("%s, and only bcrypt and $apr1$ hashes are accepted", describeHash(hash))
	}
	return entry, err
}

func describeHash(hash string) string {
	for _, scheme := range []struct{ prefix, description string }{
		{"$2x$", "a hash from a faulty bcrypt ($2x$)"},
		{"$2", "a bcrypt hash that is cut short or damaged"},
		{"$apr1$", "an $apr1$ hash that is cut short or damaged"},
		{"$$", "a hash with doubled dollar signs, as in a Compose file"},
		{"$1$", "an MD5-crypt hash"},
		{"$5$", "a SHA-256-crypt hash"},
		{"$6$", "a SHA-512-crypt hash"},
		{"$y$", "a yescrypt hash"},
		{"$argon2", "an Argon2 hash"},
		{"{SHA}", "a SHA-1 hash"},
		{"{SSHA}", "a salted SHA-1 hash"},
		{"{PLAIN}", "a plaintext password"},
	} {
		if strings.HasPrefix(hash, scheme.prefix) {
			return scheme.description
		}
	}
	switch len(hash) {
	case 0:
		return "no hash"
	case 13:
		return "a DES crypt hash or a plaintext password"
	}
	return "a plaintext password or an unknown hash"
}
