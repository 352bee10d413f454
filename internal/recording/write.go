package recording

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	// eventBytes is the most data in one event, which bounds a line.
	eventBytes = 32 << 10
	// syncDelay is how much of a recording a power cut can take.
	syncDelay = time.Second
	// maxOutcome bounds the text of the last marker.
	maxOutcome = 1 << 10
)

// Stream is one of the flows of bytes in a session.
type Stream int

// The streams.
const (
	Stdin Stream = iota
	Stdout
	Stderr
	streamCount
)

// Recording is a file that is being written. It is safe for concurrent use.
type Recording struct {
	store    *Store
	settings Settings
	session  Session
	started  time.Time

	mu   sync.Mutex
	file *os.File
	size int64
	// partial holds the start of a character whose rest has yet to arrive.
	partial [streamCount][]byte
	// leftOut describes a stream that is no longer kept.
	leftOut [streamCount]*summary
	// syncing is set while the file has events that have yet to reach the disk.
	syncing *time.Timer
	// failure is why nothing more can be added.
	failure error
}

func newRecording(store *Store, file *os.File, settings Settings, session Session) *Recording {
	r := &Recording{store: store, settings: settings, session: session, started: time.Now(), file: file}
	if archive, isCopy := session.archiveStream(); isCopy {
		r.leftOut[archive] = newSummary("a copied archive")
	}
	return r
}

func (r *Recording) begin() error {
	s := r.session
	line, err := json.Marshal(header{
		Version: 2, Width: 80, Height: 24, Timestamp: r.started.Unix(), Session: s,
		Title: fmt.Sprintf("%s: %s %s/%s", s.User, s.Subresource, s.Namespace, s.Pod),
	})
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.add(append(line, '\n')); err != nil {
		return err
	}
	return r.file.Sync()
}

// Session returns what is being recorded.
func (r *Recording) Session() Session { return r.session }

// Write records data. After an error the data must not be passed on.
func (r *Recording) Write(stream Stream, data []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if stream == Stdin && !r.session.InputKept {
		return r.failure // a command must not run once its output cannot be recorded
	}
	for piece := range slices.Chunk(data, eventBytes) {
		if err := r.writePiece(stream, piece); err != nil {
			return err
		}
	}
	return r.failure
}

func (r *Recording) writePiece(stream Stream, piece []byte) error {
	if summary := r.leftOut[stream]; summary != nil {
		summary.add(piece)
		return nil
	}
	data := slices.Concat(r.partial[stream], piece)
	whole, rest := splitPartialRune(data)
	r.partial[stream] = bytes.Clone(rest)
	err := r.add(r.dataEvents(stream, whole))
	if !r.outlivesLimit(err) {
		return err
	}
	r.partial[stream] = nil
	r.leftOut[stream] = newSummary("output past the size limit")
	r.leftOut[stream].add(data)
	return r.write(r.event(codeMarker, "output is left out from here: "+err.Error()))
}

// outlivesLimit reports whether err is a limit that need not end the session.
// Without input it can do only what its command says, and that is in the header.
func (r *Recording) outlivesLimit(err error) bool {
	_, isLimit := errors.AsType[*LimitError](err)
	return isLimit && !r.session.TakesInput
}

// splitPartialRune cuts off the end of data if it is the start of a character.
func splitPartialRune(data []byte) (whole, rest []byte) {
	for start := len(data) - 1; start >= 0 && start > len(data)-utf8.UTFMax; start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			return data[:start], data[start:]
		}
	}
	return data, nil
}

// Resize records the terminal's size.
func (r *Recording) Resize(width, height uint16) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.add(r.event(codeResize, fmt.Sprintf("%dx%d", width, height)))
	if r.outlivesLimit(err) {
		return nil
	}
	return err
}

func (r *Recording) dataEvents(stream Stream, data []byte) []byte {
	code := codeOutput
	if stream == Stdin {
		code = codeInput
	}
	switch {
	case len(data) == 0:
		return nil
	case utf8.Valid(data):
		return r.event(code, string(data))
	}
	exact := r.event(codeBytes, base64.StdEncoding.EncodeToString(data))
	return append(exact, r.event(code, strings.ToValidUTF8(string(data), string(utf8.RuneError)))...)
}

func (r *Recording) event(code, text string) []byte {
	var line bytes.Buffer
	fmt.Fprintf(&line, "[%.6f, %q, ", time.Since(r.started).Seconds(), code)
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	line.Truncate(line.Len() - len("\n"))
	line.WriteString("]\n")
	return line.Bytes()
}

// add writes whole lines, within the limits.
func (r *Recording) add(lines []byte) error {
	size := int64(len(lines))
	if r.size+size > r.settings.MaxBytes {
		return &LimitError{fmt.Sprintf("the recording has reached recordings.maxBytes (%d bytes)", r.settings.MaxBytes)}
	}
	if err := r.store.spend(r.session.User, size, r.settings.DailyBytes); err != nil {
		return err
	}
	return r.write(lines)
}

func (r *Recording) write(lines []byte) error {
	if r.failure != nil || len(lines) == 0 {
		return r.failure
	}
	_, r.failure = r.file.Write(lines)
	if r.failure != nil {
		_ = r.file.Truncate(r.size) // players stop at half a line, and there is no other remedy
		return r.failure
	}
	r.size += int64(len(lines))
	if r.syncing == nil {
		r.syncing = time.AfterFunc(syncDelay, r.sync)
	}
	return nil
}

// sync waits for the disk without the lock, so that the shell does not.
func (r *Recording) sync() {
	r.mu.Lock()
	r.syncing = nil
	r.mu.Unlock()
	err := r.file.Sync()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = err
	}
}

// Close ends the recording with how the session ended. These few lines may pass the limits.
func (r *Recording) Close(outcome string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var lines []byte
	for stream := range streamCount {
		lines = append(lines, r.dataEvents(stream, r.partial[stream])...)
		if summary := r.leftOut[stream]; summary != nil && summary.bytes > 0 {
			lines = append(lines, r.event(codeMarker, summary.String())...)
		}
	}
	lines = append(lines, r.event(codeMarker, endMarker+outcome[:min(len(outcome), maxOutcome)])...)
	return errors.Join(r.write(lines), r.file.Sync(), r.release())
}

// Discard deletes the recording of a session that never opened.
func (r *Recording) Discard() {
	r.remove()
	r.store.refund(r.session.User, blockBytes+r.size)
}

func (r *Recording) remove() {
	r.mu.Lock()
	defer r.mu.Unlock()
	// What stays behind is a header, which retention deletes.
	_ = r.release()
	_ = os.Remove(r.file.Name())
}

func (r *Recording) release() error {
	if r.syncing != nil {
		r.syncing.Stop()
	}
	r.failure = os.ErrClosed
	r.store.setOpen(r.file.Name(), false)
	return r.file.Close()
}
