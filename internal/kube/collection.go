package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	// CallTimeout keeps a hung apiserver from holding a caller for ever.
	CallTimeout = 30 * time.Second
	// watchLength bounds how long a watch that silently stopped can hide changes.
	watchLength = 60 * time.Second
	pageSize    = "2000"
	// maxVersionBytes bounds a resourceVersion, which is kept for as long as a collection is followed.
	maxVersionBytes = 256
)

// Object is a pointer to an API type, such as *corev1.Secret.
type Object interface {
	runtime.Object
	metav1.Object
}

// Untyped is an object of any kind. Unlike Unstructured it decodes without a
// kind, which the items of Kubernetes' own lists lack.
type Untyped struct{ unstructured.Unstructured }

// UnmarshalJSON implements json.Unmarshaler.
func (u *Untyped) UnmarshalJSON(data []byte) error { return utiljson.Unmarshal(data, &u.Object) }

// Collection is the objects of one resource that match a selector.
type Collection[T Object] struct {
	Client        *Client
	Path          string
	LabelSelector string
	// Name, if set, keeps to the one object that has it.
	Name string
	// ListKind, if set, is the kind that a list must have. Without it, any JSON
	// object from a wrong server reads as an empty list.
	ListKind string
	// Key tells Follow's objects apart. By default their names do, which is not
	// enough across namespaces.
	Key func(T) string
	// Trim, if set, gets each object as soon as it is decoded, with the size of
	// its JSON, so that a list need not hold all that the objects have.
	Trim func(object T, size int)
	// MetadataOnly has the apiserver send nothing else of the objects.
	MetadataOnly bool
}

// get starts a request whose answer, with MetadataOnly, is of that kind.
func (c Collection[T]) get(metadataKind string) *rest.Request {
	request := c.Client.rest.Get().AbsPath(c.Path)
	if c.MetadataOnly {
		request.SetHeader("Accept", "application/json;g=meta.k8s.io;v=v1;as="+metadataKind)
	}
	return request
}

func (c Collection[T]) key(object T) string {
	if c.Key == nil {
		return object.GetName()
	}
	return c.Key(object)
}

type listPage[T Object] struct {
	metav1.ListMeta
	Kind  string
	Items []T
}

// readPage decodes the items one by one. The apiserver stores an object that is
// nested as deeply as a decoder goes, so the list around it would be too deep.
func (c Collection[T]) readPage(ctx context.Context, query url.Values) (page listPage[T], err error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	body, err := withQuery(c.get("PartialObjectMetadataList"), query).Stream(ctx)
	if err != nil {
		return page, err
	}
	defer body.Close()
	decoder := json.NewDecoder(body)
	readItem := func() error {
		var text json.RawMessage
		if err := decoder.Decode(&text); err != nil {
			return err
		}
		if c.Name != "" && len(page.Items) > 0 {
			return errors.New("the list of one object has more")
		}
		item, err := c.decode(text)
		page.Items = append(page.Items, item)
		return err
	}
	err = readMembers(decoder, func(key string) error {
		switch key {
		case "kind":
			return decoder.Decode(&page.Kind)
		case "metadata":
			return decoder.Decode(&page.ListMeta)
		case "items":
			return readEach(decoder, '[', readItem)
		}
		return decoder.Decode(&json.RawMessage{})
	})
	if err != nil {
		return page, fmt.Errorf("decode the answer from %s: %w", c.Path, err)
	}
	_, err = io.Copy(io.Discard, body) // so that the connection is used again
	return page, err
}

func (c Collection[T]) decode(text []byte) (object T, err error) {
	err = json.Unmarshal(text, &object)
	if err == nil && c.Trim != nil && !isNil(object) {
		c.Trim(object, len(text))
	}
	return object, err
}

// readMembers has read decode the value of each member of an object.
func readMembers(decoder *json.Decoder, read func(key string) error) error {
	return readEach(decoder, '{', func() error {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // the decoder allows nothing else here
		return read(key)
	})
}

