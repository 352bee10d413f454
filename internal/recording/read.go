package recording

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// tailBytes holds the longest last event.
const tailBytes = 8 * eventBytes

// Info describes a recording.
type Info struct {
	Session
	Started time.Time `json:"started"`
	// Seconds is the time of the last event.
	Seconds float64 `json:"seconds"`
	Bytes   int64   `json:"bytes"`
	// Outcome is how the session ended. It is empty while that is open, and after a crash.
	Outcome string `json:"outcome,omitempty"`
}

// Kind tells events apart.
type Kind string

// The kinds of event.
const (
	Output Kind = codeOutput
	Input  Kind = codeInput
	Resize Kind = codeResize
	Marker Kind = codeMarker
)

// Event is one thing that happened in a session, with its exact bytes.
type Event struct {
	At   time.Duration
	Kind Kind
	Data []byte
}

// Outcome returns how the session ended, if this is the event that says so.
func (e Event) Outcome() (string, bool) {
	outcome, isEnd := strings.CutPrefix(string(e.Data), endMarker)
	return outcome, isEnd && e.Kind == Marker
}

// Reader reads one recording.
type Reader struct {
	file   *os.File
	lines  *bufio.Reader
	header header
	line   int
}

// Open opens the recording of an audit ID.
func Open(dir, id string) (*Reader, error) {
	if !isID(id) {
		return nil, fmt.Errorf("%q is not a recording's ID; give one from `gatehouse recording list`, or a request's audit ID", id)
	}
	file, err := os.Open(pathOf(dir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no recording %s; another replica may hold it, or its retention has passed", dir, id)
	}
	if err != nil {
		return nil, err
	}
	r := &Reader{file: file, lines: bufio.NewReader(file), line: 1}
	line, err := r.lines.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &r.header)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s has no asciicast header: %w", file.Name(), err)
	}
	return r, nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// Session returns what the recording is of.
func (r *Reader) Session() Session { return r.header.Session }

// Next returns the next event, or io.EOF. Half a line, as a crash can leave, is the end.
func (r *Reader) Next() (Event, error) {
	event, err := r.nextLine()
	if err != nil || event.Kind != codeBytes {
		return event, err
	}
	exact, err := base64.StdEncoding.DecodeString(string(event.Data))
	if err != nil {
		return Event{}, r.damaged(err)
	}
	event, err = r.nextLine()
	event.Data = exact
	return event, err
}

func (r *Reader) nextLine() (Event, error) {
	line, err := r.lines.ReadBytes('\n')
	if err != nil {
		return Event{}, err
	}
	r.line++
	event, err := parseEvent(line)
	if err != nil {
		return Event{}, r.damaged(err)
	}
	return event, nil
}

func (r *Reader) damaged(cause error) error {
	return fmt.Errorf("%s:%d is not an asciicast event: %w", r.file.Name(), r.line, cause)
}

func parseEvent(line []byte) (Event, error) {
	var fields [3]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		return Event{}, err
	}
	var seconds float64
	var kind Kind
	var text string
	err := cmp.Or(json.Unmarshal(fields[0], &seconds), json.Unmarshal(fields[1], &kind), json.Unmarshal(fields[2], &text))
	return Event{At: time.Duration(seconds * float64(time.Second)), Kind: kind, Data: []byte(text)}, err
}

// List describes the recordings in a directory, oldest first. One that cannot be
// read is left out, with a warning.
func List(dir string, warn func(string)) ([]Info, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	infos := []Info{}
	for _, entry := range entries {
		id, isRecording := idOf(entry.Name())
		if !isRecording {
			continue
		}
		info, err := describe(dir, id)
		if err != nil {
			warn(err.Error())
			continue
		}
		infos = append(infos, info)
	}
	slices.SortStableFunc(infos, func(a, b Info) int { return a.Started.Compare(b.Started) })
	return infos, nil
}

// describe reads only the two ends of a file.
func describe(dir, id string) (Info, error) {
	r, err := Open(dir, id)
	if err != nil {
		return Info{}, err
	}
	defer r.Close()
	stat, err := r.file.Stat()
	if err != nil {
		return Info{}, err
	}
	info := Info{Session: r.Session(), Started: time.Unix(r.header.Timestamp, 0).UTC(), Bytes: stat.Size()}
	tail, err := io.ReadAll(io.NewSectionReader(r.file, max(stat.Size()-tailBytes, 0), tailBytes))
	if err != nil {
		return Info{}, err
	}
	// What follows the last newline is empty, or half a line.
	tail = tail[:max(bytes.LastIndexByte(tail, '\n'), 0)]
	if last, err := parseEvent(tail[bytes.LastIndexByte(tail, '\n')+1:]); err == nil {
		info.Seconds = last.At.Seconds()
		if outcome, isEnd := last.Outcome(); isEnd {
			info.Outcome = outcome
		}
	}
	return info, nil
}
