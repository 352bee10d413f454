package audit

import (
	"maps"
	"net/http"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	"gatehouse.dev/gatehouse/authn"
)

// Change is a change of access, such as a new token or a removed tenant. It is
// stored as JSON on its way to the log, so its fields keep their names.
type Change struct {
	By Author `json:"by"`
	// Verb, Resource and Name say what is done to what, as in revoke users corp:alice.
	Verb     string `json:"verb"`
	Resource string `json:"resource"`
	Name     string `json:"name,omitempty"`
	// Details become annotations under gatehouse.dev/. Empty ones are left out.
	Details map[string]string `json:"details,omitempty"`
	// Failure is why the change was not made, or not wholly.
	Failure string `json:"failure,omitempty"`
}

// Author is who made a change.
type Author struct {
	Source       string       `json:"source"`
	User         string       `json:"user"`
	Groups       []string     `json:"groups,omitempty"`
	Email        string       `json:"email,omitempty"`
	CredentialID string       `json:"credentialID,omitempty"`
	Addresses    []netip.Addr `json:"addresses,omitempty"`
	// Operator is the person behind a shared account, on that account's word.
	Operator string `json:"operator,omitempty"`
}

// Author returns the request's verified caller.
func (r *Record) Author() Author {
	if r == nil || r.user == nil {
		return Author{Source: "system", User: "anonymous"}
	}
	id := r.user
	return Author{Source: id.Source, User: id.User, Groups: id.Groups, Email: id.Email, CredentialID: id.CredentialID, Addresses: r.Addresses}
}

// ProcessOwner returns the account that runs this process, as host/HOST:USER.
// No source's name has a slash, so no caller can have such a name.
func ProcessOwner() Author {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	owner := Author{Source: "host/" + host, User: strconv.Itoa(os.Getuid())}
	// A container's user often has no name. Current would then believe $USER.
	if account, err := user.LookupId(owner.User); err == nil {
		owner.User = account.Username
	} else if account, err := user.Current(); err == nil && os.Getuid() < 0 {
		owner.User = account.Username // Windows has no numbers
	}
	return owner
}

// ChangeEvent is one stage of a Change. Both stages have the same ID.
type ChangeEvent struct {
	Change
	ID    string    `json:"id"`
	Begun time.Time `json:"begun"`
	// Ended is zero in the event that is written ahead of the change.
	Ended time.Time `json:"ended,omitzero"`
}

// Begin returns the event that announces the change.
func (c Change) Begin() ChangeEvent {
	return ChangeEvent{Change: c, ID: uuid.NewString(), Begun: time.Now().UTC()}
}

// Made returns the only event of a change that has just been made.
func (c Change) Made() ChangeEvent {
	event := c.Begin()
	event.Ended = event.Begun
	return event
}

// Time is when the event happened.
func (e ChangeEvent) Time() time.Time {
	if e.Ended.IsZero() {
		return e.Begun
	}
	return e.Ended
}

// AddChange queues an event. It is never dropped, however full the log is.
func (l *Log) AddChange(e ChangeEvent) {
	by := e.By
	r := &Record{
		ID: e.ID, Received: e.Begun, Verb: e.Verb, Addresses: by.Addresses, Code: http.StatusOK,
		Object: ObjectRef{APIGroup: "gatehouse.dev", Resource: e.Resource, Name: e.Name},
		user:   &authn.Identity{Source: by.Source, User: by.User, Groups: by.Groups, Email: by.Email, CredentialID: by.CredentialID},
	}
	r.Annotate("gatehouse.dev/change", e.Verb+" "+e.Resource)
	if by.Operator != "" {
		r.Annotate("gatehouse.dev/operator", by.Operator)
	}
	for _, key := range slices.Sorted(maps.Keys(e.Details)) {
		if e.Details[key] != "" {
			r.Annotate(annotationPrefix+key, e.Details[key])
		}
	}
	if e.Failure != "" {
		r.Code = http.StatusInternalServerError
		r.Annotate("gatehouse.dev/failure", e.Failure)
	}
	stage := stageComplete
	if e.Ended.IsZero() {
		stage = stageReceived
	}
	l.addAt(r, stage, e.Time(), nil)
}

const annotationPrefix = "gatehouse.dev/"