// readEach has read decode each part of an object or an array, of which null has none.
func readEach(decoder *json.Decoder, start json.Delim, read func() error) error {
	token, err := decoder.Token()
	if err != nil || token == nil {
		return err
	}
	if token != start {
		return fmt.Errorf("found %q in place of %q", fmt.Sprint(token), start)
	}
	for decoder.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// List returns the objects and their resourceVersion. It sees every write that
// has returned, since it never asks for a cached version.
func (c Collection[T]) List(ctx context.Context) (objects []T, version string, err error) {
	query := c.query()
	query.Set("limit", pageSize)
	for {
		page, err := c.readPage(ctx, query)
		if err != nil {
			return nil, "", err
		}
		if c.ListKind != "" && page.Kind != c.ListKind {
			return nil, "", fmt.Errorf("the answer is a %q, not a %s; check the server's address", page.Kind, c.ListKind)
		}
		for _, item := range page.Items {
			if isNil(item) {
				return nil, "", errNullObject
			}
		}
		objects = append(objects, page.Items...)
		if page.Continue == "" {
			return objects, page.ResourceVersion, nil
		}
		if c.Name != "" {
			return nil, "", errors.New("the list of one object has a second page")
		}
		query.Set("continue", page.Continue)
	}
}

var errNullObject = errors.New("the answer has null in place of an object; check the server's address")

var errLongVersion = errors.New("the answer has a longer resourceVersion than any apiserver gives")

func isNil[T Object](object T) bool {
	var none T
	return Object(object) == Object(none)
}

func (c Collection[T]) query() url.Values {
	query := url.Values{}
	if c.LabelSelector != "" {
		query.Set("labelSelector", c.LabelSelector)
	}
	if c.Name != "" {
		query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", c.Name).String())
	}
	return query
}

// openWatch returns the events after a version. It does not use client-go's
// Watch, which reports a timeout or a cut connection as a watch without events.
func (c Collection[T]) openWatch(ctx context.Context, version string) (*eventReader[T], error) {
	if len(version) > maxVersionBytes {
		return nil, errLongVersion
	}
	query := c.query()
	query.Set("watch", "true")
	query.Set("resourceVersion", version)
	query.Set("allowWatchBookmarks", "true")
	query.Set("timeoutSeconds", strconv.Itoa(int(watchLength/time.Second)))

	ctx, cancel := context.WithTimeout(ctx, watchLength+CallTimeout)
	unanswered := time.AfterFunc(CallTimeout, cancel)
	body, err := withQuery(c.get("PartialObjectMetadata"), query).Stream(ctx)
	if !unanswered.Stop() && err != nil {
		err = fmt.Errorf("a watch got no answer in %s", CallTimeout)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &eventReader[T]{ctx: ctx, cancel: cancel, body: body, decoder: json.NewDecoder(body), decode: c.decode}, nil
}

// eventReader reads the body of one watch.
type eventReader[T Object] struct {
	ctx     context.Context
	cancel  context.CancelFunc
	body    io.Closer
	decoder *json.Decoder
	decode  func([]byte) (T, error)
}

// errWatchHung is for a watch that the server did not end in time. It may have
// held events back, and so might one that resumed it.
var errWatchHung = errors.New("a watch did not end when it should have")

// next returns io.EOF if the watch has ended and another can resume it.
func (r *eventReader[T]) next() (watch.EventType, T, error) {
	var (
		event  metav1.WatchEvent
		object T
	)
	// As in a list, the event around an object could be too deep to decode whole.
	err := readMembers(r.decoder, func(key string) error {
		switch key {
		case "type":
			return r.decoder.Decode(&event.Type)
		case "object":
			return r.decoder.Decode(&event.Object)
		}
		return r.decoder.Decode(&json.RawMessage{})
	})
	if err != nil {
		if errors.Is(r.ctx.Err(), context.DeadlineExceeded) {
			return "", object, errWatchHung
		}
		if r.ctx.Err() != nil || utilnet.IsProbableEOF(err) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = io.EOF
		}
		return "", object, err
	}
	if watch.EventType(event.Type) == watch.Error {
		var failure apierrors.StatusError
		if err := json.Unmarshal(event.Object.Raw, &failure.ErrStatus); err != nil {
			return "", object, fmt.Errorf("decode a watch's error: %w", err)
		}
		return "", object, &failure
	}
	object, err = r.decode(event.Object.Raw)
	if err != nil {
		return "", object, fmt.Errorf("decode a watch's event: %w", err)
	}
	if !isNil(object) && len(object.GetResourceVersion()) > maxVersionBytes {
		return "", object, errLongVersion
	}
	return watch.EventType(event.Type), object, nil
}

func (r *eventReader[T]) Close() {
	r.cancel()
	_ = r.body.Close()
}
