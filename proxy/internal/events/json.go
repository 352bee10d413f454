package events

import (
	"bytes"
	"errors"
	"io"

	kjson "sigs.k8s.io/json"
)

// Go's JSON decoders give up past 10,000 levels. The apiserver stores an object
// of just that depth, and its event is deeper still. A shared feed has to get
// past such an event, or one tenant could end the watches of all.
const readableDepth = 9990

const (
	// leastRead is the room that a stream is read into.
	leastRead = 512
	// largeFrame is the size past which a stream's buffer is not kept for the next frame.
	largeFrame = 32 << 10
)

// nesting follows the structure of JSON text, to any depth.
type nesting struct {
	depth             int
	inString, escaped bool
}

func (n *nesting) step(b byte) {
	switch {
	case n.escaped:
		n.escaped = false
	case b == '"':
		n.inString = !n.inString
	case n.inString:
		n.escaped = b == '\\'
	case b == '{' || b == '[':
		n.depth++
	case b == '}' || b == ']':
		n.depth--
	}
}

// jsonFramer cuts a stream into its objects. It does not check what is in them.
type jsonFramer struct {
	body   io.Reader
	unread bytes.Buffer
	// err is how the body ended.
	err error
}

func (f *jsonFramer) next() ([]byte, error) {
	if err := f.skipToObject(); err != nil {
		return nil, err
	}
	var at nesting
	for length := 0; ; {
		for _, b := range f.unread.Bytes()[length:] {
			at.step(b)
			length++
			if at.depth == 0 {
				return f.take(length), nil
			}
		}
		err := f.fill()
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
	}
}

func (f *jsonFramer) skipToObject() error {
	for {
		rest := bytes.TrimLeft(f.unread.Bytes(), " \t\r\n")
		f.unread.Next(f.unread.Len() - len(rest))
		if len(rest) > 0 && rest[0] != '{' {
			return errors.New("a watch holds something other than JSON objects")
		}
		if len(rest) > 0 {
			return nil
		}
		if err := f.fill(); err != nil {
			return err
		}
	}
}

// fill reads once. It holds an error back until what came with it has been scanned.
func (f *jsonFramer) fill() error {
	if f.err != nil {
		return f.err
	}
	f.unread.Grow(leastRead)
	room := f.unread.AvailableBuffer()[:f.unread.Available()]
	n, err := f.body.Read(room)
	f.unread.Write(room[:n])
	f.err = err
	return nil
}

func (f *jsonFramer) take(length int) []byte {
	frame := bytes.Clone(f.unread.Next(length))
	if length > largeFrame {
		f.unread = *bytes.NewBuffer(bytes.Clone(f.unread.Bytes()))
	}
	return frame
}

// decodeEvent reads a frame. One that is too deep for that is read without its deepest values.
func decodeEvent[Object any](frame []byte) (decoded jsonEvent[Object], err error) {
	err = kjson.UnmarshalCaseSensitivePreserveInts(frame, &decoded)
	if err != nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(withinReadableDepth(frame), &decoded)
	}
	return decoded, err
}

// withinReadableDepth returns the text with null for each value that is deeper.
func withinReadableDepth(text []byte) []byte {
	kept := make([]byte, 0, len(text))
	var at nesting
	for _, b := range text {
		wasTooDeep := at.depth > readableDepth
		at.step(b)
		switch {
		case wasTooDeep:
		case at.depth > readableDepth:
			kept = append(kept, "null"...)
		default:
			kept = append(kept, b)
		}
	}
	return kept
}
