package credentials

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
)

// Prefix starts every token that Gatehouse issues, for secret scanners.
const Prefix = "gatehouse_"

// A stored token is its prefix, its ID, an underscore and its secret. A signed
// one is its prefix and a JWT.
const (
	bearerPrefix = Prefix + "token_"
	joinPrefix   = Prefix + "join_"
	signedPrefix = protocol.SignedTokenPrefix

	idBytes = 8
)

func newID() string {
	var id [idBytes]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func isHex(text string, bytes int) bool {
	return len(text) == 2*bytes && strings.Trim(text, "0123456789abcdef") == ""
}

func isStoredID(id string) bool { return isHex(id, idBytes) }

// storedID returns the ID in a stored token.
func storedID(token string) (string, bool) {
	rest, ok := strings.CutPrefix(token, bearerPrefix)
	if !ok {
		rest, ok = strings.CutPrefix(token, joinPrefix)
	}
	id, _, _ := strings.Cut(rest, "_")
	return id, ok && isStoredID(id)
}

// Create issues a Bearer or Join token. The secret is not kept.
func Create(ctx context.Context, store state.Store, kind Kind, user string, groups []string, ttl time.Duration) (secret string, token Token, err error) {
	if ttl < time.Second {
		return "", Token{}, errors.New("every token expires; give a lifetime of at least 1s")
	}
	for _, name := range append([]string{user}, groups...) {
		if err := authn.CheckName(name); err != nil {
			return "", Token{}, fmt.Errorf("the name %.100q %w; choose another", name, err)
		}
	}
	// A server would refuse damaged state, and with it this token.
	if _, err := list[tokenRecord](ctx, store, tokensPrefix); err != nil {
		return "", Token{}, err
	}
	now := time.Now().UTC()
	token = Token{ID: newID(), Kind: kind, User: user, Groups: groups, Created: now, Expires: now.Add(ttl)}
	revocation, err := storedRevocation(ctx, store, token)
	if err != nil {
		return "", Token{}, err
	}
	if revocation != nil {
		return "", Token{}, fmt.Errorf("%s is revoked, so the token would not work; choose another name, or run `gatehouse unrevoke`", revocation)
	}

	prefix := bearerPrefix
	if kind == Join {
		prefix = joinPrefix
	}
	secret = prefix + token.ID + "_" + rand.Text()
	if err := save(ctx, store.Create, tokenRecord{Token: token, Hash: digest.Of(secret).String()}); err != nil {
		return "", Token{}, fmt.Errorf("store the token: %w", err)
	}
	return secret, token, nil
}

// List returns the tokens, oldest first, with each used join token replaced by
// its enrollment. It includes the expired ones that have not been collected.
func List(ctx context.Context, store state.Store) ([]Token, error) {
	byID := map[string]Token{}
	for _, prefix := range []string{tokensPrefix, enrollmentsPrefix} {
		records, err := list[tokenRecord](ctx, store, prefix)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			byID[r.ID] = r.Token
		}
	}
	tokens := make([]Token, 0, len(byID))
	for _, token := range byID {
		tokens = append(tokens, token)
	}
	slices.SortFunc(tokens, func(a, b Token) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return tokens, nil
}

// LastIssued returns the key behind each enrollment, by its ID.
func LastIssued(ctx context.Context, store state.Store) (map[string]*Issued, error) {
	records, err := list[tokenRecord](ctx, store, enrollmentsPrefix)
	issued := make(map[string]*Issued, len(records))
	for _, r := range records {
		issued[r.ID] = &r.Issued
	}
	return issued, err
}

// Collect deletes the tokens that expired before a time, and their
// revocations. Any number of replicas may run it at once.
func Collect(ctx context.Context, store state.Store, before time.Time) (deleted int, err error) {
	// In this order, a token that a listed revocation names is listed too.
	revocations, err := Revocations(ctx, store)
	if err != nil {
		return 0, err
	}
	var keys []string
	kept := map[string]bool{}
	// An enrollment is what marks its join token as used, so it must go last.
	for _, prefix := range []string{tokensPrefix, enrollmentsPrefix} {
		records, err := list[tokenRecord](ctx, store, prefix)
		if err != nil {
			return 0, err
		}
		for _, r := range records {
			kept[r.ID] = kept[r.ID] || r.Expires.After(before)
			if !kept[r.ID] {
				keys = append(keys, r.key())
			}
		}
	}
	for _, r := range revocations {
		if !r.Expires.IsZero() && r.Expires.Before(before) && !kept[r.TokenID] {
			keys = append(keys, r.key())
		}
	}
	for _, key := range keys {
		switch err := store.Delete(ctx, key); {
		case err == nil:
			deleted++
		case !errors.Is(err, state.ErrNotFound):
			return deleted, fmt.Errorf("delete %s: %w", key, err)
		}
	}
	return deleted, nil
}
