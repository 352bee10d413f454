package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"
)

// The encodings that Gatehouse can read.
const (
	JSON     = runtime.ContentTypeJSON
	YAML     = runtime.ContentTypeYAML
	Protobuf = runtime.ContentTypeProtobuf
)

// ProtobufMagic starts every object that Kubernetes encodes in protobuf.
const ProtobufMagic = "k8s\x00"

// MediaType returns a Content-Type without its parameters. An empty one is
// JSON, as it is to the apiserver.
func MediaType(contentType string) string {
	if contentType == "" {
		return JSON
	}
	mediaType, _, _ := mime.ParseMediaType(contentType)
	return mediaType
}

// Accepting returns the clauses of an Accept header that ask for one of the
// media types, in their order. A wildcard asks for JSON.
func Accepting(accept string, mediaTypes ...string) string {
	clauses := Tokens([]string{accept})
	if len(clauses) == 0 {
		clauses = []string{JSON}
	}
	var kept []string
	for _, clause := range clauses {
		mediaType := MediaType(clause)
		if mediaType == "*/*" || mediaType == "application/*" {
			mediaType, clause = JSON, JSON
		}
		for _, wanted := range mediaTypes {
			if mediaType == wanted {
				kept = append(kept, clause)
			}
		}
	}
	return strings.Join(kept, ",")
}

// Message is a Kubernetes type. Its generated code reads and writes protobuf.
type Message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// Decode reads the apiserver's answer, in JSON, YAML or protobuf. Fields that
// into lacks are skipped, so PartialObjectMetadata reads the metadata of any object.
func Decode(contentType string, body []byte, into Message) error {
	switch mediaType := MediaType(contentType); mediaType {
	case JSON:
		return kjson.UnmarshalCaseSensitivePreserveInts(body, into)
	case YAML:
		converted, _, err := YAMLToJSON(body, MaxCost)
		if err != nil {
			return err
		}
		return kjson.UnmarshalCaseSensitivePreserveInts(converted, into)
	case Protobuf:
		envelope, err := Unwrap(body)
		if err != nil {
			return err
		}
		return into.Unmarshal(envelope.Raw)
	default:
		return Unsupported(mediaType)
	}
}

// smallRequestCost is ample for a review, and little enough to need no account.
const smallRequestCost = 1 << 20

// DecodeRequest is DecodeWithin for a body that is always small, such as a review.
func DecodeRequest(contentType string, body []byte, into Message) error {
	return DecodeWithin(smallRequestCost, contentType, body, into)
}

// DecodeWithin is Decode for what a caller sent. It refuses a body that could
// take more than limit bytes of memory.
func DecodeWithin(limit int, contentType string, body []byte, into Message) error {
	err := decodeWithin(limit, MediaType(contentType), body, into)
	if _, refused := errors.AsType[*Refusal](err); err == nil || refused {
		return err
	}
	return Refuse(http.StatusBadRequest, "the request's body is not valid: %v", err)
}

func decodeWithin(limit int, mediaType string, body []byte, into Message) error {
	tooCostly := TooCostly("the request's body", limit)
	switch {
	case mediaType != JSON && mediaType != YAML && mediaType != Protobuf:
		return Unsupported(mediaType)
	case 2*len(body) > limit:
		return tooCostly
	case mediaType == Protobuf && len(body)/2*fieldCost > limit: // a field takes two bytes or more
		return tooCostly
	case mediaType == YAML:
		converted, _, err := YAMLToJSON(body, limit)
		if err != nil {
			return err
		}
		mediaType, body = JSON, converted
	}
	if mediaType == JSON && JSONCost(body) > limit {
		return tooCostly
	}
	return Decode(mediaType, body, into)
}

// Unsupported refuses an encoding. Clients that sent CBOR fall back to JSON.
func Unsupported(mediaType string) *Refusal {
	return Refuse(http.StatusUnsupportedMediaType, "Gatehouse has to read this body and cannot read %q; send JSON, YAML or protobuf", mediaType)
}

// Unwrap opens Kubernetes' protobuf envelope.
func Unwrap(body []byte) (*runtime.Unknown, error) {
	body, ok := bytes.CutPrefix(body, []byte(ProtobufMagic))
	if !ok {
		return nil, errors.New("it does not start as Kubernetes protobuf does")
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(body); err != nil {
		return nil, fmt.Errorf("protobuf envelope: %w", err)
	}
	return &envelope, nil
}

// Wrap is the inverse of Unwrap.
func Wrap(envelope *runtime.Unknown) ([]byte, error) {
	body := make([]byte, len(ProtobufMagic)+envelope.Size())
	copy(body, ProtobufMagic)
	_, err := envelope.MarshalTo(body[len(ProtobufMagic):])
	return body, err
}

// EncodeProtobuf returns an object in its envelope.
func EncodeProtobuf(kind metav1.TypeMeta, object Message) ([]byte, error) {
	raw, err := object.Marshal()
	if err != nil {
		return nil, err
	}
	return Wrap(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: kind.APIVersion, Kind: kind.Kind}, Raw: raw})
}

// WriteJSON sends one of Gatehouse's own answers.
func WriteJSON[T any](w http.ResponseWriter, code int, value *T) {
	w.Header().Set("Content-Type", JSON)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // only a client that has left can fail this
}
