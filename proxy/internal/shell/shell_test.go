package shell

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/google/uuid"
	"github.com/moby/spdystream/spdy"

	"gatehouse.dev/gatehouse/internal/recording"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// upstream is what reached the server.
type upstream struct {
	bytes.Buffer
	closed bool
}

func (u *upstream) Close() error {
	u.closed = true
	return nil
}

// relayed is what became of a client's bytes, with a server that says nothing.
type relayed struct {
	server       upstream
	client       bytes.Buffer
	file         string
	closingError error
}

func relay(t *testing.T, upgrade string, sent []byte, ended string) *relayed {
	t.Helper()
	settings := recording.Settings{Dir: t.TempDir(), Input: true, MaxBytes: 1 << 30, DailyBytes: 1 << 30}
	id := uuid.NewString()
	file, err := new(recording.Store).Create(settings, recording.Session{ID: id, TakesInput: true})
	check(t, err)
	answer := http.Header{"Upgrade": {upgrade}, webSocketProtocols: {"v5.channel.k8s.io"}, spdyProtocols: {"v4.channel.k8s.io"}}
	session, err := New(answer, file, func() string { return ended })
	check(t, err)
	r := &relayed{}
	session.Up(&r.server, bytes.NewReader(sent))
	session.Down(&r.client, io.NopCloser(strings.NewReader("")))
	r.closingError = session.Close()
	content, err := os.ReadFile(filepath.Join(settings.Dir, id+".cast"))
	check(t, err)
	r.file = string(content)
	return r
}

func spdyBytes(t *testing.T, frames ...spdy.Frame) []byte {
	var out bytes.Buffer
	framer, err := spdy.NewFramer(&out, nil)
	check(t, err)
	for _, frame := range frames {
		check(t, framer.WriteFrame(frame))
	}
	return out.Bytes()
}

func open(id spdy.StreamId, kind string) spdy.Frame {
	return &spdy.SynStreamFrame{StreamId: id, Headers: http.Header{"streamtype": {kind}}}
}

func data(id spdy.StreamId, text string) spdy.Frame {
	return &spdy.DataFrame{StreamId: id, Data: []byte(text)}
}

func TestSPDYThatCouldBeRecordedWronglyEndsTheSession(t *testing.T) {
	good := []spdy.Frame{open(1, "error"), open(3, "stdin"), open(5, "resize"), data(3, "ls"), data(5, `{"Width":9,`), data(5, `"Height":7}`)}
	passed := spdyBytes(t, good...)
	r := relay(t, "SPDY/3.1", passed, "")
	if !bytes.Equal(r.server.Bytes(), passed) || r.closingError != nil || r.client.Len() > 0 || !strings.Contains(r.file, `"r", "9x7"`) || !strings.Contains(r.file, `"i", "ls"`) {
		t.Errorf("good frames gave %v, and the recording:\n%s", r.closingError, r.file)
	}
	for name, bad := range map[string]spdy.Frame{
		"a stream that is named again": open(3, "stdout"),
		"a second stream of a type":    open(7, "stdin"),
		"an unknown type":              open(7, "data"),
		"a stream that is not open":    data(7, "ls"),
		"a long frame":                 data(3, strings.Repeat("x", maxClientFrame)),
		"a size that is not one":       data(5, "ls"),
		"a size without an end":        data(5, `{"x":"`+strings.Repeat("x", maxResizeBytes)),
	} {
		r := relay(t, "SPDY/3.1", spdyBytes(t, append(good, bad, data(3, "more"))...), "")
		if !bytes.Equal(r.server.Bytes(), passed) || !r.server.closed || r.closingError == nil || !strings.Contains(r.client.String(), "cannot read its frames") {
			t.Errorf("%s: %d of %d bytes passed, with %v, and the client got %q", name, r.server.Len(), len(passed), r.closingError, r.client.String())
		}
	}
}

