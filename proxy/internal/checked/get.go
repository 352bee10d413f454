package checked

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// get reads the object in the form that the caller asked for, and judges that
// very answer where it has the object's labels.
func (r *Request) get(ctx context.Context, o *authz.Option) (*Reply, error) {
	// A cache could answer with an earlier object of this name.
	call := withQuery(r.Call, func(query url.Values) { query.Del("resourceVersion") })
	call.Accept = cmp.Or(wire.Accepting(call.Accept, wire.JSON, wire.YAML, wire.Protobuf), call.Accept)
	call.As = o.Grant
	asksForView := strings.Contains(call.Accept, "Table") || strings.HasPrefix(call.Accept, wire.YAML)
	if asksForView || call.Method == http.MethodHead || r.Request.Subresource == "scale" {
		return r.getView(ctx, o, call)
	}
	answer, err := r.fetch(ctx, call)
	if err != nil {
		return nil, err
	}
	r.noteRead(answer)
	if answer.Code == http.StatusNotFound {
		return nil, errNotOwned
	}
	if !answer.OK() || !inspectable(answer) {
		return r.getView(ctx, o, call) // which passes an error on only to the owner
	}
	served, err := r.inspect(ctx, o, answer)
	if err != nil {
		return nil, err
	}
	if !served.owned {
		return nil, errNotOwned
	}
	return heldReply(answer), nil
}

// getView is for an answer in which Gatehouse does not find the labels: a Table,
// a Scale, YAML, or the answer to a HEAD. It is returned only if it is of the
// version that was judged.
func (r *Request) getView(ctx context.Context, o *authz.Option, call wire.Call) (*Reply, error) {
	stored, err := r.readOwned(ctx, o)
	if err != nil {
		return nil, err
	}
	answer, err := r.fetchSuccess(ctx, o, call, stored)
	if err != nil {
		return nil, err
	}
	var served *object
	if inspectable(answer) {
		served, err = r.inspect(ctx, o, answer)
	} else {
		// A version that was there before and after was there in between.
		served, err = r.readOwned(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	if served.version != stored.version {
		return nil, errChanged
	}
	return heldReply(answer), nil
}

// inspectable leaves out YAML, which costs too much to decode.
func inspectable(answer *wire.Answer) bool {
	mediaType := wire.MediaType(answer.Header.Get("Content-Type"))
	return len(answer.Body) > 0 && (mediaType == wire.JSON || mediaType == wire.Protobuf)
}

func heldReply(answer *wire.Answer) *Reply {
	return &Reply{Code: answer.Code, Header: answer.Header, Body: io.NopCloser(bytes.NewReader(answer.Body))}
}
