package proxy

import (
	"net/http"
	"time"
)

const (
	// stallTimeout ends an ordinary response that its client has stopped
	// reading. Streams are exempt: a pager may sit on a log for hours.
	stallTimeout = 2 * time.Minute
	// unblockedBytes is how much net/http takes without waiting for the client.
	unblockedBytes = 4 << 10
)

// response is the http.ResponseWriter that the stages write to. It records the
// status, and bounds what an answer holds while its client does not read it.
type response struct {
	http.ResponseWriter
	request *request
	account *account
	record  *recorder
	log     *refusalLog
	helpURL string
	// warnings are Warning headers, which join those of whatever answer follows.
	warnings []string

	isStream bool
	written  int
	// deadlineMoved is when the write deadline was last moved.
	deadlineMoved time.Time
	// dropped says that there was no room to hold the answer.
	dropped bool
	// incomplete says that the response must not look whole to the client.
	incomplete bool
}

func (w *response) started() bool { return w.record.Code != 0 }

// WriteHeader records the status.
func (w *response) WriteHeader(code int) {
	if w.started() {
		return
	}
	w.start(code)
	if w.account.caller == nil {
		// A stranger does not get to keep a connection. Over HTTP/2 this is a
		// graceful GOAWAY, so others' streams through a gateway go on.
		w.Header().Set("Connection", "close")
	}
	w.holdAnswer()
	w.ResponseWriter.WriteHeader(code)
}

func (w *response) start(code int) {
	w.record.Code = code
	if w.isStream && code < http.StatusMultipleChoices {
		w.record.Started()
	}
	header := w.Header()
	if ids := header["Audit-Id"]; len(ids) != 1 || ids[0] != w.record.ID {
		header["Audit-Id"] = []string{w.record.ID}
	}
	for _, warning := range w.warnings {
		header.Add("Warning", warning)
	}
}

func (w *response) Write(data []byte) (written int, err error) {
	w.WriteHeader(http.StatusOK)
	if w.dropped {
		return 0, errTooManyUnread
	}
	w.written += len(data)
	mayStall := !w.isStream && w.written > unblockedBytes
	if mayStall && time.Since(w.deadlineMoved) > stallTimeout/4 {
		w.deadlineMoved = time.Now()
		setWriteDeadline(w.ResponseWriter, w.deadlineMoved.Add(stallTimeout))
		w.account.weigh()
	}
	err = w.whileWriting(func() error {
		written, err = w.ResponseWriter.Write(data)
		return err
	})
	return written, err
}

// FlushError is what http.ResponseController calls to flush.
func (w *response) FlushError() error {
	return w.whileWriting(http.NewResponseController(w.ResponseWriter).Flush)
}

// Unwrap lets http.ResponseController reach the server's own writer.
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// whileWriting marks the time in which write may wait for the client.
func (w *response) whileWriting(write func() error) error {
	a := w.account
	if !a.weighed() {
		return write()
	}
	a.writing.Store(true)
	defer a.writing.Store(false)
	if !a.cut.Load() {
		err := write()
		if !a.cut.Load() {
			return err
		}
	}
	w.record.cutShort(errCutForMemory.Error())
	return errCutForMemory
}

// limitReadTime gives the rest of the request's body a time to arrive.
func (w *response) limitReadTime(timeout time.Duration) {
	setReadDeadline(w.ResponseWriter, time.Now().Add(timeout))
}

func (w *response) unlimitReadTime() { setReadDeadline(w.ResponseWriter, time.Time{}) }

func setReadDeadline(w http.ResponseWriter, deadline time.Time) {
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // an embedder's writer may have no deadlines
}

func setWriteDeadline(w http.ResponseWriter, deadline time.Time) {
	_ = http.NewResponseController(w).SetWriteDeadline(deadline) // as above
}
