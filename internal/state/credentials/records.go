package credentials

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// The store's keys. An enrollment has the ID of the join token that it used.
const (
	tokensPrefix      = "tokens/"
	enrollmentsPrefix = "enrollments/"
	revocationsPrefix = "revocations/"
	signingKeyName    = state.SigningKey
)

// Kind is what a token is good for.
type Kind string

// The kinds of Token.
const (
	Bearer     Kind = "bearer"     // API requests
	Join       Kind = "join"       // one enrollment
	Enrollment Kind = "enrollment" // a join token that has been used, and all that is renewed from it
)

// Token describes a token that `token create` issued.
type Token struct {
	ID      string    `json:"id"`
	Kind    Kind      `json:"kind"`
	User    string    `json:"user"`
	Groups  []string  `json:"groups,omitempty"`
	Created time.Time `json:"created"`
	// Expires is, for an Enrollment, when its newest credential ends.
	Expires time.Time `json:"expires"`
}

// tokenRecord is a Token in the store.
type tokenRecord struct {
	Token
	Hash   string `json:"sha256,omitempty"`
	Issued Issued `json:"issued,omitzero"`
}

// Issued names the key behind an enrollment's newest credential. It is zero if
// a version without rotation issued that.
type Issued struct {
	Key     keyring.Key `json:"key"`
	Version string      `json:"version"`
}

// Revocation ends a user of a source, by name or verified address, or, if TokenID is set, one credential.
type Revocation struct {
	Source string `json:"source,omitempty"`
	User   string `json:"user,omitempty"`
	// Users are those who were known to have User as their verified address.
	// They are revoked too, since a person can ask for a token without it.
	Users   []string  `json:"users,omitempty"`
	TokenID string    `json:"tokenID,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Created time.Time `json:"created"`
	// Expires is when the revoked token would have ended, if that is known.
	Expires time.Time `json:"expires,omitzero"`
}

// String names what is revoked.
func (r Revocation) String() string {
	if r.TokenID != "" {
		return "token " + r.TokenID
	}
	return "user " + r.Source + ":" + r.User
}

// subject is what a revocation matches.
type subject struct{ source, user, tokenID string }

// userSubject ignores case. Directories do too, so otherwise a revoked user
// could come back through a gateway by typing the name another way.
func userSubject(source, user string) subject {
	return subject{source: source, user: strings.ToLower(user)}
}

func (r Revocation) subject() subject {
	if r.TokenID != "" {
		return subject{tokenID: r.TokenID}
	}
	return userSubject(r.Source, r.User)
}

func (s subject) key() string {
	if s.tokenID != "" {
		return revocationsPrefix + "tokens/" + digest.Of(s.tokenID).String()
	}
	return revocationsPrefix + "users/" + digest.Of(s.source+"\x00"+s.user).String()
}

// A record knows the key that it belongs under, which shows that it is whole.
type record interface{ key() string }

func (r Revocation) key() string { return r.subject().key() }

func (t tokenRecord) key() string {
	if t.Kind == Enrollment {
		return enrollmentsPrefix + t.ID
	}
	return tokensPrefix + t.ID
}

func decode[T record](key string, value []byte) (T, error) {
	var decoded T
	if err := json.Unmarshal(value, &decoded); err != nil || decoded.key() != key {
		return decoded, fmt.Errorf("%w: the record %s is damaged; restore the state from a backup", state.ErrUnusable, key)
	}
	return decoded, nil
}

func decodeAll[T record](values map[string][]byte) ([]T, error) {
	records := make([]T, 0, len(values))
	for key, value := range values {
		decoded, err := decode[T](key, value)
		if err != nil {
			return nil, err
		}
		records = append(records, decoded)
	}
	return records, nil
}

func get[T record](ctx context.Context, store state.Store, key string) (T, error) {
	value, err := store.Get(ctx, key)
	if err != nil {
		var none T
		return none, err
	}
	return decode[T](key, value)
}

func list[T record](ctx context.Context, store state.Store, prefix string) ([]T, error) {
	values, err := store.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", strings.TrimSuffix(prefix, "/"), err)
	}
	return decodeAll[T](values)
}

// save stores r with write, which is a store's Create or Put.
func save(ctx context.Context, write func(context.Context, string, []byte) error, r record) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return write(ctx, r.key(), value)
}
