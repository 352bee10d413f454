package events

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const metadata = `"metadata":{"namespace":"a","resourceVersion":"7"}`

func added(object string) string { return `{"type":"ADDED","object":` + object + `}` }

func tableOf(columns, object string) string {
	return `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"7"},"columnDefinitions":` + columns +
		`,"rows":[{"cells":["x"],"object":` + object + `}]}`
}

// framesOf returns a stream's frames, and the error that ends it.
func framesOf(c Codec, stream io.Reader) (frames []string, err error) {
	next := c.Frames(io.NopCloser(stream))
	for {
		frame, err := next()
		if err != nil {
			return frames, err
		}
		frames = append(frames, string(frame))
	}
}

func TestOnlyWholeFramesAreRead(t *testing.T) {
	want := []string{added(`{"a":"}\"{"}`), added("{\n \"b\": [{}]\n}"), added(`{"c":"` + strings.Repeat("x", 3*largeFrame) + `"}`), added(`{}`)}
	for _, c := range []Codec{{}, {Protobuf: true}} {
		var stream bytes.Buffer
		for _, frame := range want {
			if err := c.Write(&stream, []byte(frame)); err != nil {
				t.Fatal(err)
			}
		}
		for _, pieces := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			got, err := framesOf(c, pieces(bytes.NewReader(stream.Bytes())))
			if !slices.Equal(got, want) || !errors.Is(err, io.EOF) {
				t.Errorf("%+v: got %.20q and %v", c, got, err)
			}
		}
		got, err := framesOf(c, io.LimitReader(&stream, largeFrame))
		if !slices.Equal(got, want[:2]) || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%+v: a stream that is cut gave %.20q and %v", c, got, err)
		}
	}
}

func TestTextThatIsNoEventEndsAStream(t *testing.T) {
	got, err := framesOf(Codec{}, strings.NewReader(added("{}")+"\nupstream failed {}"))
	if len(got) != 1 || errors.Is(err, io.EOF) {
		t.Errorf("got %q and %v", got, err)
	}
}

// One tenant's object must not end the stream that all tenants share.
func TestTheDeepestObjectHasReadableEvents(t *testing.T) {
	nested := func(levels int) string {
		return `{"data":` + strings.Repeat("[", levels) + `"]"` + strings.Repeat("]", levels) + `,` + metadata + `}`
	}
	// Each object has 10,000 levels, the most that the apiserver puts into an event.
	for name, frame := range map[string]string{"object": added(nested(9999)), "table": added(tableOf("null", nested(9996)))} {
		frames, err := framesOf(Codec{}, strings.NewReader(frame+"\n"+frame))
		if len(frames) != 2 {
			t.Errorf("%s: got %d frames and %v", name, len(frames), err)
		}
		e, err := Codec{}.Parse([]byte(frame))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if e.Namespace != "a" || e.Version != 7 {
			t.Errorf("%s: got namespace %q and version %d", name, e.Namespace, e.Version)
		}
		if !e.IsTable && string(e.Frame) != frame {
			t.Errorf("%s: the frame has changed", name)
		}
	}
}

func TestAnEventIsPlacedByItsOwnMetadata(t *testing.T) {
	const decoy = `"metadata":{"namespace":"b","resourceVersion":"8"}`
	for _, object := range []string{
		`{` + metadata + `,"spec":{` + decoy + `}}`,
		`{` + metadata + `,"Metadata":{"namespace":"b"},"code":["any"]}`,
		`{"kind":"Table","apiVersion":"example.com/v1",` + metadata + `,"rows":[{"object":{` + decoy + `}}]}`,
		tableOf("null", `{`+metadata+`}`),
	} {
		e, err := Codec{}.Parse([]byte(added(object)))
		if err != nil || e.Namespace != "a" || e.Version != 7 {
			t.Errorf("%s: got %+v and %v", object, e, err)
		}
	}
}

func TestATablesColumnsAreTakenOutAndPutBack(t *testing.T) {
	const columns = `[{"name":"Name"}]`
	e, err := Codec{BareRows: true}.Parse([]byte(added(tableOf(columns, `{`+metadata+`}`))))
	if err != nil {
		t.Fatal(err)
	}
	if string(e.Frame) != added(tableOf("null", "null")) || e.Namespace != "a" {
		t.Errorf("got %s in namespace %q", e.Frame, e.Namespace)
	}
	first, err := e.WithColumns(e.Columns)
	if err != nil || string(first) != added(tableOf(columns, "null")) {
		t.Errorf("got %s and %v", first, err)
	}
}

func TestGatehousesOwnEventsReadAsTheApiserversDo(t *testing.T) {
	list := metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}
	protobufItem, err := (&metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "a", ResourceVersion: "7"}}).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	for c, item := range map[Codec][]byte{{}: []byte("{" + metadata + "\n}"), {Protobuf: true}: protobufItem} {
		read := func(made *Event, err error) *Event {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			e, err := c.Parse(made.Frame)
			if err != nil {
				t.Fatal(err)
			}
			return e
		}
		e := read(c.Added(list, item))
		hasKind := bytes.Contains(e.Frame, []byte("Pod")) && !bytes.Contains(e.Frame, []byte("PodList"))
		if e.Type != watch.Added || e.Namespace != "a" || e.Version != 7 || !hasKind {
			t.Errorf("an item became %q", e.Frame)
		}
		e = read(c.Bookmark(list, "9", true))
		if e.Type != watch.Bookmark || e.Version != 9 || !bytes.Contains(e.Frame, []byte(metav1.InitialEventsAnnotationKey)) {
			t.Errorf("the closing bookmark is %q", e.Frame)
		}
		e = read(c.Error((&Gone{}).Refusal().Status()))
		if e.Type != watch.Error || e.Code != 410 {
			t.Errorf("the error is %q", e.Frame)
		}
	}
}
