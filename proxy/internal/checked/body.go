package checked

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// pins is the metadata that Gatehouse puts into a write. Empty ones are left out.
type pins struct {
	name, uid, version string
	labels             map[string]string
}

// body is a write's body, read only as far as is needed to pin it. What the
// write means is never taken from here, but from the apiserver's dry run.
type body struct {
	// name, uid and version are what the caller stated.
	name, uid, version string
	// opaque means that the caller may have stated them in some other way.
	opaque bool
	// duplicates means that pinning drops repeated keys, and their warnings.
	duplicates bool
	// err says why the body cannot be pinned.
	err error

	// large means that pinning it is a large step.
	large bool
	// converted is the size of the JSON that YAML became, which edit keeps.
	converted int

	// edit keeps only encoded bytes, since it lives across calls upstream.
	edit func(pins) ([]byte, error)
}

// hasLargeBody reports whether decoding the body is a large step. Aliases can
// make it one for any YAML.
func (r *Request) hasLargeBody() bool {
	mediaType := wire.MediaType(r.Call.ContentType)
	isYAML := mediaType == wire.YAML || mediaType == string(types.ApplyYAMLPatchType)
	return len(r.Call.Body) > smallStepBytes || (isYAML && !json.Valid(r.Call.Body))
}

// readBody is parseBody in its turn, and on the request's account.
func (r *Request) readBody(ctx context.Context) (b *body, err error) {
	err = r.account.step(ctx, r.hasLargeBody(), func() error {
		b, err = r.parseBody()
		if err != nil {
			return err
		}
		b.large = max(len(r.Call.Body), b.converted) > smallStepBytes
		return r.account.hold(b.converted)
	})
	return b, err
}

// parseBody refuses a body that is past a bound. One that is merely not valid
// has err set, so that the apiserver can say why.
func (r *Request) parseBody() (*body, error) {
	data, b := r.Call.Body, &body{}
	mediaType := wire.MediaType(r.Call.ContentType)
	patch := r.Call.Method == http.MethodPatch
	switch {
	case patch && mediaType == string(types.JSONPatchType):
		b.err = b.readJSONPatch(data)
	case patch && mediaType == string(types.StrategicMergePatchType):
		b.err = b.readJSON(data)
		if b.err == nil {
			b.err = checkRepeatable(data)
		}
	case patch && mediaType == string(types.MergePatchType), !patch && mediaType == wire.JSON:
		b.err = b.readJSON(data)
	case patch && mediaType == string(types.ApplyYAMLPatchType), !patch && mediaType == wire.YAML:
		b.err = b.readYAML(data)
	case !patch && mediaType == wire.Protobuf:
		b.err = b.readProtobuf(data)
	default:
		return nil, wire.Unsupported(mediaType)
	}
	if isRefusal(b.err) {
		return nil, b.err
	}
	return b, nil
}

// hides reports whether the pinned body could succeed where the original fails.
func (b *body) hides(p pins, method string) bool {
	otherUID := p.uid != "" && b.uid != "" && b.uid != p.uid
	// Custom resources refuse a PUT without a resourceVersion.
	needsVersion := b.version != "" || method == http.MethodPut
	otherVersion := p.version != "" && p.version != absentVersion && b.version != p.version && needsVersion
	return b.err != nil || b.opaque || b.duplicates || otherUID || otherVersion
}

func (b *body) pin(p pins) ([]byte, error) {
	if b.err != nil {
		return nil, b.err
	}
	return b.edit(p)
}

// readYAML converts as the apiserver does. JSON is YAML, so the type stays.
func (b *body) readYAML(data []byte) error {
	if json.Valid(data) {
		// A byte order mark can make a YAML parser drop characters, and so the pins.
		if bytes.ContainsRune(data, '\ufeff') {
			data = bytes.ReplaceAll(data, []byte("\ufeff"), []byte(`\ufeff`))
			b.converted = len(data)
		}
		return b.readJSON(data)
	}
	converted, duplicates, err := wire.YAMLToJSON(data, wire.MaxCost)
	if err != nil {
		return err
	}
	converted = escapeForYAML(converted)
	b.duplicates, b.converted = duplicates, len(converted)
	return b.readJSON(converted)
}

