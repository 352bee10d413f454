// Package meter bounds what the answers of a cluster that is not trusted can
// make the process hold.
//
// An answer is read in pieces: the whole of it, or one item of a list or one
// frame of a watch at a time. Each piece has a limit, and draws on a pool that
// no owner of clusters can empty. What is only relayed needs no meter.
package meter

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
)

// poolBytes is what the pieces of all answers may take together. One owner gets at most half.
const poolBytes = 96 << 20

// ErrNoRoom says that the answers of one owner's clusters hold their share of memory.
var ErrNoRoom = errors.New("the answers of this cluster, or of its owner's others, hold their share of Gatehouse's memory")

// Kind is how an answer is used, and so what it can cost.
type Kind struct {
	// maxBytes bounds a piece, and freeBytes of it are not charged.
	maxBytes, freeBytes int64
	// weight is how many bytes of memory each one can become.
	weight int64
	// linger keeps the charge after the answer is closed, when its reader decodes it.
	linger time.Duration
}

// Objects are kept encoded. The limit is several times what etcd stores.
func Objects() Kind { return Kind{maxBytes: 8 << 20, freeBytes: 16 << 10, weight: 4} }

// Decoded is for what becomes structs, where each {} can take a few hundred
// bytes: errors, reviews, discovery and roles.
func Decoded() Kind {
	return Kind{maxBytes: 1 << 20, freeBytes: 64 << 10, weight: 32, linger: time.Second}
}

// Meter is one owner's use of a pool that all share.
type Meter struct {
	Pool  *share.Pool
	Owner string
}

// Watch makes the reads of a response's body fail once a piece is too large, or there is no room for it.
func (m Meter) Watch(response *http.Response, kind Kind) {
	response.Body = &body{ReadCloser: response.Body, meter: m, kind: kind}
}

type body struct {
	io.ReadCloser
	meter Meter
	kind  Kind

	// mu is for Close, which may come from another goroutine than the reads.
	mu             sync.Mutex
	piece, charged int64
	closed         bool
}

func (b *body) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if refusal := b.count(int64(n)); refusal != nil {
		return 0, refusal
	}
	return n, err
}

func (b *body) count(bytes int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.piece += bytes
	if b.piece > b.kind.maxBytes {
		return fmt.Errorf("the cluster sent an object or an answer of more than %d MiB", b.kind.maxBytes>>20)
	}
	due := (b.piece-b.kind.freeBytes)*b.kind.weight - b.charged
	if due <= 0 || b.closed {
		return nil
	}
	if !b.meter.Pool.Take(share.Holder{Group: b.meter.Owner}, due, poolBytes) {
		return ErrNoRoom
	}
	b.charged += due
	return nil
}

func (b *body) Close() error {
	b.mu.Lock()
	b.closed = true
	lingers := b.charged > 0 && b.kind.linger > 0
	b.mu.Unlock()
	if lingers {
		time.AfterFunc(b.kind.linger, b.release)
	} else {
		b.release()
	}
	return b.ReadCloser.Close()
}

func (b *body) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charged > 0 {
		b.meter.Pool.Give(share.Holder{Group: b.meter.Owner}, b.charged)
	}
	b.charged = 0
}

// NextItem starts a new piece of a response's body, if that has a meter. The
// largest piece stays charged, since a decoder keeps its buffer.
func NextItem(of io.Reader) {
	if b, metered := of.(*body); metered {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.piece = 0
	}
}

// NextFrame is NextItem for a reader that keeps nothing of the last piece.
func NextFrame(of io.Reader) {
	if b, metered := of.(*body); metered {
		NextItem(b)
		b.release()
	}
}
