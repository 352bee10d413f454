package endpoints

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// The error codes of RFC 6749.
const (
	codeInvalidRequest   = "invalid_request"
	codeInvalidClient    = "invalid_client"
	codeUnsupportedGrant = "unsupported_grant_type"
	codeUnavailable      = "temporarily_unavailable"
)

// refusal is an answer other than 200.
type refusal struct {
	status      int
	code        string
	description string
	retryAfter  time.Duration
	cause       error // for the log only
}

func (r *refusal) Error() string { return r.description }

func badRequest(format string, args ...any) *refusal {
	return &refusal{status: http.StatusBadRequest, code: codeInvalidRequest, description: fmt.Sprintf(format, args...)}
}

func unauthorized(format string, args ...any) *refusal {
	return &refusal{status: http.StatusUnauthorized, code: codeInvalidClient, description: fmt.Sprintf(format, args...)}
}

func tooMany(what string, wait time.Duration) *refusal {
	wait = time.Duration(math.Ceil(wait.Seconds())) * time.Second
	return &refusal{status: http.StatusTooManyRequests, code: codeUnavailable, retryAfter: wait,
		description: fmt.Sprintf("%s; try again in %s", what, wait)}
}

func unavailable(description string, cause error) *refusal {
	return &refusal{status: http.StatusServiceUnavailable, code: codeUnavailable, description: description, cause: cause}
}

func unreadableBody(err error, remedy string) *refusal {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &refusal{status: http.StatusRequestEntityTooLarge, code: codeInvalidRequest, description: "the body is larger than 64 KiB; " + remedy}
	}
	// The parser's error is left out, since it may quote a password.
	return badRequest("the body cannot be read; %s", remedy)
}

func asRefusal(err error) *refusal {
	if answer, ok := errors.AsType[*refusal](err); ok {
		return answer
	}
	if failure, ok := errors.AsType[*authn.Error](err); ok {
		if failure.Reason == authn.ReasonUnavailable {
			return unavailable(failure.Message, failure.Cause)
		}
		return unauthorized("%s", failure.Message)
	}
	if errors.Is(err, credentials.ErrBadRequest) {
		return badRequest("%v", err)
	}
	return unavailable("Gatehouse cannot issue a credential now; its log says why", err)
}
