package servertest

import (
	"encoding/json"
	"strings"
	"sync"
)

// Log collects a running server's output.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Find reports whether a line of JSON has a message, and the address in it.
func (l *Log) Find(message string) (address string, found bool) {
	for line := range strings.Lines(l.String()) {
		var entry struct{ Msg, Address string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == message {
			return entry.Address, true
		}
	}
	return "", false
}
