package openid

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// fetchCooldown spaces the fetches that tokens cause, since anybody can send one.
const fetchCooldown = 2 * time.Second

// KeyRingOptions describe a KeyRing.
type KeyRingOptions struct {
	// Source names the issuer in messages.
	Source string
	Issuer Issuer
	// KeysURL, if set, spares the discovery before each fetch.
	KeysURL string
	// Fetched, if set, is called after each successful fetch with a key set that
	// Restore takes, and whether a key was withdrawn. It must not block.
	Fetched func(keySet []byte, withdrawn bool)
	// Logger is told of failed fetches. It may be nil.
	Logger *slog.Logger
}

// KeyRing holds an issuer's keys and fetches them. While the issuer is
// unreachable its last keys hold.
type KeyRing struct {
	options KeyRingOptions
	fetches singleflight.Group

	mu        sync.Mutex
	set       keySet // replaced, never changed
	loaded    bool
	failure   error // of the last fetch
	demanded  bool  // a fetch that a token asked for is under way
	coolUntil time.Time
}

// NewKeyRing returns an empty KeyRing without contacting the issuer.
func NewKeyRing(options KeyRingOptions) *KeyRing {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler)).With("source", options.Source)
	return &KeyRing{options: options}
}

func (k *KeyRing) current() keySet {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.set
}

// Probe fetches the keys, and says what is wrong if none can be used.
func (k *KeyRing) Probe(ctx context.Context) error {
	if err := k.Refresh(ctx); err != nil {
		return err
	}
	if len(k.current().keys) == 0 {
		return errors.New("the issuer publishes no usable signing key; give it an EC, Ed25519 or RSA key of at least 2048 bits")
	}
	return nil
}

// signerOf returns the key that signed a token, and fetches the keys if no known one did.
func (k *KeyRing) signerOf(ctx context.Context, token *Token) (*Key, *Refusal) {
	if key := k.current().signerOf(token); key != nil {
		return key, nil
	}
	failure := k.refreshOnDemand(ctx)
	set := k.current()
	if key := set.signerOf(token); key != nil {
		return key, nil
	}

	id, source := token.header().KeyID, k.options.Source
	known := slices.ContainsFunc(set.keys, func(key *Key) bool { return key.jwk.KeyID == id })
	if failure != nil && !known {
		refusal := refuse(Unavailable, "the keys of source %s cannot be fetched from its issuer; try again later", source)
		refusal.Cause = failure
		return nil, refusal
	}
	if why := set.unusable[id]; why != nil && !known {
		return nil, refuse(BadSignature, "the token names the key %.100q of source %s, which %v; have the key replaced at the issuer", id, source, why)
	}
	return nil, refuse(BadSignature, "the token is not signed by a current key of source %s; get a new token", source)
}

// refreshOnDemand joins a fetch under way, or starts one if the cooldown is
// over. Otherwise it returns the outcome of the last.
func (k *KeyRing) refreshOnDemand(ctx context.Context) error {
	k.mu.Lock()
	if now := time.Now(); now.After(k.coolUntil) {
		k.demanded, k.coolUntil = true, now.Add(fetchCooldown)
	}
	demanded, failure := k.demanded, k.failure
	k.mu.Unlock()
	if !demanded {
		return failure
	}
	return k.Refresh(ctx)
}

// Refresh fetches the keys, once for all who ask at the same time. The fetch
// goes on if ctx ends, for the others' sake, but no longer than fetchTimeout.
func (k *KeyRing) Refresh(ctx context.Context) error {
	result := k.fetches.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		set, err := k.fetch(ctx)
		if err != nil {
			k.noteFailure(err)
			return nil, err
		}
		k.install(set)
		return nil, nil
	})
	select {
	case r := <-result:
		return r.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *KeyRing) fetch(ctx context.Context) (keySet, error) {
	address := k.options.KeysURL
	if address == "" {
		metadata, err := k.options.Issuer.Discover(ctx)
		if err != nil {
			return keySet{}, err
		}
		address = metadata.KeysURL
	}
	body, err := k.options.Issuer.get(ctx, address)
	if err != nil {
		return keySet{}, err
	}
	return parseKeySet(body)
}

func (k *KeyRing) noteFailure(failure error) {
	k.mu.Lock()
	previous, kept := k.failure, len(k.set.keys)
	k.failure, k.demanded = failure, false
	k.mu.Unlock()
	if previous == nil || previous.Error() != failure.Error() {
		k.options.Logger.Warn("cannot fetch the issuer's keys", "error", failure, "keys_kept", kept)
	}
}

// install keeps the Key of each unchanged key, and marks the missing ones withdrawn.
func (k *KeyRing) install(set keySet) {
	k.mu.Lock()
	before, failed := k.set.keys, k.failure != nil
	for i, key := range set.keys {
		if at := slices.IndexFunc(before, func(old *Key) bool { return old.encoded == key.encoded }); at >= 0 {
			set.keys[i] = before[at]
		}
	}
	k.set, k.loaded = set, true
	k.failure, k.demanded = nil, false
	k.mu.Unlock()

	if failed {
		k.options.Logger.Info("the issuer answers again", "keys", len(set.keys))
	}
	withdrawn := false
	for _, key := range before {
		if !slices.Contains(set.keys, key) {
			key.withdrawn.Store(true)
			withdrawn = true
		}
	}
	if k.options.Fetched != nil {
		k.options.Fetched(set.encode(), withdrawn)
	}
}

// Restore installs a key set from Fetched, unless there are newer keys.
func (k *KeyRing) Restore(data []byte) error {
	set, err := parseKeySet(data)
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.loaded {
		k.set, k.loaded = set, true
	}
	return nil
}
