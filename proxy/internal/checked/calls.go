package checked

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Reply is a successful answer. Its receiver closes it.
type Reply struct {
	Code   int
	Header http.Header
	Body   io.ReadCloser
}

// fetch makes a call, and holds its answer on the request's account.
func (r *Request) fetch(ctx context.Context, call wire.Call) (*wire.Answer, error) {
	response, err := r.Send(ctx, call) //nolint:bodyclose // hold closes it
	if err != nil {
		return nil, err
	}
	return r.hold(response)
}

func (r *Request) hold(response *http.Response) (*wire.Answer, error) {
	response.Body = heldBody{response.Body, r.account}
	return wire.ReadAnswer(response)
}

// read returns the object that the URL names, or its subresource, or nil.
func (r *Request) read(ctx context.Context, o *authz.Option, subresource ...string) (*object, error) {
	path := wire.Path(&r.Request, r.Request.Namespace, append([]string{r.Request.Name}, subresource...)...)
	answer, err := r.fetch(ctx, wire.Call{As: o.Grant, Method: http.MethodGet, Path: path, Accept: wire.JSON})
	if err != nil {
		return nil, err
	}
	r.noteRead(answer)
	switch {
	case answer.Code == http.StatusNotFound:
		return nil, nil
	case answer.Code == http.StatusForbidden:
		return nil, denial{errors.New("Gatehouse must read the object to check the request, and the apiserver refuses that to the tenant; " + //nolint:staticcheck // a name
			"an administrator can add get to its role, or run `gatehouse apply`")}
	case !answer.OK():
		return nil, answer
	}
	return r.inspect(ctx, o, answer)
}

// noteRead keeps what a 404 needs from the latest read. Of the warnings that is
// the API's deprecation, which is the same whether or not the object exists.
func (r *Request) noteRead(answer *wire.Answer) {
	r.found = answer.OK()
	r.deprecations = slices.DeleteFunc(slices.Clone(answer.Header["Warning"]), func(warning string) bool {
		return !strings.Contains(warning, "deprecated")
	})
}

// readOwned is read for requests that need the object to exist.
func (r *Request) readOwned(ctx context.Context, o *authz.Option) (*object, error) {
	stored, err := r.read(ctx, o)
	if err != nil {
		return nil, err
	}
	if stored == nil || !stored.owned {
		return nil, errNotOwned
	}
	return stored, nil
}

// fetchSuccess sends a call that stores nothing, about the object that was read as
// stored or found absent, and holds its answer.
func (r *Request) fetchSuccess(ctx context.Context, o *authz.Option, call wire.Call, stored *object) (*wire.Answer, error) {
	call.As = o.Grant
	answer, err := r.fetch(ctx, call)
	if err != nil {
		return nil, err
	}
	if !answer.OK() {
		return nil, r.failure(ctx, o, answer, stored, false)
	}
	return answer, nil
}

// commit is fetchSuccess for the write itself. Its success is left unread, since
// what has been stored can no longer be refused for its size.
func (r *Request) commit(ctx context.Context, o *authz.Option, call wire.Call, stored *object) (*Reply, error) {
	if r.Rehearse != nil {
		return &Reply{Code: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
	}
	call.As = o.Grant
	response, err := r.Send(ctx, call) //nolint:bodyclose // the Reply's receiver or hold closes it
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return &Reply{Code: response.StatusCode, Header: response.Header, Body: response.Body}, nil
	}
	mayHaveStored := response.StatusCode >= http.StatusInternalServerError && !call.Query.Has("dryRun")
	answer, err := r.hold(response)
	if err != nil && mayHaveStored {
		return nil, uncertain(response.StatusCode)
	}
	if err != nil {
		return nil, err
	}
	return nil, r.failure(ctx, o, answer, stored, mayHaveStored)
}

// failure returns what to make of the apiserver's error. That can quote whatever
// object is there now, even under a stale precondition, so it is passed on only
// if the object is still the one that was read.
func (r *Request) failure(ctx context.Context, o *authz.Option, answer *wire.Answer, stored *object, mayHaveStored bool) error {
	if r.Request.Verb == "create" && r.Request.Subresource == "" {
		return answer // it quotes no stored object
	}
	current, err := r.read(ctx, o)
	switch {
	case err == nil && stored == nil && current == nil && answer.Code == http.StatusConflict:
		// Absence has no version, so an object may have come and gone. Under the
		// pin for absence, a conflict is what the apiserver says about one.
		return r.conflict("the object does not exist, and the request names a uid or met another that has gone since; nothing was stored")
	case err == nil && isAsJudged(stored, current):
		return answer
	case mayHaveStored:
		return uncertain(answer.Code)
	case err != nil:
		return err
	}
	return errChanged
}

func uncertain(code int) error {
	return wire.Refuse(code, "the apiserver failed, and the write may or may not have been stored; read the object before trying again")
}

func withQuery(call wire.Call, change func(url.Values)) wire.Call {
	query := url.Values{}
	maps.Copy(query, call.Query)
	change(query)
	call.Query = query
	return call
}
