package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// pollInterval is also longer than an approval takes to reach the other replicas.
const pollInterval = time.Second

// AwaitAnswer returns the request once it is no longer pending. It outlasts an
// outage, until the request would have expired.
func (c *Caller) AwaitAnswer(ctx context.Context, request *protocol.AccessRequest) (*protocol.AccessRequest, error) {
	// By the server's clock alone, which may differ from this machine's.
	giveUp := time.Now().Add(request.Until.Sub(request.Created))
	var previous error
	for request.Status == protocol.AccessPending {
		if err := pause(ctx); err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		latest, err := c.AccessRequest(attempt, request.ID)
		cancel()
		// After one 401 a kubeconfig's plugin fetches a new token.
		refusedTwice := Unauthorized(err) && Unauthorized(previous)
		switch {
		case err == nil:
			request = latest
		case isFinal(err) || refusedTwice || time.Now().After(giveUp):
			return nil, err
		}
		previous = err
	}
	if request.Status == protocol.AccessApproved {
		return request, pause(ctx) // so that the next command works on any replica
	}
	return request, nil
}

func isFinal(err error) bool {
	refusal, refused := errors.AsType[*Refusal](err)
	return refused && (refusal.Status == http.StatusNotFound || refusal.Status == http.StatusForbidden || refusal.Status == http.StatusBadRequest)
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pollInterval):
		return nil
	}
}
