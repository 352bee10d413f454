package certs

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap/zapcore"
)

// longestRetryAfter keeps one mistaken header from stopping orders for good.
const longestRetryAfter = 7 * 24 * time.Hour

// answerLog is a zapcore.Core that notes the CA's answers. certmagic ignores
// the Retry-After of a refused order, and neither returns the header nor lets
// its HTTP client be replaced. Its debug log is the one place that shows it.
type answerLog struct {
	mu       sync.Mutex
	answered bool
	retryAt  time.Time
}

// take returns what was noted since the last call.
func (l *answerLog) take() (answered bool, retryAt time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	answered, retryAt = l.answered, l.retryAt
	l.answered, l.retryAt = false, time.Time{}
	return answered, retryAt
}

func (l *answerLog) Enabled(zapcore.Level) bool        { return true }
func (l *answerLog) With([]zapcore.Field) zapcore.Core { return l }
func (l *answerLog) Sync() error                       { return nil }

func (l *answerLog) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(entry, l)
}

func (l *answerLog) Write(_ zapcore.Entry, fields []zapcore.Field) error {
	var header http.Header
	var status int64
	for _, field := range fields {
		switch field.Key {
		case "response_headers":
			header, _ = field.Interface.(http.Header)
		case "status_code":
			status = field.Integer
		}
	}
	if status == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered = true
	retryAt := time.Now().Add(min(retryAfter(header), longestRetryAfter))
	if status >= http.StatusBadRequest && retryAt.After(l.retryAt) {
		l.retryAt = retryAt
	}
	return nil
}

// retryAfter reads the header in either of its forms. It is zero without one.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	return 0
}
