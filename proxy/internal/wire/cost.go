package wire

import (
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
)

// A decoded document can take a hundred times the memory of its text, so its
// cost is estimated first. These are the bytes that Go needs for each part,
// with the slack of growing maps and slices.
const (
	valueCost = 128
	// mapCost is what a map allocates for its first member.
	mapCost = 336
	// levelCost is the stack that a decoder uses for each level of nesting.
	levelCost = 2 << 10
	// fieldCost is for a field of protobuf, which can stand for a whole struct.
	fieldCost = 256
)

// MaxCost is the most memory that one step of one request may decode into.
const MaxCost = 64 << 20

// TooCostly refuses a document that would take more than limit bytes to decode.
func TooCostly(what string, limit int) *Refusal {
	return Refuse(http.StatusRequestEntityTooLarge,
		"Gatehouse has to decode %s, which has so many values that it would take more than %d MiB; make it smaller", what, limit>>20)
}

// JSONCost estimates from above the memory that decoding takes. It counts the
// punctuation outside strings, and leaves it to a decoder to say what is valid.
func JSONCost(data []byte) int {
	cost := 2 * len(data)
	depth, deepest := 0, 0
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == ',':
			cost += valueCost
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
			empty := i+1 < len(data) && (data[i+1] == '}' || data[i+1] == ']')
			if !empty {
				cost += valueCost
			}
			if !empty && c == '{' {
				cost += mapCost
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return cost + deepest*levelCost
}

// MetadataCost is JSONCost for reading only the metadata of a protobuf message.
// It fails for a message that it cannot follow to its end.
func MetadataCost(message []byte) (int, error) {
	cost := 2 * len(message)
	err := EachMetadataField(message, func(protowire.Number, []byte) { cost += fieldCost })
	return cost, err
}

// EachMetadataField visits the strings and messages in an object's metadata,
// which is its field 1, and allocates nothing.
func EachMetadataField(message []byte, visit func(protowire.Number, []byte)) error {
	return eachField(message, func(number protowire.Number, metadata []byte) error {
		if number != 1 {
			return nil
		}
		return eachField(metadata, func(number protowire.Number, value []byte) error {
			visit(number, value)
			return nil
		})
	})
}

func eachField(message []byte, visit func(protowire.Number, []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			if err := visit(number, value); err != nil {
				return err
			}
		}
		message = message[size:]
	}
	return nil
}