func masked(t *testing.T, frames ...ws.Frame) []byte {
	var out bytes.Buffer
	for _, frame := range frames {
		check(t, ws.WriteFrame(&out, ws.MaskFrame(frame)))
	}
	return out.Bytes()
}

func TestTheServerGetsWholeMessagesAsTheyWereRecorded(t *testing.T) {
	long := strings.Repeat("x", pieceBytes)
	r := relay(t, "websocket", masked(t,
		// The apiserver would take the second fragment for input.
		ws.NewFrame(ws.OpBinary, false, []byte("\x09a")), ws.NewPingFrame([]byte("p")), ws.NewFrame(ws.OpContinuation, true, []byte("\x00hidden")),
		ws.NewBinaryFrame(nil), ws.NewBinaryFrame([]byte("\x00"+long)), ws.NewBinaryFrame([]byte("\x00"+long+"y")), ws.NewBinaryFrame([]byte("\xff\x00")),
	), "")
	for _, want := range []string{"p", "\x09a\x00hidden", "", "\x00" + long, "\x00" + long, "\x00y", "\xff\x00"} {
		header, err := ws.ReadHeader(&r.server)
		check(t, err)
		frame := ws.Frame{Header: header, Payload: r.server.Next(int(header.Length))}
		if got := string(ws.UnmaskFrameInPlace(frame).Payload); got != want || !frame.Header.Fin {
			t.Errorf("the server got %.20q of %d bytes, want %.20q", got, len(got), want)
		}
	}
	if r.server.Len() > 0 || r.closingError != nil {
		t.Errorf("%d bytes are left, with %v", r.server.Len(), r.closingError)
	}

	compressed := ws.NewBinaryFrame([]byte("\x00ls"))
	compressed.Header.Rsv = ws.Rsv(true, false, false)
	if r := relay(t, "websocket", masked(t, compressed), ""); r.server.Len() > 0 || r.closingError == nil {
		t.Errorf("%d bytes of a compressed frame passed, with %v", r.server.Len(), r.closingError)
	}
}

func TestAnEndedSessionSaysWhy(t *testing.T) {
	for upgrade, sent := range map[string][]byte{"websocket": nil, "SPDY/3.1": spdyBytes(t, open(1, "error"))} {
		r := relay(t, upgrade, sent, "revoked")
		if !strings.Contains(r.client.String(), `"message":"Gatehouse ended this session: revoked"`) || !strings.Contains(r.file, "ended by Gatehouse: revoked") {
			t.Errorf("%s: the client got %q, and the recording:\n%s", upgrade, r.client.String(), r.file)
		}
	}
}

func TestAnAnswerThatWasNotOfferedIsRefused(t *testing.T) {
	for _, answer := range []http.Header{
		{"Upgrade": {"websocket"}, webSocketProtocols: {"v9.channel.k8s.io"}},
		{"Upgrade": {"websocket"}, webSocketExtensions: {"permessage-deflate"}},
		{"Upgrade": {"SPDY/3.1"}, spdyProtocols: {"portforward.k8s.io"}},
	} {
		if _, err := New(answer, nil, nil); err == nil {
			t.Errorf("%v was accepted", answer)
		}
	}
}

func TestAServerThatIsNotTrustedSendsNoLongerFramesThanAClient(t *testing.T) {
	long := spdyBytes(t, data(1, strings.Repeat("x", maxClientFrame)))
	for _, trusted := range []bool{true, false} {
		session, err := New(http.Header{"Upgrade": {"SPDY/3.1"}, spdyProtocols: {"v4.channel.k8s.io"}}, nil, func() string { return "" })
		check(t, err)
		if !trusted {
			session.DistrustServer()
		}
		var client bytes.Buffer
		session.Up(&upstream{}, bytes.NewReader(spdyBytes(t, open(1, "error"))))
		session.Down(&client, io.NopCloser(bytes.NewReader(long)))
		if passed := client.Len() >= len(long); passed != trusted {
			t.Errorf("trusted: %t, and the client got %d bytes", trusted, client.Len())
		}
	}
}
