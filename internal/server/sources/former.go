package sources

import (
	"net/http"
	"slices"

	"gatehouse.dev/gatehouse/authn"
)

// maxFormerFiles covers the reloads that can pass before a stream is judged again.
const maxFormerFiles = 16

// formerFiles are the token files that reloads have replaced, newest first.
// They refuse a withdrawn token before it reaches TokenReview, where an outage
// or a flood would pass for doubt and leave its streams open for good.
type formerFiles []authn.Authenticator

// after adds the token files that one Set has and the next does not.
func (f formerFiles) after(previous, next *Set) formerFiles {
	for _, s := range previous.sources {
		now := next.byName[s.Name]
		replaced := now == nil || now.fingerprint != s.fingerprint
		if s.TokenFile != nil && replaced {
			f = slices.Concat(formerFiles{s.authenticator}, f[:min(len(f), maxFormerFiles-1)])
		}
	}
	return f
}

func (f formerFiles) Authenticate(r *http.Request) (*authn.Identity, error) {
	for _, file := range f {
		if _, err := file.Authenticate(r); err == nil {
			return nil, &authn.Error{Reason: authn.ReasonUnknown, Message: "no source knows this bearer token any more; ask for a new one"}
		}
	}
	return nil, authn.ErrNoCredential
}
