package recording

import (
	"path/filepath"
	"strings"

	"github.com/google/uuid"
)

const extension = ".cast"

// The codes of asciicast events.
const (
	codeOutput = "o"
	codeInput  = "i"
	codeResize = "r"
	codeMarker = "m"
	// codeBytes is Gatehouse's own, which players pass over. An event's text must
	// be UTF-8, so one that was not comes after this, with its bytes in base64.
	codeBytes = "b"
)

// endMarker starts the marker that closes a whole recording.
const endMarker = "end: "

// Session says what a recording is of.
type Session struct {
	// ID is the request's audit ID.
	ID string `json:"id"`
	// User is the caller, as SOURCE:USER.
	User string `json:"user"`
	// Cluster is empty for the management cluster.
	Cluster string `json:"cluster,omitempty"`
	Tenant  string `json:"tenant"`
	Profile string `json:"profile,omitempty"`
	// Subresource is exec or attach.
	Subresource string   `json:"subresource"`
	Namespace   string   `json:"namespace"`
	Pod         string   `json:"pod"`
	Container   string   `json:"container,omitempty"`
	Command     []string `json:"command,omitempty"`
	Terminal    bool     `json:"terminal"`
	// TakesInput says that the caller could send input, and InputKept that the recording has it.
	TakesInput bool `json:"takesInput"`
	InputKept  bool `json:"inputKept"`
}

// header is a file's first line. A terminal's real size follows as an event.
type header struct {
	Version   int     `json:"version"`
	Width     int     `json:"width"`
	Height    int     `json:"height"`
	Timestamp int64   `json:"timestamp"`
	Title     string  `json:"title"`
	Session   Session `json:"gatehouse"`
}

func pathOf(dir, id string) string { return filepath.Join(dir, id+extension) }

// idOf returns the ID in a file's name, if it is a recording's.
func idOf(name string) (string, bool) {
	id, isCast := strings.CutSuffix(name, extension)
	return id, isCast && isID(id)
}

func isID(text string) bool {
	parsed, err := uuid.Parse(text)
	return err == nil && parsed.String() == text
}
