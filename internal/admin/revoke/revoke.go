// Package revoke tells whom a revocation would reach, so that an administrator
// is never left believing that access has ended when it has not. It only reads
// the configuration and the state.
package revoke

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// Check refuses a revocation that could match nobody.
func Check(cfg *config.Config, r credentials.Revocation) error {
	if r.TokenID != "" {
		return nil
	}
	if names := cfg.Gateway.Spec.SourceNames(); !slices.Contains(names, r.Source) {
		return fmt.Errorf("there is no source %q, so nothing was revoked; give one of %s", r.Source, strings.Join(names, ", "))
	}
	if user, ok := strings.CutPrefix(r.User, r.Source+":"); ok && r.Source != "system" {
		return fmt.Errorf("--user takes the name without its source, so nothing was revoked; give --user %q", user)
	}
	for _, source := range cfg.Gateway.Spec.Sources {
		if source.Name == r.Source && source.ServiceAccounts != nil && !strings.HasPrefix(r.User, "system:serviceaccount:") {
			return fmt.Errorf("source %s has no such user, so nothing was revoked; give --user system:serviceaccount:NAMESPACE:NAME", r.Source)
		}
	}
	return nil
}

// LookUpUser returns the other users who are known by the address that r names,
// and a warning if r may match nobody. It stands anyway, since it bars later credentials.
func LookUpUser(ctx context.Context, store state.Store, r credentials.Revocation) (users []string, doubt string) {
	if r.TokenID != "" {
		return nil, ""
	}
	if r.Source == config.BuiltinSource {
		return nil, lookUpTokenHolder(ctx, store, r)
	}
	callers, err := credentials.FindCallers(ctx, store, r.Source, r.User)
	if err != nil {
		return nil, fmt.Sprintf("cannot tell whether %q has been seen, or which users have that address: %v", r.User, err)
	}
	if len(callers) == 0 {
		return nil, fmt.Sprintf("Gatehouse has never seen %q as a user or a verified e-mail address of source %s (it remembers %d days), "+
			"so it may be that nobody has lost access; check the name against an audit record", r.User, r.Source, credentials.CallersRememberedFor/(24*time.Hour))
	}
	byName := credentials.NewRevoked([]credentials.Revocation{r})
	for _, caller := range callers {
		if !byName.Covers(&authn.Identity{Source: r.Source, User: caller.User}) {
			users = append(users, caller.User)
		}
	}
	return users, ""
}

func lookUpTokenHolder(ctx context.Context, store state.Store, r credentials.Revocation) (doubt string) {
	tokens, err := credentials.List(ctx, store)
	if err != nil {
		return fmt.Sprintf("cannot tell whether %q has a token: %v", r.User, err)
	}
	revoked := credentials.NewRevoked([]credentials.Revocation{r})
	if slices.ContainsFunc(tokens, func(t credentials.Token) bool { return revoked.Covers(t.Identity()) }) {
		return ""
	}
	return fmt.Sprintf("%q has no token or enrollment, so nobody has lost access; check the name in `gatehouse token list`, and --source", r.User)
}
