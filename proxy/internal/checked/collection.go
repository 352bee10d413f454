package checked

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// pageSize is how many objects are listed at a time, unless they are large.
	pageSize = 100
	// maxDeletedBytes bounds the answer to a deletecollection. Past it the answer
	// is a Status, which the API allows too.
	maxDeletedBytes = 4 << 20
	// maxWarnings bounds the distinct warnings that it passes on.
	maxWarnings = 32
)

// list is a page of a collection, or the objects that were deleted from it.
type list struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        json.RawMessage   `json:"metadata"`
	Items           []json.RawMessage `json:"items"`

	// position is Metadata, decoded.
	position metav1.ListMeta
}

// deletion is a deletecollection under way.
type deletion struct {
	*Request
	// limit is the caller's, or zero, and listed counts towards it.
	limit, listed int64
	pageSize      int64

	deleted list
	// deletedBytes counts all that was deleted, whether or not deleted has it.
	deletedBytes int
	warnings     []string
}

// DeleteCollection lists the slices and deletes what they hold, one checked
// object at a time. The query must have been through wire.Canonical.
func (r *Request) DeleteCollection(ctx context.Context, w http.ResponseWriter, parts []authz.Slice, query url.Values) error {
	r.account = r.Shared.open(parts[0].Grant, r.Caller)
	defer r.Release()
	if err := r.checkOffered(ctx); err != nil {
		return err
	}
	options, err := r.collectionOptions(query)
	if err != nil {
		return err
	}
	if len(parts) > 1 && (options.Limit > 0 || options.Continue != "") {
		return wire.Refuse(http.StatusBadRequest, "the caller's rules give several parts of this collection, which no limit or continue token can span; leave those out, or delete by name")
	}

	d := &deletion{Request: r, limit: max(options.Limit, 0), pageSize: pageSize, deleted: list{Items: []json.RawMessage{}}}
	if err := d.deleteSlices(ctx, parts, query); err != nil {
		return d.stopped(err)
	}
	w.Header()["Warning"] = d.warnings
	if d.deletedBytes > maxDeletedBytes {
		wire.WriteJSON(w, http.StatusOK, &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, ListMeta: d.deleted.position, Status: metav1.StatusSuccess})
	} else {
		wire.WriteJSON(w, http.StatusOK, &d.deleted)
	}
	return nil
}

// checkOffered refuses a deletecollection where the API has none. The apiserver
// cannot, since it sees only a list and deletes.
func (r *Request) checkOffered(ctx context.Context) error {
	resource, err := r.Discover(ctx)
	switch {
	case errors.Is(err, cluster.ErrNoResource):
		return wire.NoResource()
	case err != nil:
		return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot reach the discovery of this resource's API; try again").Because(err).Retryable()
	case !resource.Namespaced && r.Request.Namespace != "":
		return wire.NoResource()
	case !slices.Contains(resource.Verbs, "deletecollection"), resource.Namespaced && r.Request.Namespace == "":
		return wire.NoMethod()
	}
	return nil
}

// collectionOptions refuses bad options even if there is nothing to delete.
func (r *Request) collectionOptions(query url.Values) (*internalversion.ListOptions, error) {
	var listOptions internalversion.ListOptions
	if err := scheme.ParameterCodec.DecodeParameters(query, metav1.SchemeGroupVersion, &listOptions); err != nil {
		return nil, wire.Refuse(http.StatusBadRequest, "%v", err)
	}
	deleteOptions, err := r.deleteOptions()
	if err != nil {
		return nil, err
	}
	if problems := validation.ValidateDeleteOptions(deleteOptions); len(problems) > 0 {
		return nil, asRefusal(apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "DeleteOptions"}, "", problems))
	}
	return &listOptions, nil
}

