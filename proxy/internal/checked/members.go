package checked

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// maxRepeats bounds the copies of the pins that one body gets.
const maxRepeats = 8

// members is a JSON object with its order and its repeated keys, so that the
// apiserver finds in an edited body what it would have found in the original.
type members []member

type member struct {
	key   string
	value json.RawMessage
}

// parseMembers reads an object. It reads null as an empty one.
func parseMembers(data []byte) (members, error) {
	if !json.Valid(data) {
		return nil, errors.New("it is not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	first, err := decoder.Token()
	if err != nil || first == nil {
		return nil, err
	}
	if first != json.Delim('{') {
		return nil, errors.New("an object is expected where it has something else")
	}
	var object members
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var m member
		m.key, _ = token.(string)
		if err := decoder.Decode(&m.value); err != nil {
			return nil, err
		}
		object = append(object, m)
	}
	return object, nil
}

// set leaves exactly one member with the key, holding a string.
func (object members) set(key, value string) members {
	return append(slices.DeleteFunc(object, func(m member) bool { return m.key == key }), member{key, quote(value)})
}

// edit changes the object under key. Decoders disagree on which of several
// such members counts, so it changes every one.
func (object members) edit(key string, change func(members) (members, error)) (members, error) {
	object = slices.Clone(object)
	if !slices.ContainsFunc(object, func(m member) bool { return m.key == key }) {
		object = append(object, member{key, json.RawMessage("{}")})
	}
	repeats := 0
	for i, m := range object {
		if m.key != key {
			continue
		}
		repeats++
		if repeats > maxRepeats {
			return nil, fmt.Errorf("it has the key %q more than %d times", key, maxRepeats)
		}
		inner, err := parseMembers(m.value)
		if err != nil {
			return nil, err
		}
		inner, err = change(inner)
		if err != nil {
			return nil, err
		}
		object[i].value = inner.encode()
	}
	return object, nil
}

func (object members) encode() []byte {
	encoded := []byte{'{'}
	for i, m := range object {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		encoded = append(append(append(encoded, quote(m.key)...), ':'), m.value...)
	}
	return append(encoded, '}')
}

func quote(text string) []byte {
	quoted, _ := encodeJSON(text) // a string always encodes
	return quoted
}

// encodeJSON leaves <, > and & as they are. Escaped, they take six times the
// room, and a body could outgrow the apiserver's limit.
func encodeJSON[T any](value T) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(encoded.Bytes(), []byte("\n")), err
}
