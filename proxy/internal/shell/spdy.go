package shell

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"
)

const (
	// maxClientFrame bounds what a client can make Gatehouse hold. kubectl's frames have 32 KiB.
	maxClientFrame = 1 << 20
	// maxServerFrame is the protocol's own limit, with the frame's header.
	maxServerFrame = spdy.MaxDataLength + 8
	// A stream's headers are one short pair.
	maxHeaders, maxHeaderBytes = 16, 1 << 10
)

// spdyStreams carries each channel in a stream that the client opens and names.
// Frames are passed on byte for byte, once the library that the other end uses
// has read them.
type spdyStreams struct {
	session *Session

	mu       sync.Mutex
	channels map[spdy.StreamId]channel
}

func (s *spdyStreams) up(server io.Writer, client io.Reader) error {
	frames, err := newFrameReader(client, maxClientFrame)
	for err == nil {
		_, err = frames.pass(server, s.inspectClient)
	}
	return err
}

func (s *spdyStreams) down(client io.Writer, server io.Reader) error {
	limit := maxServerFrame
	if s.session.distrustsServer {
		limit = maxClientFrame
	}
	frames, err := newFrameReader(server, limit)
	for err == nil {
		var frame spdy.Frame
		frame, err = frames.pass(client, s.inspectServer)
		if reply, isReply := frame.(*spdy.SynReplyFrame); isReply && err == nil {
			err = s.greet(client, reply.StreamId)
		}
	}
	return err
}

// greet sends the notice as soon as the server has accepted the stream for it.
func (s *spdyStreams) greet(client io.Writer, accepted spdy.StreamId) error {
	if accepted != s.streamOf(stdoutChannel) {
		return nil
	}
	notice, err := s.session.notice()
	if err != nil || len(notice) == 0 {
		return err
	}
	return sendData(client, &spdy.DataFrame{StreamId: accepted, Data: notice})
}

func (s *spdyStreams) fail(client io.Writer, status []byte) error {
	return sendData(client, &spdy.DataFrame{StreamId: s.streamOf(statusChannel), Data: status, Flags: spdy.DataFlagFin})
}

func (s *spdyStreams) inspectClient(frame spdy.Frame) error {
	switch frame := frame.(type) {
	case *spdy.SynStreamFrame:
		return s.open(frame)
	case *spdy.DataFrame:
		return s.record(frame, s.session.fromClient)
	}
	return nil
}

func (s *spdyStreams) inspectServer(frame spdy.Frame) error {
	if data, isData := frame.(*spdy.DataFrame); isData {
		return s.record(data, s.session.fromServer)
	}
	return nil
}

// open refuses a second meaning for a stream, and a second stream for a
// channel: the server might heed the one, and the recording the other.
func (s *spdyStreams) open(frame *spdy.SynStreamFrame) error {
	name := frame.Headers.Get(corev1.StreamType)
	c, known := map[string]channel{
		corev1.StreamTypeStdin: stdinChannel, corev1.StreamTypeStdout: stdoutChannel, corev1.StreamTypeStderr: stderrChannel,
		corev1.StreamTypeError: statusChannel, corev1.StreamTypeResize: resizeChannel,
	}[name]
	_, idTaken := s.channelOf(frame.StreamId)
	if !known || idTaken || s.streamOf(c) != 0 {
		return unreadable(fmt.Errorf("the stream %d of type %q is unknown or not the first", frame.StreamId, name))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channels == nil {
		s.channels = map[spdy.StreamId]channel{}
	}
	s.channels[frame.StreamId] = c
	return nil
}

func (s *spdyStreams) record(frame *spdy.DataFrame, record func(channel, []byte) error) error {
	c, known := s.channelOf(frame.StreamId)
	if !known {
		return unreadable(fmt.Errorf("data on the stream %d, which was never opened", frame.StreamId))
	}
	return record(c, frame.Data)
}

func (s *spdyStreams) channelOf(id spdy.StreamId) (channel, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, known := s.channels[id]
	return c, known
}

// streamOf returns zero, which no stream has, for a channel that is not open.
func (s *spdyStreams) streamOf(wanted channel) spdy.StreamId {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, c := range s.channels {
		if c == wanted {
			return id
		}
	}
	return 0
}

func sendData(to io.Writer, frame *spdy.DataFrame) error {
	var encoded bytes.Buffer
	framer, err := spdy.NewFramer(&encoded, nil)
	if err != nil {
		return err
	}
	if err := framer.WriteFrame(frame); err != nil {
		return err
	}
	_, err = encoded.WriteTo(to)
	return err
}

// frameReader keeps the bytes of the frame that its framer is reading.
type frameReader struct {
	framer   *spdy.Framer
	source   *connection
	buffered *bufio.Reader
	raw      []byte
	limit    int
}

var errLongFrame = errors.New("a frame is too long")

func newFrameReader(from io.Reader, limit int) (*frameReader, error) {
	r := &frameReader{source: &connection{Reader: from}, limit: limit}
	r.buffered = bufio.NewReader(r.source)
	var err error
	r.framer, err = spdy.NewFramerWithOptions(io.Discard, r,
		spdy.WithMaxControlFramePayloadSize(maxHeaders*maxHeaderBytes), spdy.WithMaxHeaderCount(maxHeaders), spdy.WithMaxHeaderFieldSize(maxHeaderBytes))
	return r, err
}

// Read refuses a long frame before it waits for it, since the framer asks for a payload all at once.
func (r *frameReader) Read(p []byte) (int, error) {
	if len(r.raw)+len(p) > r.limit {
		return 0, errLongFrame
	}
	n, err := r.buffered.Read(p)
	r.raw = append(r.raw, p[:n]...)
	return n, err
}

// pass sends the next frame on, unless inspect objects to it.
func (r *frameReader) pass(to io.Writer, inspect func(spdy.Frame) error) (spdy.Frame, error) {
	r.raw = nil // an idle session holds no frame
	frame, err := r.framer.ReadFrame()
	if err != nil {
		return nil, r.source.explain(err)
	}
	if err := inspect(frame); err != nil {
		return nil, err
	}
	_, err = to.Write(r.raw)
	return frame, err
}
