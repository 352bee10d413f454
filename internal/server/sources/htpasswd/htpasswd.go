// Package htpasswd reads the password files of nginx and Apache.
//
// It trusts the file's author. It guarantees that no error quotes a hash, and
// that checking a password takes as long for an unknown user as for a known one.
package htpasswd

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	hashes "github.com/tg123/go-htpasswd"
	"golang.org/x/crypto/bcrypt"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/textfile"
)

const (
	maxBcryptCost = 17 // as in Apache's htpasswd
	// SHA-crypt's rounds. The most takes about as long as bcrypt's.
	defaultRounds, maxRounds = 5000, 5_000_000

	rehash = "set the password again with `htpasswd -B FILE USER`, or remove the line"
)

var (
	bcryptHash = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}$`)
	md5Hash    = regexp.MustCompile(`^\$(?:apr1|1)\$[^$\s]{0,8}\$[./A-Za-z0-9]{22}$`)
	shaHash    = regexp.MustCompile(`^\$([56])\$(?:rounds=([1-9]\d{3,8})\$)?[^$\s=]{1,16}\$([./A-Za-z0-9]+)$`)
)

// File is an nginx or Apache password file.
type File struct {
	entries map[string]*Entry
	// decoys has one entry of each cost in the file.
	decoys map[hashCost]*Entry
}

// hashCost is what decides how long a hash takes.
type hashCost struct {
	scheme string
	work   int
}

// Entry is one user's password.
type Entry struct {
	Hash hashes.EncodedPasswd
	// Fingerprint ties exchanged tokens to this hash, so that a new password ends
	// them. The salt keeps it from telling anything about the password.
	Fingerprint string
	cost        hashCost
}

// Entry returns nil for a user who cannot sign in.
func (f *File) Entry(user string) *Entry { return f.entries[user] }

// Matches computes one hash of each cost in the file, whoever the user is, so
// that its time tells neither whether a user exists nor which hash it has.
func (f *File) Matches(user, password string) bool {
	entry, matched := f.entries[user], false
	for cost, decoy := range f.decoys {
		if entry != nil && entry.cost == cost {
			matched = entry.Hash.MatchesPassword(password)
		} else {
			decoy.Hash.MatchesPassword(password)
		}
	}
	return matched
}

// Parse reads lines of user:hash, with nginx's optional :comment. As in
// nginx and Apache, a line that cannot be used costs only its own user, and a
// user's first line counts. It returns such lines, and quotes no hash. A file of
// nothing else is refused, since it is probably not a password file.
func Parse(filename string, data []byte) (*File, document.Problems, error) {
	text, err := textfile.Normalize(data)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", filename, err)
	}
	p := parser{
		file:      &File{entries: map[string]*Entry{}, decoys: map[hashCost]*Entry{}},
		firstHash: map[string]string{},
	}
	var skipped document.Problems
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		if err := p.add(line); err != nil {
			skipped.Addf(document.Position{File: filename, Line: i + 1}, "%v", err)
		}
	}
	if len(skipped) > 0 && len(p.file.entries) == 0 && !p.locked {
		return nil, nil, skipped
	}
	return p.file, skipped, nil
}

type parser struct {
	file *File
	// firstHash holds what each user's first line has, usable or not.
	firstHash map[string]string
	// locked is whether a line has a locked password.
	locked bool
}

func (p *parser) add(line string) error {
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
	hash = strings.TrimSpace(hash)
	if first, repeated := p.firstHash[user]; repeated {
		if first != hash {
			return fmt.Errorf("user %.100q has another password on an earlier line, which is the one that counts; remove one of them", user)
		}
		return nil
	}
	p.firstHash[user] = hash
	if strings.HasPrefix(hash, "!") || strings.HasPrefix(hash, "*") {
		p.locked = true
		return fmt.Errorf("user %.100q is locked, and cannot sign in; %s", user, rehash)
	}
	entry, err := parseHash(hash)
	if err != nil {
		return fmt.Errorf("user %.100q cannot sign in, having %w; %s", user, err, rehash)
	}
	p.file.entries[user], p.file.decoys[entry.cost] = entry, entry
	return nil
}

func parseHash(hash string) (*Entry, error) {
	entry := &Entry{Fingerprint: digest.Of(hash).Short()}
	var err error
	switch sha := shaHash.FindStringSubmatch(hash); {
	case bcryptHash.MatchString(hash):
		entry.cost.scheme = "bcrypt"
		entry.cost.work, err = bcrypt.Cost([]byte(hash))
		if err != nil || entry.cost.work > maxBcryptCost {
			return nil, fmt.Errorf("a bcrypt cost outside %d to %d", bcrypt.MinCost, maxBcryptCost)
		}
		entry.Hash, err = hashes.AcceptBcrypt(hash)
	case md5Hash.MatchString(hash):
		entry.cost.scheme = "md5"
		entry.Hash, err = hashes.AcceptMd5(hash)
	case sha != nil && len(sha[3]) == shaLength(sha[1]):
		rounds, _ := strconv.Atoi(sha[2]) // 0 if the hash names none
		entry.cost = hashCost{scheme: sha[1], work: cmp.Or(rounds, defaultRounds)}
		if rounds > maxRounds {
			return nil, fmt.Errorf("a hash of more than %d rounds", maxRounds)
		}
		entry.Hash, err = hashes.AcceptCryptSha(hash)
	default:
		return nil, fmt.Errorf("%s, where bcrypt, $apr1$, $1$, $5$ and $6$ hashes are accepted", describeHash(hash))
	}
	return entry, err
}

// shaLength is that of the last part of a $5$ or $6$ hash.
func shaLength(scheme string) int {
	if scheme == "5" {
		return 43
	}
	return 86
}

func describeHash(hash string) string {
	for _, scheme := range []struct{ prefix, description string }{
		{"$2x$", "a hash from a faulty bcrypt ($2x$)"},
		{"$2", "a bcrypt hash that is cut short or damaged"},
		{"$apr1$", "an $apr1$ hash that is cut short or damaged"},
		{"$$", "a hash with doubled dollar signs, as in a Compose file"},
		{"$1$", "an MD5-crypt hash that is cut short or damaged"},
		{"$5$", "a SHA-256-crypt hash that is cut short or damaged"},
		{"$6$", "a SHA-512-crypt hash that is cut short or damaged"},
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
