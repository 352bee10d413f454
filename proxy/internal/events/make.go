package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	kjson "sigs.k8s.io/json"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Added returns the event for an item of a list, or a row of a Table. The
// list's kind is empty where it comes after the items, which then have their own.
func (c Codec) Added(list metav1.TypeMeta, item []byte) (*Event, error) {
	if IsTable(list) {
		var row tableRow
		if err := kjson.UnmarshalCaseSensitivePreserveInts(item, &row); err != nil {
			return nil, err
		}
		return c.rowEvent(watch.Added, list, row)
	}
	kind := itemKind(list)
	var err error
	if c.Protobuf {
		item, err = wire.Wrap(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: kind.APIVersion, Kind: kind.Kind}, Raw: item})
	} else {
		item, err = withKind(item, kind)
	}
	if err != nil {
		return nil, err
	}
	return c.event(watch.Added, item)
}

// withKind gives an item the kind that a list of built-in objects leaves out.
func withKind(item []byte, kind metav1.TypeMeta) ([]byte, error) {
	if bytes.IndexByte(item, '\n') >= 0 {
		var oneLine bytes.Buffer
		if err := json.Compact(&oneLine, item); err != nil {
			return nil, err
		}
		item = oneLine.Bytes()
	}
	if !bytes.HasPrefix(item, []byte(`{"`)) {
		return nil, errors.New("a list's item is not an object")
	}
	hasKind := bytes.HasPrefix(item, []byte(`{"kind"`)) || bytes.HasPrefix(item, []byte(`{"apiVersion"`))
	if hasKind || kind.Kind == "" {
		return item, nil
	}
	head, err := json.Marshal(kind)
	if err != nil {
		return nil, err
	}
	return slices.Concat(head[:len(head)-1], []byte(","), item[1:]), nil
}

func itemKind(list metav1.TypeMeta) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: list.APIVersion, Kind: strings.TrimSuffix(list.Kind, "List")}
}

// Bookmark returns a bookmark for the items of a list. A closing one ends the
// initial events of a streaming list.
func (c Codec) Bookmark(list metav1.TypeMeta, version string, closing bool) (*Event, error) {
	object := &metav1.PartialObjectMetadata{TypeMeta: itemKind(list), ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
	if closing {
		object.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	if IsTable(list) {
		object.Kind = "PartialObjectMetadata"
	}
	encoded, err := c.encode(object.TypeMeta, object)
	if err != nil {
		return nil, err
	}
	if IsTable(list) {
		return c.rowEvent(watch.Bookmark, list, tableRow{Cells: []byte("[]"), Object: encoded})
	}
	return c.event(watch.Bookmark, encoded)
}

// Error returns the event that ends a watch with a refusal.
func (c Codec) Error(status *metav1.Status) (*Event, error) {
	encoded, err := c.encode(status.TypeMeta, status)
	if err != nil {
		return nil, err
	}
	return c.event(watch.Error, encoded)
}

func (c Codec) encode(kind metav1.TypeMeta, object wire.Message) ([]byte, error) {
	if c.Protobuf {
		return wire.EncodeProtobuf(kind, object)
	}
	return json.Marshal(object)
}

func (c Codec) event(eventType watch.EventType, object []byte) (*Event, error) {
	if !c.Protobuf {
		return &Event{Frame: jsonFrame(eventType, object), Type: eventType}, nil
	}
	encoded := metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: object}}
	frame, err := encoded.Marshal()
	return &Event{Frame: frame, Type: eventType}, err
}
