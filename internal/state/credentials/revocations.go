package credentials

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
)

// ErrNotRevoked means that Unrevoke found nothing to undo.
var ErrNotRevoked = errors.New("not revoked")

// ParseID returns the credential ID that text is: one from `token list` or from
// an audit record. Given a whole stored token, as after a leak, it returns its ID.
func ParseID(text string) (string, error) {
	text = strings.TrimSpace(text)
	if id, ok := storedID(text); ok {
		return id, nil
	}
	kind, sum, _ := strings.Cut(text, ":")
	exchanged := kind == exchangeKind && isStoredID(sum)
	fromSource := (kind == "jwt" || kind == "cert") && isHex(sum, 12)
	if isStoredID(text) || exchanged || fromSource {
		return text, nil
	}
	// The text is not quoted: it may be a token.
	return "", errors.New("that is not a token's ID; take one from `gatehouse token list`, or the credential ID from an audit record")
}

// Revoke records r durably, and returns it as stored.
func Revoke(ctx context.Context, store state.Store, r Revocation) (Revocation, error) {
	if err := authn.CheckName(r.User); r.TokenID == "" && err != nil {
		return r, fmt.Errorf("the user name %.100q %w, so no caller has it; copy it from an audit record", r.User, err)
	}
	// A server reads revocations all or nothing, so beside a damaged one this
	// would be acknowledged and never take effect.
	existing, err := Revocations(ctx, store)
	if err != nil {
		return r, err
	}
	for _, earlier := range existing {
		if earlier.subject() == r.subject() {
			r.Users = slices.Concat(r.Users, earlier.Users)
		}
	}
	r.Users = slices.Compact(slices.Sorted(slices.Values(r.Users)))
	r.Created = time.Now().UTC()
	if isStoredID(r.TokenID) {
		token, err := get[tokenRecord](ctx, store, enrollmentsPrefix+r.TokenID)
		if errors.Is(err, state.ErrNotFound) {
			token, err = get[tokenRecord](ctx, store, tokensPrefix+r.TokenID)
		}
		if errors.Is(err, state.ErrNotFound) {
			return r, fmt.Errorf("no token has the ID %s; `gatehouse token list` shows them", r.TokenID)
		} else if err != nil {
			return r, fmt.Errorf("read token %s: %w", r.TokenID, err)
		}
		r.Source, r.User, r.Expires = config.BuiltinSource, token.User, token.Expires
	}
	if err := save(ctx, store.Put, r); err != nil {
		return r, fmt.Errorf("store the revocation: %w", err)
	}
	return r, nil
}

// Unrevoke removes the revocation of what r names. It is an error if an
// address's revocation goes on covering that user.
func Unrevoke(ctx context.Context, store state.Store, r Revocation) error {
	err := store.Delete(ctx, r.key())
	absent := errors.Is(err, state.ErrNotFound)
	if err != nil && !absent {
		return fmt.Errorf("remove the revocation: %w", err)
	}
	// Removing a revocation needs none of the others to be readable.
	others, _ := Revocations(ctx, store)
	for _, other := range others {
		if NewRevoked([]Revocation{other})[r.subject()] {
			return fmt.Errorf("%s stays revoked through the address %s; unrevoke that too", r, other.User)
		}
	}
	if absent {
		return fmt.Errorf("%s is %w; `gatehouse revoke --list` shows what is", r, ErrNotRevoked)
	}
	return nil
}

// Revocations returns those in force, oldest first.
func Revocations(ctx context.Context, store state.Store) ([]Revocation, error) {
	revocations, err := list[Revocation](ctx, store, revocationsPrefix)
	slices.SortFunc(revocations, func(a, b Revocation) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.String(), b.String()))
	})
	return revocations, err
}

// Revoked is a set of revocations, ready for matching.
type Revoked map[subject]bool

// NewRevoked indexes revocations.
func NewRevoked(revocations []Revocation) Revoked {
	revoked := make(Revoked, len(revocations))
	for _, r := range revocations {
		revoked[r.subject()] = true
		for _, user := range r.Users {
			revoked[userSubject(r.Source, user)] = true
		}
	}
	return revoked
}

// Covers reports whether id's user, verified address or credential is revoked.
func (r Revoked) Covers(id *authn.Identity) bool {
	if len(r) == 0 {
		return false
	}
	byAddress := id.Email != "" && r[userSubject(id.Source, id.Email)]
	byCredential := id.CredentialID != "" && r[subject{tokenID: id.CredentialID}]
	return r[userSubject(id.Source, id.User)] || byAddress || byCredential
}

// Identity returns the caller that t stands for.
func (t Token) Identity() *authn.Identity {
	return &authn.Identity{Source: config.BuiltinSource, User: t.User, Groups: t.Groups, Expires: t.Expires, CredentialID: t.ID}
}

// storedRevocation asks the store itself, which is ahead of any server's copy.
func storedRevocation(ctx context.Context, store state.Store, t Token) (*Revocation, error) {
	for _, s := range []subject{userSubject(config.BuiltinSource, t.User), {tokenID: t.ID}} {
		r, err := get[Revocation](ctx, store, s.key())
		if err == nil {
			return &r, nil
		} else if !errors.Is(err, state.ErrNotFound) {
			return nil, fmt.Errorf("read the revocations: %w", err)
		}
	}
	return nil, nil
}

// InUse reports whether a server is known to have started on the store.
func InUse(ctx context.Context, store state.Store) bool {
	_, err := store.Get(ctx, signingKeyName)
	return err == nil
}
