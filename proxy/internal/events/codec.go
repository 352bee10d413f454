package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Event is one frame of a watch, and the little that Gatehouse needs to know about it.
type Event struct {
	// Frame is the encoded event, without what separates it from the next.
	Frame     []byte
	Type      watch.EventType
	Version   uint64
	Namespace string
	// Code is an ERROR event's status.
	Code int
	// IsTable says that the object is a Table. Its Frame then has no columns.
	IsTable bool
	// Columns are those that the apiserver sent with this event, if any.
	Columns json.RawMessage
}

// Codec frames and reads the events of one encoding. The zero Codec is JSON.
type Codec struct {
	Protobuf bool
	// BareRows drops the object from each row of a Table, once it has been read.
	BareRows bool
}

// CodecFor returns the codec for a watch or a list of that Content-Type.
func CodecFor(contentType string) (Codec, error) {
	mediaType := wire.MediaType(contentType)
	if mediaType != wire.JSON && mediaType != wire.Protobuf {
		return Codec{}, NotAcceptable()
	}
	return Codec{Protobuf: mediaType == wire.Protobuf}, nil
}

// NotAcceptable refuses a client that reads neither encoding.
func NotAcceptable() *wire.Refusal {
	return wire.Refuse(http.StatusNotAcceptable, "Gatehouse narrows this read to the caller's part of the cluster, which it can do in JSON or protobuf; accept one of them")
}

// ContentType is that of a watch in this encoding.
func (c Codec) ContentType() string {
	if c.Protobuf {
		return wire.Protobuf + ";stream=watch"
	}
	return wire.JSON
}

// Frames returns a function that reads the stream's next whole frame.
func (c Codec) Frames(body io.ReadCloser) func() ([]byte, error) {
	if c.Protobuf {
		return protobufFrames(body)
	}
	return jsonFrames(body)
}

func protobufFrames(body io.ReadCloser) func() ([]byte, error) {
	reader := protobuf.LengthDelimitedFramer.NewFrameReader(body)
	return func() ([]byte, error) {
		frame := make([]byte, 0, 512)
		for {
			n, err := reader.Read(frame[len(frame):cap(frame)])
			frame = frame[:len(frame)+n]
			if !errors.Is(err, io.ErrShortBuffer) {
				return bytes.Clone(frame), err // a feed keeps it, so without the slack
			}
			frame = append(make([]byte, 0, 4*cap(frame)), frame...)
		}
	}
}

// Write adds a frame to a stream.
func (c Codec) Write(w io.Writer, frame []byte) error {
	if c.Protobuf {
		_, err := protobuf.LengthDelimitedFramer.NewFrameWriter(w).Write(frame)
		return err
	}
	if _, err := w.Write(frame); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

// Parse reads a frame. It fails for an event that cannot be ordered.
func (c Codec) Parse(frame []byte) (*Event, error) {
	e := &Event{Frame: frame}
	parse := c.parseJSON
	if c.Protobuf {
		parse = parseProtobuf
	}
	version, err := parse(e)
	if err != nil {
		return nil, err
	}
	switch e.Type {
	case watch.Error:
		return e, nil
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
	default:
		return nil, errors.New("an event has an unknown type")
	}
	e.Version, err = strconv.ParseUint(version, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("resourceVersion %q cannot be ordered", version)
	}
	return e, nil
}

// objectHead is what is read of an object in JSON.
type objectHead struct {
	metav1.TypeMeta
	Metadata struct {
		Namespace       string `json:"namespace"`
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	// A custom resource may have a field of this name and any type.
	Code json.RawMessage `json:"code"`
}

func (c Codec) parseJSON(e *Event) (version string, err error) {
	decoded, err := decodeEvent[objectHead](e.Frame)
	if err != nil {
		return "", err
	}
	object := &decoded.Object
	e.Type, e.Namespace = decoded.Type, object.Metadata.Namespace
	if e.Type == watch.Error {
		e.Code, _ = strconv.Atoi(string(object.Code))
	}
	if IsTable(object.TypeMeta) {
		err = c.parseTable(e)
	}
	return object.Metadata.ResourceVersion, err
}

func parseProtobuf(e *Event) (version string, err error) {
	var decoded metav1.WatchEvent
	if err := decoded.Unmarshal(e.Frame); err != nil {
		return "", err
	}
	e.Type = watch.EventType(decoded.Type)
	envelope, err := wire.Unwrap(decoded.Object.Raw)
	if err != nil {
		return "", err
	}
	// Only the fields that are needed are read. Decoded whole, an object of many
	// empty parts would take a hundred times its length.
	if e.Type == watch.Error {
		e.Code, err = statusCode(envelope.Raw)
		return "", err
	}
	var namespace, lastVersion []byte
	err = wire.EachMetadataField(envelope.Raw, func(number protowire.Number, value []byte) {
		if number == namespaceField {
			namespace = value
		}
		if number == resourceVersionField {
			lastVersion = value
		}
	})
	e.Namespace = string(namespace)
	return string(lastVersion), err
}

// These are fields of ObjectMeta, and of Status.
const (
	namespaceField       protowire.Number = 3
	resourceVersionField protowire.Number = 6
	statusCodeField      protowire.Number = 6
)

func statusCode(status []byte) (code int, err error) {
	for len(status) > 0 {
		number, kind, size := protowire.ConsumeField(status)
		if size < 0 {
			return 0, protowire.ParseError(size)
		}
		if number == statusCodeField && kind == protowire.VarintType {
			_, _, tagSize := protowire.ConsumeTag(status)
			value, _ := protowire.ConsumeVarint(status[tagSize:])
			code = int(min(value, math.MaxInt32))
		}
		status = status[size:]
	}
	return code, nil
}
