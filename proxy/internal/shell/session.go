package shell

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"gatehouse.dev/gatehouse/internal/recording"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// maxStatusBytes is how much is kept of the command's final status.
	maxStatusBytes = 4 << 10
	// maxResizeBytes is far more than a terminal's size takes in JSON.
	maxResizeBytes = 1 << 10
)

// channel is a stream of the remote command protocol, by its number over WebSocket.
type channel byte

const (
	stdinChannel  channel = remotecommand.StreamStdIn
	stdoutChannel channel = remotecommand.StreamStdOut
	stderrChannel channel = remotecommand.StreamStdErr
	statusChannel channel = remotecommand.StreamErr
	resizeChannel channel = remotecommand.StreamResize
)

// framing is WebSocket or SPDY. Only up writes to the server, and only down and
// fail to the client, so frames never interleave.
type framing interface {
	up(server io.Writer, client io.Reader) error
	down(client io.Writer, server io.Reader) error
	// fail sends the command's final status.
	fail(client io.Writer, status []byte) error
}

// Session is one recorded exec or attach.
type Session struct {
	recording *recording.Recording
	// ended returns why Gatehouse has ended the stream, or "".
	ended   func() string
	framing framing
	// statusIsJSON is false in the protocols before v4, whose status is plain text.
	statusIsJSON    bool
	distrustsServer bool

	// resizes belongs to up, and status to down.
	resizes, status []byte

	mu      sync.Mutex
	failure *wire.Refusal
}

// New returns the session for the apiserver's 101. The request's header must have been through Offer.
func New(answer http.Header, r *recording.Recording, ended func() string) (*Session, error) {
	s := &Session{recording: r, ended: ended}
	agreed, err := agreedProtocol(answer)
	if err != nil {
		return nil, err
	}
	s.statusIsJSON = agreed.statusIsJSON
	if isWebSocket(answer) {
		s.framing = &webSocket{session: s, base64: agreed.base64}
	} else {
		s.framing = &spdyStreams{session: s}
	}
	return s, nil
}

// DistrustServer lets the server make Gatehouse hold no more than a client can. It must precede Down.
func (s *Session) DistrustServer() { s.distrustsServer = true }

// Up relays what the client sends, until it ends.
func (s *Session) Up(server io.WriteCloser, client io.Reader) {
	if s.noteFailure(s.framing.up(server, client)) {
		server.Close() // which ends Down, and that tells the client
	}
}

// Down relays what the server sends, until it ends or is closed.
func (s *Session) Down(client io.Writer, server io.ReadCloser) {
	if s.noteFailure(s.framing.down(client, server)) {
		server.Close()
	}
	why := s.whyEnded()
	if why == "" || len(s.status) > 0 {
		return
	}
	// A client that is told nothing may take the end for the command's success.
	status := []byte("Gatehouse ended this session: " + why)
	if s.statusIsJSON {
		status, _ = json.Marshal(metav1.Status{Status: metav1.StatusFailure, Message: string(status)}) // a Status always encodes
	}
	_ = s.framing.fail(client, status) // the client may have left
}

// noteFailure reports whether err is Gatehouse's refusal, and not a connection's end.
func (s *Session) noteFailure(err error) bool {
	refusal, refused := errors.AsType[*wire.Refusal](err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = refusal
	}
	return refused
}

func (s *Session) whyEnded() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return s.failure.Message
	}
	return s.ended()
}

// Close finishes the recording, once Up and Down have returned. It returns why
// the session could not be recorded to its end, if it could not.
func (s *Session) Close() error {
	err := s.recording.Close(s.outcome())
	if s.failure != nil {
		return s.failure
	}
	return Refusal(err)
}

func (s *Session) outcome() string {
	if len(s.status) == 0 {
		if why := s.whyEnded(); why != "" {
			return "ended by Gatehouse: " + why
		}
		return "closed"
	}
	var status metav1.Status
	if json.Unmarshal(s.status, &status) != nil {
		return string(s.status)
	}
	if status.Status == metav1.StatusSuccess {
		return "exit code 0"
	}
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Type == remotecommand.ExitCodeCauseType {
				return "exit code " + cause.Message
			}
		}
	}
	return status.Message
}

// notice returns what a person at a terminal is told first, once it is recorded
// like all that the terminal shows. Without a terminal it is empty.
func (s *Session) notice() ([]byte, error) {
	session := s.recording.Session()
	if !session.Terminal {
		return nil, nil
	}
	what := "what this session shows"
	if session.InputKept {
		what += " and all that you type, passwords included"
	}
	notice := fmt.Appendf(nil, "Gatehouse records %s (recording %s).\r\n", what, session.ID)
	return notice, s.fromServer(stdoutChannel, notice)
}

// fromServer takes for output whatever is not the final status.
func (s *Session) fromServer(c channel, data []byte) error {
	switch c {
	case statusChannel:
		s.status = append(s.status, data[:min(len(data), maxStatusBytes-len(s.status))]...)
		return nil
	case stderrChannel:
		return Refusal(s.recording.Write(recording.Stderr, data))
	default:
		return Refusal(s.recording.Write(recording.Stdout, data))
	}
}

func (s *Session) fromClient(c channel, data []byte) error {
	switch c {
	case stdinChannel:
		return s.input(data)
	case resizeChannel:
		return s.resize(data)
	default:
		return nil
	}
}

// input holds the client to its request, by which the recording decides what to
// leave out. A node would not: over SPDY it takes whichever streams are opened.
func (s *Session) input(data []byte) error {
	if len(data) > 0 && !s.recording.Session().TakesInput {
		return wire.Refuse(http.StatusBadRequest, "this session must be recorded, and its request did not ask for input; set stdin=true")
	}
	return Refusal(s.recording.Write(recording.Stdin, data))
}

// resize reads a stream of JSON objects, which frames may split anywhere.
func (s *Session) resize(data []byte) error {
	s.resizes = append(s.resizes, data...)
	decoder := json.NewDecoder(bytes.NewReader(s.resizes))
	for {
		var size struct{ Width, Height uint16 }
		consumed := decoder.InputOffset()
		err := decoder.Decode(&size)
		if err == nil {
			err = s.recording.Resize(size.Width, size.Height)
			if err != nil {
				return Refusal(err)
			}
			continue
		}
		s.resizes = bytes.Clone(s.resizes[consumed:])
		incomplete := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if !incomplete || len(s.resizes) > maxResizeBytes {
			return unreadable(fmt.Errorf("a terminal's size: %w", err))
		}
		return nil
	}
}
