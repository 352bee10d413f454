package merge

import (
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Every Kubernetes list has these two fields, so one codec serves all kinds.
const (
	listMetadataField protowire.Number = 1
	listItemsField    protowire.Number = 2
)

var (
	errTooLarge = errors.New("the list is too large to hold")
	errNoRoom   = errors.New("the caller holds too much already")
)

// protobufList joins lists in memory, up to a bound.
type protobufList struct {
	out   *output
	room  int
	hold  func(io.Reader) io.Reader
	kind  runtime.TypeMeta
	items []byte
}

func (p *protobufList) read(page io.Reader, keep func() bool) (meta metav1.ListMeta, err error) {
	body, err := io.ReadAll(p.hold(io.LimitReader(page, int64(p.room-len(p.items))+1)))
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return meta, errors.Join(errNoRoom, refusal)
	}
	if err != nil {
		return meta, wire.Unreadable(err)
	}
	if len(p.items)+len(body) > p.room {
		return meta, errTooLarge
	}
	envelope, err := wire.Unwrap(body)
	if err != nil {
		return meta, wire.Unreadable(err)
	}
	p.kind = envelope.TypeMeta
	for rest := envelope.Raw; len(rest) > 0; {
		number, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			return meta, wire.Unreadable(protowire.ParseError(length))
		}
		field := rest[:length]
		if rest = rest[length:]; number == listItemsField && keep() {
			p.items = append(p.items, field...)
		} else if number == listMetadataField {
			var list metav1.List
			if err := list.Unmarshal(field); err != nil {
				return meta, wire.Unreadable(err)
			}
			meta = list.ListMeta
		}
	}
	return meta, nil
}

func (p *protobufList) finish(meta metav1.ListMeta) error {
	head, err := (&metav1.List{ListMeta: meta}).Marshal()
	if err != nil {
		return err
	}
	body, err := wire.Wrap(&runtime.Unknown{TypeMeta: p.kind, Raw: append(head, p.items...)})
	if err != nil {
		return err
	}
	p.out.add(body)
	return p.out.err
}
