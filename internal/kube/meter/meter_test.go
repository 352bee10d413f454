package meter

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
)

type endless struct{}

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }

func endlessAnswer(m Meter, kind Kind) io.ReadCloser {
	response := &http.Response{Body: io.NopCloser(endless{})}
	m.Watch(response, kind)
	return response.Body
}

func read(answer io.Reader, bytes int64) error {
	_, err := io.CopyN(io.Discard, answer, bytes)
	return err
}

func TestAPieceHasALimitAndAnAnswerHasNone(t *testing.T) {
	for name, next := range map[string]func(io.Reader){"items": NextItem, "frames": NextFrame} {
		answer := endlessAnswer(Meter{&share.Pool{}, "owner"}, Objects())
		for range 30 {
			if err := read(answer, 8<<20); err != nil {
				t.Fatalf("%s at the limit: %v", name, err)
			}
			next(answer)
		}
		if err := read(answer, 8<<20+1); err == nil || !strings.Contains(err.Error(), "more than 8 MiB") {
			t.Errorf("%s past the limit: %v", name, err)
		}
	}
}

// fill opens answers until their owner has no more room.
func fill(t *testing.T, m Meter, kind Kind) (open []io.ReadCloser) {
	for range 100 {
		answer := endlessAnswer(m, kind)
		open = append(open, answer)
		if errors.Is(read(answer, 1<<20), ErrNoRoom) {
			return open
		}
	}
	t.Fatal("the owner never ran out of room")
	return nil
}

func closeAll(t *testing.T, answers []io.ReadCloser) {
	for _, answer := range answers {
		if err := answer.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOneOwnerLeavesRoomForOthers(t *testing.T) {
	pool := &share.Pool{}
	greedy := Meter{pool, "greedy"}
	open := fill(t, greedy, Objects())
	if err := read(endlessAnswer(Meter{pool, "other"}, Objects()), 2<<20); err != nil {
		t.Errorf("another owner: %v", err)
	}
	if err := read(endlessAnswer(greedy, Objects()), 16<<10); err != nil {
		t.Errorf("a small answer: %v", err)
	}
	closeAll(t, open)
	if err := read(endlessAnswer(greedy, Objects()), 2<<20); err != nil {
		t.Errorf("after its answers were closed: %v", err)
	}
}

func TestADecodedAnswerStaysChargedWhileItIsDecoded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := Meter{&share.Pool{}, "owner"}
		closeAll(t, fill(t, m, Decoded()))
		if err := read(endlessAnswer(m, Decoded()), 1<<20); !errors.Is(err, ErrNoRoom) {
			t.Errorf("just after the others were closed: %v", err)
		}
		time.Sleep(2 * Decoded().linger) // on the test's own clock
		if err := read(endlessAnswer(m, Decoded()), 1<<20); err != nil {
			t.Errorf("later: %v", err)
		}
	})
}
