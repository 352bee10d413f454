package approvals

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/protocol"
)

const idBytes = 8

// NewID returns the ID for a new request.
func NewID() string {
	id := make([]byte, idBytes)
	rand.Read(id)
	return hex.EncodeToString(id)
}

// IsID reports whether text has the form of a request's ID.
func IsID(text string) bool {
	id, err := hex.DecodeString(text)
	return err == nil && len(id) == idBytes && hex.EncodeToString(id) == text
}

// Person is a verified caller, as far as revocations tell callers apart.
type Person struct {
	Source       string `json:"source"`
	User         string `json:"user"`
	Email        string `json:"email,omitempty"`
	CredentialID string `json:"credentialID,omitempty"`
}

// PersonOf returns what is kept of a caller.
func PersonOf(id *authn.Identity) Person {
	return Person{Source: id.Source, User: id.User, Email: id.Email, CredentialID: id.CredentialID}
}

// Identity returns the caller, without groups or claims.
func (p Person) Identity() *authn.Identity {
	return &authn.Identity{Source: p.Source, User: p.User, Email: p.Email, CredentialID: p.CredentialID}
}

// Is reports whether id is the same user of the same source.
func (p Person) Is(id *authn.Identity) bool { return p.Source == id.Source && p.User == id.User }

// String returns SOURCE:USER, or "" for the zero Person, which is Gatehouse itself.
func (p Person) String() string {
	if p == (Person{}) {
		return ""
	}
	return p.Identity().String()
}

// Request is what somebody asked for.
type Request struct {
	ID        string        `json:"id"`
	Requester Person        `json:"requester"`
	Cluster   string        `json:"cluster,omitempty"`
	Tenant    string        `json:"tenant"`
	Profile   string        `json:"profile,omitempty"`
	Duration  time.Duration `json:"duration"`
	Reason    string        `json:"reason"`
	// Offers are the keys of the members under which the requester could ask.
	Offers  []string  `json:"offers"`
	Created time.Time `json:"created"`
	// AnswerBy is when it can no longer be approved.
	AnswerBy time.Time `json:"answerBy"`
}

// Answer settles a pending request.
type Answer struct {
	ID string `json:"id"`
	// Verdict is approved, denied or withdrawn.
	Verdict protocol.AccessStatus `json:"verdict"`
	By      Person                `json:"by,omitzero"`
	At      time.Time             `json:"at"`
	Note    string                `json:"note,omitempty"`
	// Offers are those of the request's that this approver could approve.
	Offers  []string  `json:"offers,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// End closes an approval.
type End struct {
	ID   string    `json:"id"`
	By   Person    `json:"by,omitzero"`
	At   time.Time `json:"at"`
	Note string    `json:"note,omitempty"`
}

// Case is a request with what has become of it.
type Case struct {
	Request
	Answer *Answer
	End    *End
}

// Status returns where the case stands at a time.
func (c Case) Status(now time.Time) protocol.AccessStatus {
	switch {
	case c.Answer == nil && now.Before(c.AnswerBy):
		return protocol.AccessPending
	case c.Answer == nil:
		return protocol.AccessExpired
	case c.Answer.Verdict != protocol.AccessApproved:
		return c.Answer.Verdict
	case c.End == nil && now.Before(c.Answer.Expires):
		return protocol.AccessApproved
	}
	return protocol.AccessEnded
}

// Open reports whether the case is pending or in force.
func (c Case) Open(now time.Time) bool {
	status := c.Status(now)
	return status == protocol.AccessPending || status == protocol.AccessApproved
}

// Join returns all that either of two readings of one case has.
func (c Case) Join(other Case) Case {
	return Case{Request: c.Request, Answer: cmp.Or(c.Answer, other.Answer), End: cmp.Or(c.End, other.End)}
}

// Over returns a time from which the case grants nothing, even to a reader that lacks its end.
func (c Case) Over() time.Time {
	if c.Answer != nil && c.Answer.Expires.After(c.AnswerBy) {
		return c.Answer.Expires
	}
	return c.AnswerBy
}
