package endpoints

import (
	"encoding/json"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// keyQuestions bounds the audit records of a route that counts against no tenant.
type keyQuestions struct {
	byCaller *ration.Limiter
	all      *rate.Limiter
}

func newKeyQuestions() keyQuestions {
	return keyQuestions{byCaller: ration.NewLimiter(2*time.Second, 60), all: rate.NewLimiter(100, 2000)}
}

// keys tells a client what it must do to follow a rotation, and notes whether it has.
func (h *Handler) keys(r *request) (*protocol.KeysResponse, error) {
	caller := credentials.UserOfKey(r.caller.Identity)
	if !h.keyQuestions.byCaller.Allow(caller) || !h.keyQuestions.all.Allow() {
		return nil, tooMany("the keys are being asked for too often", 2*time.Second)
	}
	var body protocol.KeysRequest
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return nil, unreadableBody(err, `send {"trusts": ["sha256:HEX"]}, or {}`)
	}
	authority := h.sources.Authority()
	answer := &protocol.KeysResponse{Renew: authority.ShouldRenew(r.Request)}
	ring := authority.Keys().Ring(keyring.ServingCA)
	if ring == nil {
		return answer, nil
	}
	answer.ServingCA, answer.ReplacedCAs = string(ring.Target().CA.PEM()), ring.Replaced
	if ring.Old == nil || ring.Staged {
		return answer, nil
	}
	answer.OutgoingCA = ring.Old.ID
	trusted := ring.Old
	if slices.Contains(body.Trusts, ring.New.ID) {
		trusted = ring.New
	}
	authority.Keys().NoteUse(keyring.ServingCA, caller, trusted.ID)
	return answer, nil
}
