package merge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// closeTimeout is how long a watch that has been ended gets for its last event.
	closeTimeout = 5 * time.Second
	// joinedBytes is the size up to which frames are joined into one write.
	joinedBytes = 256 << 10
)

var joinBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// eventStream is a watch's response, over HTTP or WebSocket.
type eventStream struct {
	w  http.ResponseWriter
	in *http.Request
	// cancel is called when a WebSocket's client leaves.
	cancel context.CancelCauseFunc

	codec events.Codec
	begun bool
	// hasColumns says that the client has been sent a Table's columns.
	hasColumns bool

	socket *websocket.Conn
	// socketCtx outlasts the watch's context by closeTimeout.
	socketCtx   context.Context
	closeSocket func()
}

// begin answers the request, unless that has been done.
func (s *eventStream) begin(ctx context.Context, codec events.Codec) error {
	if s.begun {
		if codec.Protobuf != s.codec.Protobuf {
			return wire.Unreadable(errors.New("the list and the watch came in different encodings"))
		}
		return nil
	}
	s.codec = codec
	if strings.EqualFold(s.in.Header.Get("Upgrade"), "websocket") {
		return s.upgrade(ctx)
	}
	s.begun = true
	s.w.Header().Set("Content-Type", codec.ContentType())
	s.w.Header().Set("Cache-Control", "no-cache, private")
	s.w.WriteHeader(http.StatusOK)
	return http.NewResponseController(s.w).Flush()
}

func (s *eventStream) upgrade(ctx context.Context) error {
	// As at the apiserver, any origin will do, and the subprotocol means nothing.
	options := &websocket.AcceptOptions{InsecureSkipVerify: true}
	for _, offered := range wire.Tokens(s.in.Header["Sec-Websocket-Protocol"]) {
		if !strings.HasPrefix(strings.ToLower(offered), wire.BearerSubprotocol) {
			options.Subprotocols = append(options.Subprotocols, offered)
		}
	}
	socket, err := websocket.Accept(s.w, s.in, options)
	if err != nil {
		return ErrAnswered
	}
	socketCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, cancel) })
	var reader sync.WaitGroup
	reader.Go(func() {
		for discardMessage(socketCtx, socket) == nil {
		}
		s.cancel(context.Canceled)
	})
	s.begun, s.socket, s.socketCtx = true, socket, socketCtx
	s.closeSocket = func() {
		stop()
		timer := time.AfterFunc(closeTimeout, cancel)
		_ = socket.Close(websocket.StatusNormalClosure, "") // the client may have left
		timer.Stop()
		cancel()
		reader.Wait()
	}
	return nil
}

// ErrAnswered means that a WebSocket's handshake was not valid, and that the client has been told why.
var ErrAnswered = errors.New("the WebSocket handshake was refused")

func discardMessage(ctx context.Context, socket *websocket.Conn) error {
	_, message, err := socket.Reader(ctx)
	if err == nil {
		_, err = io.Copy(io.Discard, message)
	}
	return err
}

func (s *eventStream) close() {
	if s.socket != nil {
		s.closeSocket()
	}
}

// send writes events. The first of a Table gets the columns.
func (s *eventStream) send(columns func() json.RawMessage, batch ...*events.Event) error {
	if len(batch) == 0 {
		return nil
	}
	if batch[0].IsTable && !s.hasColumns {
		frame, err := batch[0].WithColumns(columns())
		if err != nil {
			return wire.Unreadable(err)
		}
		s.hasColumns = true
		batch = append([]*events.Event{{Frame: frame}}, batch[1:]...)
	}
	if s.socket != nil {
		return s.sendMessages(batch)
	}
	if err := s.writeFrames(batch); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}

// writeFrames joins frames, since each write costs HTTP/2 far more than a copy.
func (s *eventStream) writeFrames(batch []*events.Event) error {
	if len(batch) == 1 && len(batch[0].Frame) > joinedBytes {
		return s.codec.Write(s.w, batch[0].Frame)
	}
	joined, _ := joinBuffers.Get().(*bytes.Buffer)
	for _, e := range batch {
		_ = s.codec.Write(joined, e.Frame) // a buffer takes everything
	}
	_, err := s.w.Write(joined.Bytes())
	if joined.Cap() <= 2*joinedBytes {
		joined.Reset()
		joinBuffers.Put(joined)
	}
	return err
}

// sendMessages sends each event as one message, as the apiserver does.
func (s *eventStream) sendMessages(batch []*events.Event) error {
	for _, e := range batch {
		kind, message := websocket.MessageBinary, e.Frame
		if !s.codec.Protobuf {
			kind, message = websocket.MessageText, append(e.Frame[:len(e.Frame):len(e.Frame)], '\n')
		}
		if err := s.socket.Write(s.socketCtx, kind, message); err != nil {
			return err
		}
	}
	return nil
}

// refuse ends the watch with an ERROR event, and begins it if need be. Some
// clients take a failure to open a watch as a reason to repeat it, so a 410 is
// always told this way, as it is by the apiserver.
func (s *eventStream) refuse(ctx context.Context, refusal *wire.Refusal) error {
	if !s.begun {
		accept := strings.Join(s.in.Header["Accept"], ",")
		onlyProtobuf := wire.Accepting(accept, wire.JSON) == "" && wire.Accepting(accept, wire.Protobuf) != ""
		if err := s.begin(ctx, events.Codec{Protobuf: onlyProtobuf}); err != nil {
			return err
		}
	}
	// The deadline that ended the watch may have passed before this goroutine ran again.
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(closeTimeout)) // an embedder's writer may have no deadlines
	e, err := s.codec.Error(refusal.Status())
	if err != nil {
		return err
	}
	return s.send(nil, e)
}
