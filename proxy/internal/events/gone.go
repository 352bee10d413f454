package events

import (
	"net/http"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Gone is why a client has to list again. It is answered with 410.
type Gone struct {
	// Reason is one of the constants below, for the metric and the audit record.
	Reason  string
	Message string
}

// The reasons for a 410.
const (
	GrantsChanged     = "grants-changed"
	NamespacesChanged = "namespaces-changed"
	ReplicasDisagree  = "replicas-disagree"
	OutOfOrder        = "out-of-order"
	OrderUnknown      = "order-unknown"
	ObjectMoved       = "object-moved"
	TooOld            = "too-old"
	Stuck             = "stuck"
	ForeignToken      = "foreign-token"
)

func (g *Gone) Error() string { return g.Message }

// Refusal returns what the client is told.
func (g *Gone) Refusal() *wire.Refusal {
	return wire.Refuse(http.StatusGone, "%s; list again", g.Message)
}
