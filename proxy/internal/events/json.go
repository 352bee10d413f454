package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/watch"
	kjson "sigs.k8s.io/json"
)

// largeFrame is the size past which a decoder's buffer is not kept for the next frame.
const largeFrame = 32 << 10

type jsonEvent[Object any] struct {
	Type   watch.EventType `json:"type"`
	Object Object          `json:"object"`
}

func jsonFrames(body io.Reader) func() ([]byte, error) {
	decoder := kjson.NewDecoderCaseSensitivePreserveInts(body)
	return func() ([]byte, error) {
		e, err := readEvent[json.RawMessage](decoder)
		if err != nil {
			return nil, err
		}
		if len(e.Object) > largeFrame {
			unread, _ := io.ReadAll(decoder.Buffered()) // it is in memory
			body = io.MultiReader(bytes.NewReader(unread), body)
			decoder = kjson.NewDecoderCaseSensitivePreserveInts(body)
		}
		return jsonFrame(e.Type, e.Object), nil
	}
}

// jsonFrame spares the object the check and the copy that json.Marshal would make.
func jsonFrame(eventType watch.EventType, object []byte) []byte {
	quoted, _ := json.Marshal(eventType) // a string always encodes
	return bytes.Join([][]byte{[]byte(`{"type":`), quoted, []byte(`,"object":`), object, []byte("}")}, nil)
}

func decodeEvent[Object any](frame []byte) (jsonEvent[Object], error) {
	return readEvent[Object](kjson.NewDecoderCaseSensitivePreserveInts(bytes.NewReader(frame)))
}

// readEvent decodes an event's members one at a time. A decoder gives up past
// 10,000 levels, and the apiserver stores objects of just that depth. Decoded
// whole, one tenant's event could end the feed that all share.
func readEvent[Object any](decoder kjson.Decoder) (e jsonEvent[Object], err error) {
	opening, err := decoder.Token()
	if err != nil {
		return e, err
	}
	if opening != json.Delim('{') {
		return e, errors.New("a watch holds something other than JSON objects")
	}
	for err == nil && decoder.More() {
		err = e.readMember(decoder)
	}
	if err == nil {
		_, err = decoder.Token()
	}
	if errors.Is(err, io.EOF) {
		return e, io.ErrUnexpectedEOF
	}
	return e, err
}

func (e *jsonEvent[Object]) readMember(decoder kjson.Decoder) error {
	key, err := decoder.Token()
	if err != nil {
		return err
	}
	switch key {
	case "type":
		return decoder.Decode(&e.Type)
	case "object":
		return decoder.Decode(&e.Object)
	}
	return decoder.Decode(new(json.RawMessage))
}
