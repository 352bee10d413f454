package merge

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Every Kubernetes list in protobuf is an envelope with a kind and a message,
// and that message has these two fields. So one reader serves all kinds.
const (
	envelopeKindField    protowire.Number = 1
	envelopeMessageField protowire.Number = 2
	listMetadataField    protowire.Number = 1
	listItemsField       protowire.Number = 2
	// maxItemBytes is several times the largest object.
	maxItemBytes = 16 << 20
	// maxFieldsBytes is far more than a Table's columns take.
	maxFieldsBytes = 256 << 10
)

// page is what one answer of the apiserver has shown so far, besides its items.
type page struct {
	kind metav1.TypeMeta
	meta metav1.ListMeta
	// The rest is for JSON. Fields holds the other members, each with its comma.
	fields   []byte
	itemsKey string
	columns  json.RawMessage
	// hasContinue says that the metadata has that member even when it is empty.
	hasContinue bool
}

// itemFunc is given each item, which is its own only until it returns.
type itemFunc func(item []byte) error

// readJSON reads a list or a Table one item at a time.
func (p *page) readJSON(body io.Reader, each itemFunc) error {
	decoder := json.NewDecoder(body)
	if token, err := decoder.Token(); token != json.Delim('{') {
		return errors.Join(errors.New("a list is not a JSON object"), err)
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		if key == "items" || key == "rows" {
			p.itemsKey = key
			err = readJSONItems(decoder, each)
		} else {
			err = p.readJSONMember(decoder, key)
		}
		if err != nil {
			return err
		}
	}
	// A page that was cut short must not pass for a whole one.
	_, err := decoder.Token()
	return err
}

func (p *page) readJSONMember(decoder *json.Decoder, key string) error {
	var value json.RawMessage
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	if key == "metadata" {
		var meta listMeta
		err := json.Unmarshal(value, &meta)
		p.meta.ResourceVersion, p.hasContinue = meta.ResourceVersion, meta.Continue != nil
		if p.hasContinue {
			p.meta.Continue = *meta.Continue
		}
		return err
	}
	if len(p.fields)+len(key)+len(value) > maxFieldsBytes {
		return errors.New("a list has more besides its items than any kind has")
	}
	quoted, _ := json.Marshal(key) // a string always encodes
	p.fields = fmt.Appendf(p.fields, "%s:%s,", quoted, value)
	switch key {
	case "kind":
		return json.Unmarshal(value, &p.kind.Kind)
	case "apiVersion":
		return json.Unmarshal(value, &p.kind.APIVersion)
	case "columnDefinitions":
		p.columns = value
	}
	return nil
}

// listMeta tells an empty continue token, which custom resources have, from none.
type listMeta struct {
	ResourceVersion string  `json:"resourceVersion,omitempty"`
	Continue        *string `json:"continue,omitempty"`
}

func readJSONItems(decoder *json.Decoder, each itemFunc) error {
	token, err := decoder.Token()
	switch {
	case err != nil:
		return err
	case token == nil:
		return nil
	case token != json.Delim('['):
		return errors.New("a list's items are not an array")
	}
	var item json.RawMessage
	for decoder.More() {
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		if err := each(item); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// readProtobuf reads a list one item at a time. The generated decoders need it whole.
func (p *page) readProtobuf(body io.Reader, each itemFunc) error {
	magic := make([]byte, len(wire.ProtobufMagic))
	if _, err := io.ReadFull(body, magic); err != nil || string(magic) != wire.ProtobufMagic {
		return errors.Join(errors.New("a list does not start as Kubernetes protobuf does"), err)
	}
	hasMessage := false
	err := eachField(body, func(number protowire.Number, value *io.LimitedReader) error {
		switch number {
		case envelopeMessageField:
			hasMessage = true
			return p.readProtobufList(value, each)
		case envelopeKindField:
			var kind runtime.TypeMeta
			err := readMessage(value, &kind)
			p.kind = metav1.TypeMeta{APIVersion: kind.APIVersion, Kind: kind.Kind}
			return err
		default:
			return nil
		}
	})
	if err == nil && !hasMessage {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (p *page) readProtobufList(message io.Reader, each itemFunc) error {
	var item []byte
	return eachField(message, func(number protowire.Number, value *io.LimitedReader) (err error) {
		switch number {
		case listMetadataField:
			return readMessage(value, &p.meta)
		case listItemsField:
			item, err = readValue(value, item)
			if err != nil {
				return err
			}
			return each(item)
		default:
			return nil
		}
	})
}

// eachField visits the fields of a message, which must all have a length.
func eachField(message io.Reader, visit func(protowire.Number, *io.LimitedReader) error) error {
	buffered := bufio.NewReader(message)
	for {
		tag, err := binary.ReadUvarint(buffered)
		if errors.Is(err, io.EOF) {
			return nil
		}
		number, kind := protowire.DecodeTag(tag)
		if err != nil || kind != protowire.BytesType {
			return errors.Join(errors.New("a list has an unexpected field"), err)
		}
		length, err := binary.ReadUvarint(buffered)
		if err != nil || int64(length) < 0 {
			return io.ErrUnexpectedEOF
		}
		value := &io.LimitedReader{R: buffered, N: int64(length)}
		if err := visit(number, value); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, value, value.N); err != nil {
			return io.ErrUnexpectedEOF
		}
	}
}

func readMessage(value *io.LimitedReader, into wire.Message) error {
	encoded, err := readValue(value, nil)
	if err != nil {
		return err
	}
	return into.Unmarshal(encoded)
}

func readValue(value *io.LimitedReader, buffer []byte) ([]byte, error) {
	if value.N > maxItemBytes {
		return nil, errors.New("a list has an item that is larger than any object")
	}
	// The length is only a claim, so the buffer grows as the bytes arrive.
	if int64(cap(buffer)) < value.N {
		buffer, err := io.ReadAll(value)
		if err == nil && value.N > 0 {
			err = io.ErrUnexpectedEOF
		}
		return buffer, err
	}
	buffer = buffer[:value.N]
	_, err := io.ReadFull(value, buffer)
	return buffer, err
}
