package merge

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Protobuf states a list's length before its items, so it cannot be streamed.
// A client that also accepts JSON gets that once a list outgrows the first
// bound, and one that does not is refused at the second.
const (
	preferredProtobufBytes = 4 << 20
	requiredProtobufBytes  = 32 << 20
)

var (
	errTooLarge = errors.New("the list is too large to hold")
	errNoRoom   = errors.New("the caller holds too much already")
)

// List writes the slices as one list. If it fails after it has begun to write,
// the caller must break the connection.
func (m *Merger) List(ctx context.Context, w http.ResponseWriter, r *Read) error {
	accept := r.accepted()
	if accept == "" {
		return events.NotAcceptable()
	}
	asJSON, maxAge := wire.Accepting(accept, wire.JSON), reviewsForList
	for {
		v, err := m.bindings.open(ctx, r, maxAge)
		if err != nil {
			return err
		}
		out := &listWriter{output: newOutput(w, r.In.Header), view: v, protobufRoom: requiredProtobufBytes}
		if asJSON != "" {
			out.protobufRoom = preferredProtobufBytes
		}
		err = out.write(ctx, m.newLister(v, r.Query, accept, out))
		v.close()
		r.Release()

		tooMuchProtobuf := errors.Is(err, errTooLarge) || errors.Is(err, errNoRoom)
		switch {
		case tooMuchProtobuf && asJSON != "":
			accept = asJSON
		case errors.Is(err, errTooLarge):
			return wire.Refuse(http.StatusNotAcceptable, "a merged list in protobuf can be at most %d MiB; page with limit, or accept JSON too", requiredProtobufBytes>>20)
		case namespacesChanged(err) && out.started():
			m.reviewAfresh(ctx, r)
			return err
		case namespacesChanged(err) && maxAge != 0:
			maxAge = 0
		default:
			return err
		}
	}
}

// accepted returns the clauses of Accept that Gatehouse can merge.
func (r *Read) accepted() string {
	return wire.Accepting(strings.Join(r.In.Header["Accept"], ","), wire.JSON, wire.Protobuf)
}

// namespacesChanged reports whether a list failed because the reviews were out of date.
func namespacesChanged(err error) bool {
	if answer, ok := errors.AsType[*wire.Answer](err); ok {
		return answer.Code == http.StatusForbidden
	}
	gone, ok := errors.AsType[*events.Gone](err)
	return ok && gone.Reason == events.NamespacesChanged
}

// reviewAfresh makes the client's next attempt succeed.
func (m *Merger) reviewAfresh(ctx context.Context, r *Read) {
	if v, err := m.bindings.open(ctx, r, 0); err == nil {
		v.close()
	}
}

// listWriter joins pages into one list. In JSON the first page gives the fields
// around the items, and the metadata goes last, when it is known.
type listWriter struct {
	*output
	view   *view
	lister *lister

	protobuf     bool
	protobufRoom int
	// items are each in a slice of its own, since a growing buffer takes twice what it is charged for.
	items [][]byte

	// fieldsWritten is how much of the first page's fields stands before the items.
	fieldsWritten int
	opened        bool
}

func (w *listWriter) write(ctx context.Context, l *lister) error {
	w.lister = l
	if err := l.run(ctx); err != nil {
		return err
	}
	meta := metav1.ListMeta{ResourceVersion: l.at.Version}
	if l.hasMore() {
		meta.Continue = l.token(l.at)
	}
	finish := w.finishJSON
	if w.protobuf {
		finish = w.finishProtobuf
	}
	if err := finish(meta); err != nil {
		return err
	}
	return w.Close()
}

func (w *listWriter) begin(header http.Header, protobuf bool) error {
	w.protobuf = protobuf
	w.header.Set("Content-Type", header.Get("Content-Type"))
	w.header["Warning"] = header["Warning"]
	w.view.warn(w.header)
	return nil
}

func (w *listWriter) item(_ *page, item []byte) error {
	if w.protobuf {
		return w.holdProtobuf(item)
	}
	if w.opened {
		w.add([]byte{','})
	}
	w.openJSON()
	w.add(item)
	return w.err
}

func (w *listWriter) openJSON() {
	if !w.opened {
		first := w.lister.first
		w.add(fmt.Appendf(nil, `{%s%q:[`, first.fields, cmp.Or(first.itemsKey, "items")))
		w.opened, w.fieldsWritten = true, len(first.fields)
	}
}

func (w *listWriter) finishJSON(meta metav1.ListMeta) error {
	w.openJSON()
	first, shown := w.lister.first, listMeta{ResourceVersion: meta.ResourceVersion}
	if meta.Continue != "" || first.hasContinue {
		shown.Continue = &meta.Continue
	}
	encoded, err := json.Marshal(shown)
	if err != nil {
		return err
	}
	w.add(fmt.Appendf(nil, "],%s\"metadata\":%s}\n", first.fields[w.fieldsWritten:], encoded))
	return w.err
}

func (w *listWriter) holdProtobuf(item []byte) error {
	if len(item) > w.protobufRoom {
		return errTooLarge
	}
	if _, err := io.Copy(io.Discard, w.view.Hold(bytes.NewReader(item))); err != nil {
		return errors.Join(errNoRoom, err)
	}
	tag := protowire.AppendTag(nil, listItemsField, protowire.BytesType)
	field := protowire.AppendBytes(tag, item)
	w.items = append(w.items, field)
	w.protobufRoom -= len(field)
	return nil
}

func (w *listWriter) finishProtobuf(meta metav1.ListMeta) error {
	head, err := (&metav1.List{ListMeta: meta}).Marshal()
	if err != nil {
		return err
	}
	kind, message := w.lister.first.kind, bytes.Join(append([][]byte{head}, w.items...), nil)
	w.items = nil
	body, err := wire.Wrap(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: kind.APIVersion, Kind: kind.Kind}, Raw: message})
	if err != nil {
		return err
	}
	w.add(body)
	return w.err
}
