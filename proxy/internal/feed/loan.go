package feed

import (
	"io"

	answers "gatehouse.dev/gatehouse/internal/kube/meter"
)

const (
	// allLoansBytes bounds what all feeds hold outside their rings' budget: frames
	// that are being read, events that wait to be sorted, and overdrafts. One event
	// can arrive in thousands of feeds at once. One tenant gets at most half.
	allLoansBytes = 64 << 20
	// loanStep is how much of a frame is read before it is counted.
	loanStep = 32 << 10
)

// borrow brings the feed's loan up or down to what it holds unpaid. A feed that
// is refused ends, and its readers resume.
func (f *feed) borrow() {
	unpaid := f.reading + int64(f.order.bytes) + f.ring.bytes - f.ring.paid
	if f.ended != nil {
		unpaid = 0
	}
	holder, due := f.query.Payer, unpaid-f.borrowed
	if due < 0 {
		f.hub.loans.Give(holder, -due)
	}
	if due > 0 && !f.hub.loans.Take(holder, due, allLoansBytes) {
		f.end(ErrEnded)
		return
	}
	f.borrowed = unpaid
}

// meter is a stream's body. It counts a large frame against the loan as it arrives.
type meter struct {
	io.ReadCloser
	feed *feed
	// counted is part of the feed's reading, and uncounted is not yet.
	counted, uncounted int64
}

func (m *meter) Read(buffer []byte) (int, error) {
	if m.uncounted >= loanStep {
		if err := m.count(); err != nil {
			return 0, err
		}
	}
	n, err := m.ReadCloser.Read(buffer)
	m.uncounted += int64(n)
	return n, err
}

func (m *meter) count() error {
	f := m.feed
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.reading += m.uncounted
	m.counted, m.uncounted = m.counted+m.uncounted, 0
	f.borrow()
	return f.ended
}

// finishFrame passes a frame on to the feed, or nil if the stream has ended.
func (m *meter) finishFrame(whole *arrival) {
	answers.NextFrame(m.ReadCloser)
	f := m.feed
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.reading -= m.counted
	m.counted, m.uncounted = 0, 0
	if whole != nil {
		f.arrive(*whole)
	}
	f.borrow()
}