// escapeForYAML escapes the characters that JSON leaves as they are, and that
// YAML refuses or takes for a line break. They can occur only in strings.
func escapeForYAML(data []byte) []byte {
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if (0x7f <= r && r <= 0x9f) || r == 0xfeff || r == 0xfffe || r == 0xffff {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

func checkCost(data []byte) error {
	if wire.JSONCost(data) > wire.MaxCost {
		return wire.TooCostly("the request's body", wire.MaxCost)
	}
	return nil
}

func (b *body) readJSON(data []byte) error {
	if err := checkCost(data); err != nil {
		return err
	}
	if _, err := parseMembers(data); err != nil {
		return err
	}
	// A strategic merge patch has directives where metadata has values.
	var stated struct {
		Metadata struct {
			Name            string            `json:"name"`
			UID             string            `json:"uid"`
			ResourceVersion string            `json:"resourceVersion"`
			Labels          map[string]string `json:"labels"`
		} `json:"metadata"`
	}
	b.opaque = utiljson.Unmarshal(data, &stated) != nil
	b.name, b.uid, b.version = stated.Metadata.Name, stated.Metadata.UID, stated.Metadata.ResourceVersion
	b.edit = func(p pins) ([]byte, error) {
		object, err := parseMembers(data)
		if err != nil {
			return nil, err
		}
		pinned, err := object.edit("metadata", func(metadata members) (members, error) {
			for _, field := range p.fields() {
				metadata = metadata.set(field.key, field.value)
			}
			if len(p.labels) == 0 {
				return metadata, nil
			}
			return metadata.edit("labels", func(labels members) (members, error) {
				for _, key := range slices.Sorted(maps.Keys(p.labels)) {
					labels = labels.set(key, p.labels[key])
				}
				return labels, nil
			})
		})
		return pinned.encode(), err
	}
	return nil
}

// readJSONPatch pins with last operations that set the values. A test
// operation would fail with 422, which a client cannot tell from a bad patch.
func (b *body) readJSONPatch(data []byte) error {
	if err := checkCost(data); err != nil {
		return err
	}
	var operations []json.RawMessage
	if err := json.Unmarshal(data, &operations); err != nil {
		return err
	}
	for _, raw := range operations {
		var operation struct{ Op, Path string }
		err := json.Unmarshal(raw, &operation)
		reachesPin := strings.HasPrefix("/metadata/resourceVersion", operation.Path) || operation.Path == "/metadata/uid"
		if err != nil || (reachesPin && operation.Op != "test") {
			b.opaque = true
		}
	}
	b.edit = func(p pins) ([]byte, error) {
		var pinned []json.RawMessage
		if err := json.Unmarshal(data, &pinned); err != nil {
			return nil, err
		}
		for _, field := range p.fields() {
			pinned = append(pinned, fmt.Appendf(nil, `{"op":"add","path":"/metadata/%s","value":%s}`, field.key, quote(field.value)))
		}
		return encodeJSON(pinned)
	}
	return nil
}

// readProtobuf pins by appending a second metadata field, which protobuf
// merges over the first. It is field 1 of every object.
func (b *body) readProtobuf(data []byte) error {
	stated, err := protobufMetadata(data)
	if err != nil {
		return err
	}
	b.name, b.uid, b.version = stated.Name, string(stated.UID), stated.ResourceVersion
	b.edit = func(p pins) ([]byte, error) {
		const metadataField, labelsField, keyField, valueField = 1, 11, 1, 2
		var metadata []byte
		for _, field := range p.fields() {
			metadata = appendBytes(metadata, field.number, []byte(field.value))
		}
		for key, value := range p.labels {
			metadata = appendBytes(metadata, labelsField, appendBytes(appendBytes(nil, keyField, []byte(key)), valueField, []byte(value)))
		}
		envelope, err := wire.Unwrap(data)
		if err != nil {
			return nil, err
		}
		if (envelope.ContentType != "" && envelope.ContentType != wire.Protobuf) || envelope.ContentEncoding != "" {
			return nil, errors.New("the protobuf envelope holds another encoding")
		}
		envelope.Raw = appendBytes(envelope.Raw, metadataField, metadata)
		return wire.Wrap(envelope)
	}
	return nil
}

func appendBytes(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

// metadataField is a field of ObjectMeta, by its JSON key and protobuf number.
type metadataField struct {
	key    string
	number protowire.Number
	value  string
}

func (p pins) fields() []metadataField {
	return slices.DeleteFunc([]metadataField{{"name", 1, p.name}, {"uid", 5, p.uid}, {"resourceVersion", 6, p.version}},
		func(f metadataField) bool { return f.value == "" })
}