func (d *deletion) deleteSlices(ctx context.Context, parts []authz.Slice, query url.Values) error {
	// The apiserver refuses a timeout that is not valid, when it gets the list.
	limited := ctx
	timeout, _ := time.ParseDuration(query.Get("timeout"))
	if timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	for i := range parts {
		err := d.deleteSlice(limited, &parts[i], maps.Clone(query))
		if err != nil && limited.Err() != nil && ctx.Err() == nil {
			return wire.Refuse(http.StatusGatewayTimeout, "the request's timeout of %s ended before every object was deleted", timeout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *deletion) deleteSlice(ctx context.Context, slice *authz.Slice, query url.Values) error {
	for {
		page, err := d.listPage(ctx, slice, query)
		if err != nil {
			return err
		}
		d.deleted.TypeMeta, d.deleted.Metadata, d.deleted.position = page.TypeMeta, page.Metadata, page.position
		for _, item := range page.Items {
			if err := d.deleteItem(ctx, slice, item); err != nil {
				return err
			}
		}
		d.account.keepOnly(min(d.deletedBytes, maxDeletedBytes))
		d.listed += int64(len(page.Items))
		if page.position.Continue == "" || (d.limit > 0 && d.listed >= d.limit) {
			return nil
		}
		// From here on the token holds the version.
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
		query.Set("continue", page.position.Continue)
	}
}

// listPage asks for fewer objects until it can hold them.
func (d *deletion) listPage(ctx context.Context, slice *authz.Slice, query url.Values) (*list, error) {
	held := d.account.held
	for {
		size := d.pageSize
		if d.limit > 0 {
			size = min(size, d.limit-d.listed)
		}
		query.Set("limit", strconv.FormatInt(size, 10))
		answer, err := d.fetch(ctx, wire.SliceCall(&d.Request.Request, slice, query, wire.JSON))
		tooLong := errors.Is(err, wire.ErrLongAnswer)
		switch {
		case tooLong && size > 1:
			d.pageSize = max(size/10, 1)
			d.account.keepOnly(held)
			continue
		case tooLong && query.Get("resourceVersion") == "0":
			return nil, wire.Refuse(http.StatusBadRequest, "with resourceVersion=0 the apiserver lists this collection in one piece, which is too large to hold; leave that out")
		case err != nil:
			return nil, err
		case !answer.OK():
			return nil, answer
		}
		d.noteWarnings(answer.Header)
		page := &list{}
		return page, d.account.step(ctx, len(answer.Body) > smallStepBytes, func() error { return page.decode(answer.Body) })
	}
}

func (l *list) decode(data []byte) error {
	// An aggregated API can answer with anything, and each item takes some memory.
	var counted struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []struct{}      `json:"items"`
	}
	if err := utiljson.Unmarshal(data, &counted); err != nil {
		return wire.Unreadable(err)
	}
	if len(counted.Items) > len(data)/len(`{"metadata":{"name":""}}`) {
		return wire.Unreadable(errors.New("the list's items have no names"))
	}
	l.position = counted.Metadata
	if err := utiljson.Unmarshal(data, l); err != nil {
		return wire.Unreadable(err)
	}
	return nil
}

// deleteItem passes over an object that has gone, or is no longer the caller's.
func (d *deletion) deleteItem(ctx context.Context, slice *authz.Slice, item json.RawMessage) error {
	listed, err := d.inspect(ctx, &slice.Option, &wire.Answer{Body: item})
	if err != nil {
		return err
	}
	// The path of such a name would be the collection's, or another resource's.
	if listed.name == "" || len(content.IsPathSegmentName(listed.name)) > 0 {
		return wire.Unreadable(errors.New("an item of the list has no valid name"))
	}
	one := *d.Request
	one.Request.Verb, one.Request.Name = "delete", listed.name
	one.Call.Path, one.Call.Accept = wire.Path(&one.Request, slice.Namespace, listed.name), wire.JSON
	held := d.account.held
	reply, _, err := one.try(ctx, slice.Owners, one.delete)
	if errors.Is(err, errNotOwned) {
		d.account.keepOnly(held)
		return nil
	}
	if err != nil {
		return one.finalError(err)
	}
	_, _ = io.Copy(io.Discard, reply.Body) // the object is deleted, whatever follows
	reply.Body.Close()
	d.account.keepOnly(held)
	d.noteWarnings(reply.Header)
	d.deletedBytes += len(item)
	if d.deletedBytes <= maxDeletedBytes {
		d.deleted.Items = append(d.deleted.Items, item)
	}
	return nil
}

func (d *deletion) noteWarnings(header http.Header) {
	for _, warning := range header["Warning"] {
		if len(d.warnings) < maxWarnings && !slices.Contains(d.warnings, warning) {
			d.warnings = append(d.warnings, warning)
		}
	}
}

// stopped invites no retry once something is deleted: with a limit, the same
// request would delete more than the caller asked for.
func (d *deletion) stopped(err error) error {
	if d.deletedBytes == 0 || d.limit == 0 {
		return err
	}
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		refusal.RetryAfter = 0
	}
	if answer, ok := errors.AsType[*wire.Answer](err); ok {
		answer.Header.Del("Retry-After")
	}
	return err
}
