package events

import (
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	kjson "sigs.k8s.io/json"
)

// table is a Table whose columns and cells stay encoded.
type table struct {
	metav1.TypeMeta
	Metadata metav1.ListMeta `json:"metadata"`
	Columns  json.RawMessage `json:"columnDefinitions"`
	Rows     eventRows       `json:"rows"`
}

// eventRows are the rows of one event, which has at most one.
type eventRows []tableRow

// UnmarshalJSON keeps no third row, since each empty one would take many times its length.
func (rows *eventRows) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	var first [2]*tableRow
	if err := kjson.UnmarshalCaseSensitivePreserveInts(text, &first); err != nil {
		return err
	}
	switch {
	case first[1] != nil:
		return errors.New("a Table event has several rows")
	case first[0] != nil:
		*rows = eventRows{*first[0]}
	default:
		*rows = eventRows{}
	}
	return nil
}

type tableRow struct {
	Cells      json.RawMessage `json:"cells"`
	Conditions json.RawMessage `json:"conditions,omitempty"`
	Object     json.RawMessage `json:"object"`
}

// IsTable reports whether a list or an event's object is a Table.
func IsTable(kind metav1.TypeMeta) bool {
	return kind.Kind == "Table" && kind.GroupVersionKind().Group == metav1.GroupName
}

// parseTable takes the namespace from the event's row, and its columns out of the frame.
func (c Codec) parseTable(e *Event) error {
	decoded, err := decodeEvent[table](e.Frame)
	if err != nil {
		return err
	}
	object := &decoded.Object
	e.IsTable, e.Namespace = true, ""
	if len(object.Columns) > len("null") {
		e.Columns = object.Columns
	}
	if len(object.Rows) == 1 {
		head, err := c.readRow(e.Type, &object.Rows[0])
		if err != nil {
			return err
		}
		e.Namespace = head.Metadata.Namespace
	}
	object.Columns = nil
	e.Frame, err = json.Marshal(decoded)
	return err
}

// readRow returns the head of a row's object, and drops the object if the client wants none.
// A bookmark keeps its own, which says whether it is the closing one.
func (c Codec) readRow(eventType watch.EventType, row *tableRow) (head objectHead, err error) {
	if row.Object != nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(row.Object, &head)
	}
	if c.BareRows && eventType != watch.Bookmark {
		row.Object = nil
	}
	return head, err
}

// rowEvent returns the event that holds one row of a listed Table.
func (c Codec) rowEvent(eventType watch.EventType, kind metav1.TypeMeta, row tableRow) (*Event, error) {
	head, err := c.readRow(eventType, &row)
	if err != nil {
		return nil, err
	}
	object := table{TypeMeta: kind, Metadata: metav1.ListMeta{ResourceVersion: head.Metadata.ResourceVersion}, Rows: []tableRow{row}}
	frame, err := json.Marshal(jsonEvent[table]{Type: eventType, Object: object})
	return &Event{Frame: frame, Type: eventType, IsTable: true}, err
}

// WithColumns returns a Table event's frame as the first of a watch.
func (e *Event) WithColumns(columns json.RawMessage) ([]byte, error) {
	decoded, err := decodeEvent[table](e.Frame)
	if err != nil {
		return nil, err
	}
	decoded.Object.Columns = columns
	return json.Marshal(decoded)
}
