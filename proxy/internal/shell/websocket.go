package shell

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"io"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// pieceBytes is the most of a message that is held at a time. Kubernetes' own are half that.
const pieceBytes = 64 << 10

// webSocket carries every channel in messages that start with its number.
//
// Each message is sent on afresh, in whole frames. The apiserver reads a
// fragment as a message of its own, so a client could otherwise send input that
// is recorded as something else. Pings and closes pass from end to end.
type webSocket struct {
	session *Session
	base64  bool
}

// direction is one half of the relay.
type direction struct {
	to io.Writer
	// fromClient says that frames arrive masked, and must leave so.
	fromClient bool
	record     func(channel, []byte) error
}

func (w *webSocket) up(server io.Writer, client io.Reader) error {
	return w.relay(direction{to: server, fromClient: true, record: w.session.fromClient}, client)
}

func (w *webSocket) down(client io.Writer, server io.Reader) error {
	d := direction{to: client, record: w.session.fromServer}
	notice, err := w.session.notice()
	if err == nil && len(notice) > 0 {
		err = d.send(w.message(stdoutChannel, notice))
	}
	if err != nil {
		return err
	}
	return w.relay(d, server)
}

func (w *webSocket) fail(client io.Writer, status []byte) error {
	d := direction{to: client}
	if err := d.send(w.message(statusChannel, status)); err != nil {
		return err
	}
	return d.send(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, "")))
}

func (w *webSocket) relay(d direction, from io.Reader) error {
	source := &connection{Reader: from}
	frames := wsutil.NewClientSideReader(bufio.NewReader(source))
	if d.fromClient {
		frames.State = ws.StateServerSide
	}
	frames.OnIntermediate = d.passControl
	var piece bytes.Buffer
	for {
		header, err := frames.NextFrame()
		if err != nil {
			return source.explain(err)
		}
		if header.OpCode.IsControl() {
			err = d.passControl(header, frames)
		} else {
			err = w.passMessage(d, message{frames}, &piece, source)
		}
		if err != nil {
			return err
		}
	}
}

func (w *webSocket) passMessage(d direction, body io.Reader, piece *bytes.Buffer, source *connection) error {
	var first [1]byte
	_, err := io.ReadFull(body, first[:])
	if errors.Is(err, io.EOF) {
		return d.send(ws.NewBinaryFrame(nil)) // some clients keep the connection alive so
	}
	if err != nil {
		return source.explain(err)
	}
	c := channel(first[0])
	if w.base64 {
		c -= '0'
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	for isFirst, isLast := true, false; !isLast; isFirst = false {
		piece.Reset()
		_, err := io.CopyN(piece, body, pieceBytes)
		isLast = errors.Is(err, io.EOF)
		if err != nil && !isLast {
			return source.explain(err)
		}
		if piece.Len() == 0 && !isFirst {
			return nil
		}
		if err := d.record(c, piece.Bytes()); err != nil {
			return err
		}
		if err := d.send(w.message(c, piece.Bytes())); err != nil {
			return err
		}
	}
	return nil
}

func (w *webSocket) message(c channel, data []byte) ws.Frame {
	if w.base64 {
		return ws.NewTextFrame(base64.StdEncoding.AppendEncode([]byte{'0' + byte(c)}, data))
	}
	return ws.NewBinaryFrame(append([]byte{byte(c)}, data...))
}

// passControl relies on the library, which refuses a control frame over 125 bytes.
func (d direction) passControl(header ws.Header, body io.Reader) error {
	payload, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return d.send(ws.NewFrame(header.OpCode, true, payload))
}

func (d direction) send(frame ws.Frame) error {
	if d.fromClient {
		frame = ws.MaskFrameInPlace(frame)
	}
	encoded, err := ws.CompileFrame(frame)
	if err != nil {
		return err
	}
	_, err = d.to.Write(encoded)
	return err
}

// message stays at its end, where the library's reader wants the next frame.
type message struct{ frames *wsutil.Reader }

func (m message) Read(p []byte) (int, error) {
	n, err := m.frames.Read(p)
	if errors.Is(err, wsutil.ErrNoFrameAdvance) {
		return n, io.EOF
	}
	return n, err
}
