package keyring

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"io/fs"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/state"
)

// Key is one of the keys, by the name that `gatehouse rotate` takes.
type Key string

// The keys.
const (
	SigningKey Key = "signing-key"
	ClientCA   Key = "client-ca"
	ServingCA  Key = "serving-ca"
)

// Keys returns them all.
func Keys() []Key { return []Key{SigningKey, ClientCA, ServingCA} }

const signingKeyBytes = 32

func (k Key) caName() string {
	if k == ClientCA {
		return "client"
	}
	return "serving"
}

func (k Key) record() string {
	if k == SigningKey {
		return state.SigningKey
	}
	return "ca/" + k.caName()
}

// Version is one value of a key.
type Version struct {
	// ID reveals nothing. For a CA it is the pin.
	ID string
	// Secret is what the state holds: the signing key, or a CA's certificate and key.
	Secret []byte
	// The rest is set for a CA.
	CA          *certs.CA
	Certificate *x509.Certificate
	Signer      crypto.PrivateKey
}

func (k Key) generate(ctx context.Context) ([]byte, error) {
	if k == SigningKey {
		secret := make([]byte, signingKeyBytes)
		rand.Read(secret)
		return secret, nil
	}
	var made oneValue
	_, err := certs.OpenCA(ctx, &made, k.caName())
	return made.value, err
}

func (k Key) parse(ctx context.Context, secret []byte) (*Version, error) {
	if k == SigningKey {
		if len(secret) != signingKeyBytes {
			return nil, damaged(k.record())
		}
		return &Version{ID: digest.Of("the ID of " + string(secret)).Short(), Secret: secret}, nil
	}
	pair, err := pemfile.KeyPair(secret, secret)
	if err != nil {
		return nil, damaged(k.record())
	}
	ca, err := certs.OpenCA(ctx, &oneValue{value: secret}, k.caName())
	if err != nil {
		return nil, err
	}
	return &Version{ID: ca.Pin(), Secret: secret, CA: ca, Certificate: pair.Leaf, Signer: pair.PrivateKey}, nil
}

func damaged(record string) error {
	return fmt.Errorf("%w: the record %s is damaged; restore it from a backup", state.ErrUnusable, record)
}

// oneValue is as much of a storage as certs.OpenCA uses, in memory.
type oneValue struct {
	certs.Storage
	value []byte
}

func (o *oneValue) Get(context.Context, string) ([]byte, error) {
	if o.value == nil {
		return nil, fs.ErrNotExist
	}
	return o.value, nil
}

func (o *oneValue) Create(_ context.Context, _ string, value []byte) error {
	o.value = value
	return nil
}
