package events

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// A meter charges a frame by its length, so no frame may decode into much more.
func TestAFrameOfManyEmptyPartsTakesLittleToParse(t *testing.T) {
	const parts = 200_000
	// manyIn returns a frame whose object has one field, with many empty ones in that.
	manyIn := func(kind watch.EventType, outer, inner protowire.Number) []byte {
		empty := protowire.AppendBytes(protowire.AppendTag(nil, inner, protowire.BytesType), nil)
		raw := protowire.AppendBytes(protowire.AppendTag(nil, outer, protowire.BytesType), bytes.Repeat(empty, parts))
		object, _ := wire.Wrap(&kruntime.Unknown{Raw: raw})
		e, _ := Codec{Protobuf: true}.event(kind, object)
		return e.Frame
	}
	rows := `{"kind":"Table","apiVersion":"meta.k8s.io/v1","rows":[` + strings.Repeat("{},", parts) + `{}]}`
	for name, frame := range map[string][]byte{
		"owners": manyIn(watch.Added, 1, 13), "causes": manyIn(watch.Error, 5, 4), "rows": jsonFrame(watch.Added, []byte(rows)),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = Codec{Protobuf: name != "rows"}.Parse(frame)
		runtime.ReadMemStats(&after)
		if times := (after.TotalAlloc - before.TotalAlloc) / uint64(len(frame)); times > 10 {
			t.Errorf("the %s took %d times their length", name, times)
		}
	}
}
