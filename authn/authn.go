package authn

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// An Authenticator recognises one kind of credential.
type Authenticator interface {
	// Authenticate returns who sent r. It returns ErrNoCredential if r holds
	// nothing that this source would have issued, so that the next source is
	// tried, and an *Error for a credential of its own that it refuses or
	// cannot verify. Any other error counts as an unavailable verifier.
	//
	// It is called concurrently, and again for an open stream after a reload.
	// It must not change r or read its body. The Identity may be shared
	// between requests, so nobody changes it afterwards.
	Authenticate(r *http.Request) (*Identity, error)
}

// Identity is a verified caller.
type Identity struct {
	// Source is the name of the configured source that vouches for the caller.
	// Users and groups mean something only within their source.
	Source string
	User   string
	Groups []string
	// Email is the caller's address if the source says that it is verified, and
	// otherwise empty. Revocations match it, and audit records carry it.
	Email string
	// Claims holds a token's claims for members to match, by name or, when
	// nested, by JSON pointer. Numbers and booleans are in their JSON form.
	Claims map[string][]string
	// Expires is when the credential ends; zero if it does not.
	Expires time.Time
	// CredentialID names the credential without revealing it, for audit
	// records and revocation. It may be empty.
	CredentialID string
	// Note is a remark for denials, such as that the token had no groups claim.
	Note string
}

// String returns SOURCE:USER, the caller's name in audit records and refusals.
func (id *Identity) String() string { return id.Source + ":" + id.User }

// ErrNoCredential means that a request holds no credential for a source.
var ErrNoCredential = errors.New("no credential for this source")

// Reason classifies a failed authentication. It is a metric label, so the
// set is small and fixed.
type Reason string

// The reasons. Unavailable is answered with 503 and all others with 401.
const (
	ReasonMissing     Reason = "missing"     // no credential at all
	ReasonBasic       Reason = "basic"       // Basic auth on the API
	ReasonMalformed   Reason = "malformed"   // not a credential's shape
	ReasonUnknown     Reason = "unknown"     // no source knows it
	ReasonIssuer      Reason = "issuer"      // a token from an issuer that is not configured
	ReasonSignature   Reason = "signature"   // a bad signature or certificate chain
	ReasonAudience    Reason = "audience"    // meant for another service
	ReasonExpired     Reason = "expired"     // past its end, or before its start
	ReasonClaims      Reason = "claims"      // a required claim is missing or wrong
	ReasonIdentity    Reason = "identity"    // a name that is not safe to forward
	ReasonRevoked     Reason = "revoked"     // ended by an administrator
	ReasonUnavailable Reason = "unavailable" // the verifier cannot be reached
)

// Error is a failed authentication.
type Error struct {
	Reason Reason
	// Message is shown to the caller. It holds no credential.
	Message string
	// Cause is for the operator's log only. It may be nil.
	Cause error
}

func (e *Error) Error() string {
	if e.Cause == nil {
		return e.Message
	}
	return fmt.Sprintf("%s: %v", e.Message, e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }
