package endpoints

import (
	"context"
	"encoding/json"
	"errors"
	"mime"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/server/access"
)

// codeAccessDenied is RFC 6749's for a request that is understood and refused.
const codeAccessDenied = "access_denied"

// ServeAccess adds the routes of access on request. It must come before the first request.
func (h *Handler) ServeAccess(desk *access.Desk) {
	// Each call reads the state, and leaves an audit record.
	calls := ration.NewLimiter(200*time.Millisecond, 100)
	add := func(path, method string, serve func(http.ResponseWriter, *request) error) {
		h.routes[path] = route{method: method, caller: byAnySource, serve: func(w http.ResponseWriter, r *request) error {
			if !desk.Ready() {
				return unavailable("Gatehouse is starting and has not yet read its policy; try again", nil)
			}
			if name := r.caller.String(); !calls.Allow(name) {
				return tooMany(name+" is calling too often", max(calls.Wait(name), time.Second))
			}
			return withErrorCode(serve(w, r))
		}}
	}
	add(protocol.AccessPath, http.MethodGet, inJSON(func(r *request) (protocol.AccessList, error) {
		return desk.List(r.Context(), r.atDesk(), r.URL.Query().Get("id"))
	}))
	add(protocol.AccessRequestPath, http.MethodPost, accessChange(h, desk.Request))
	add(protocol.AccessApprovePath, http.MethodPost, accessChange(h, desk.Approve))
	add(protocol.AccessDenyPath, http.MethodPost, accessChange(h, desk.Deny))
	add(protocol.AccessEndPath, http.MethodPost, accessChange(h, desk.End))
}

func (r *request) atDesk() access.Caller {
	return access.Caller{Identity: r.caller.Identity, Author: r.record.Author()}
}

func accessChange[T any](h *Handler, change func(context.Context, access.Caller, T) (protocol.AccessRequest, error)) func(http.ResponseWriter, *request) error {
	return inJSON(func(r *request) (protocol.AccessRequest, error) {
		// Another site can make a browser post a form, with the browser's client
		// certificate, but it cannot make it post this type.
		if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
			return protocol.AccessRequest{}, badRequest("send the body with Content-Type: application/json")
		}
		var body T
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&body); err != nil {
			return protocol.AccessRequest{}, unreadableBody(err, "send one JSON object with only the documented keys")
		}
		// The caller chooses how long its body takes, and may have lost its access meanwhile.
		var err error
		r.set = h.sources.Active()
		r.caller, err = h.authenticate(r, byAnySource)
		if err != nil {
			return protocol.AccessRequest{}, err
		}
		return change(r.Context(), r.atDesk(), body)
	})
}

func withErrorCode(err error) error {
	answer, refused := errors.AsType[*refusal.Refusal](err)
	switch {
	case !refused || answer.OAuthCode != "":
	case answer.Code == http.StatusServiceUnavailable || answer.Code == http.StatusTooManyRequests:
		answer.OAuthCode = codeUnavailable
	case answer.Code == http.StatusForbidden:
		answer.OAuthCode = codeAccessDenied
	default:
		answer.OAuthCode = codeInvalidRequest
	}
	return err
}
