// Package rotate tells who has not followed a rotation, so that an administrator
// knows whom its end shuts out. It only reads the state. When in doubt it lists a caller.
package rotate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// Straggler is a caller who may still depend on a key's old version.
type Straggler struct {
	Key keyring.Key `json:"key"`
	// Caller is SOURCE:USER, and ID that of its token or enrollment.
	Caller string `json:"caller"`
	ID     string `json:"id,omitempty"`
	Why    string `json:"why"`
}

// candidate is a caller whose credential may still work.
type candidate struct {
	id *authn.Identity
	// issued is set for an enrollment.
	issued *credentials.Issued
}

// Behind returns who depends on ring's old version. Uses are those of its overlap.
func Behind(ctx context.Context, spec config.GatewaySpec, store state.Store, ring *keyring.Ring, uses keyring.Uses) ([]Straggler, error) {
	candidates, err := candidates(ctx, spec, store)
	if err != nil {
		return nil, err
	}
	var behind []Straggler
	for _, c := range candidates {
		if why := c.whyBehind(ring, uses); why != "" {
			behind = append(behind, Straggler{Key: ring.Key, Caller: c.id.String(), ID: c.id.CredentialID, Why: why})
		}
	}
	slices.SortFunc(behind, func(a, b Straggler) int { return cmp.Or(cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.ID, b.ID)) })
	return slices.Compact(behind), nil
}

func (c candidate) whyBehind(ring *keyring.Ring, uses keyring.Uses) string {
	seen, usedNew := uses.Of(credentials.UserOfKey(c.id))
	usedOld := !seen.IsZero() && !usedNew
	when := seen.UTC().Format(time.RFC3339)
	switch {
	case ring.Key == keyring.ServingCA && usedOld:
		return "had only the old CA at " + when
	case ring.Key == keyring.ServingCA && !usedNew:
		return "is not known to have the new CA"
	case ring.Key == keyring.ServingCA:
		return ""
	case c.issued != nil && c.issued.Key == "":
		return "has not renewed since Gatehouse was upgraded"
	case c.issued != nil && c.issued.Key == ring.Key && c.issued.Version != ring.New.ID:
		return "has not renewed"
	case usedOld:
		return "used a credential from the old one at " + when
	}
	return ""
}

func candidates(ctx context.Context, spec config.GatewaySpec, store state.Store) ([]candidate, error) {
	tokens, err := credentials.List(ctx, store)
	if err != nil {
		return nil, err
	}
	issued, err := credentials.LastIssued(ctx, store)
	if err != nil {
		return nil, err
	}
	var found []candidate
	for _, token := range tokens {
		if time.Now().Before(token.Expires) {
			found = append(found, candidate{id: token.Identity(), issued: issued[token.ID]})
		}
	}
	for _, source := range spec.Sources {
		callers, err := credentials.KnownCallers(ctx, store, source.Name)
		if err != nil {
			return nil, err
		}
		for _, caller := range callers {
			found = append(found, candidate{id: &authn.Identity{Source: source.Name, User: caller.User, Email: caller.Email}})
		}
	}
	revocations, err := credentials.Revocations(ctx, store)
	if err != nil {
		return nil, err
	}
	revoked := credentials.NewRevoked(revocations)
	return slices.DeleteFunc(found, func(c candidate) bool { return revoked.Covers(c.id) }), nil
}
