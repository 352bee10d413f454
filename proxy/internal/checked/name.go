package checked

import (
	"context"

	"google.golang.org/protobuf/encoding/protowire"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// StatedName returns the metadata.name in the body of a create, checked or
// not, or "" if it has none or cannot be read within the bounds.
func (r *Request) StatedName(ctx context.Context, grant *authz.Grant) string {
	var name string
	switch wire.MediaType(r.Call.ContentType) {
	case wire.JSON:
		name = nameInJSON(r.Call.Body)
	case wire.Protobuf:
		name = nameInProtobuf(r.Call.Body)
	case wire.YAML:
		_ = r.Shared.open(grant, r.Caller).step(ctx, r.hasLargeBody(), func() error { // a failure leaves no name
			converted, _, err := wire.YAMLToJSON(r.Call.Body, wire.MaxCost)
			name = nameInJSON(converted)
			return err
		})
	}
	return name
}

func nameInJSON(data []byte) string {
	var stated struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
	}
	_ = utiljson.Unmarshal(data, &stated) // the apiserver will say what is wrong
	return stated.Metadata.Name
}

func nameInProtobuf(data []byte) string {
	envelope, err := wire.Unwrap(data)
	if err != nil {
		return ""
	}
	var name []byte
	_ = wire.EachMetadataField(envelope.Raw, func(number protowire.Number, value []byte) { // as for JSON
		if number == 1 {
			name = value
		}
	})
	return string(name)
}
