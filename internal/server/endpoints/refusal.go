package endpoints

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// The error codes of RFC 6749.
const (
	codeInvalidRequest   = "invalid_request"
	codeInvalidClient    = "invalid_client"
	codeUnsupportedGrant = "unsupported_grant_type"
	codeUnavailable      = "temporarily_unavailable"
)

func badRequest(format string, args ...any) *refusal.Refusal {
	return &refusal.Refusal{Code: http.StatusBadRequest, OAuthCode: codeInvalidRequest, Message: fmt.Sprintf(format, args...)}
}

func unauthorized(format string, args ...any) *refusal.Refusal {
	return &refusal.Refusal{Code: http.StatusUnauthorized, OAuthCode: codeInvalidClient, Message: fmt.Sprintf(format, args...)}
}

func tooMany(what string, wait time.Duration) *refusal.Refusal {
	wait = time.Duration(math.Ceil(wait.Seconds())) * time.Second
	return &refusal.Refusal{Code: http.StatusTooManyRequests, OAuthCode: codeUnavailable, RetryAfter: wait,
		Message: fmt.Sprintf("%s; try again in %s", what, wait)}
}

func unavailable(description string, cause error) *refusal.Refusal {
	return &refusal.Refusal{Code: http.StatusServiceUnavailable, OAuthCode: codeUnavailable, Message: description, Cause: cause}
}

func unreadableBody(err error, remedy string) *refusal.Refusal {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &refusal.Refusal{Code: http.StatusRequestEntityTooLarge, OAuthCode: codeInvalidRequest, Message: "the body is larger than 64 KiB; " + remedy}
	}
	// The parser's error is left out, since it may quote a password.
	return badRequest("the body cannot be read; %s", remedy)
}

func asRefusal(err error) *refusal.Refusal {
	if answer, ok := errors.AsType[*refusal.Refusal](err); ok {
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
