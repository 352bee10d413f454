package merge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/proxy/internal/barrier"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// pager serves lists in which a namespace called a3 has three items. It counts
// the answers that are open.
type pager struct {
	version string
	padding int
	// spoil may change the answer for a namespace.
	spoil func(namespace string, response *http.Response, body []byte) []byte

	mu         sync.Mutex
	open, peak int
}

func (p *pager) send(_ context.Context, call wire.Call) (*http.Response, error) {
	namespace := strings.Split(call.Path, "/")[4]
	count, _ := strconv.Atoi(namespace[1:])
	from, _ := strconv.Atoi(call.Query.Get("continue"))
	list := metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: p.version}}
	if limit, _ := strconv.Atoi(call.Query.Get("limit")); limit > 0 && from+limit < count {
		count, list.Continue = from+limit, strconv.Itoa(from+limit)
	}
	for i := from; i < count; i++ {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprint(namespace, "/", i), GenerateName: strings.Repeat("x", p.padding)}})
	}
	contentType := wire.Tokens([]string{call.Accept})[0]
	body, err := json.Marshal(list)
	if contentType == wire.Protobuf {
		body, err = wire.EncodeProtobuf(metav1.TypeMeta{}, &list)
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}}
	if p.spoil != nil {
		body = p.spoil(namespace, response, body)
	}
	p.count(1)
	response.Body = pageBody{bytes.NewReader(body), p}
	return response, err
}

func (p *pager) count(change int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open += change
	p.peak = max(p.peak, p.open)
}

type pageBody struct {
	io.Reader
	pager *pager
}

func (b pageBody) Close() error {
	b.pager.count(-1)
	return nil
}

func (p *pager) list(t *testing.T, w http.ResponseWriter, accept, query string, namespaces ...string) error {
	t.Helper()
	r := newRead("list", query, namespaces...)
	r.Send, r.In.Header["Accept"] = p.send, []string{accept}
	err := New(barrier.New(barrier.Options{})).List(t.Context(), w, r)
	if p.open != 0 || p.peak > fanOut {
		t.Errorf("%d answers are still open, and %d were at once", p.open, p.peak)
	}
	return err
}

func (p *pager) page(t *testing.T, accept, query string, namespaces ...string) (names []string, next string) {
	t.Helper()
	w := httptest.NewRecorder()
	var list metav1.PartialObjectMetadataList
	if err := errors.Join(p.list(t, w, accept, query, namespaces...), wire.Decode(w.Header().Get("Content-Type"), w.Body.Bytes(), &list)); err != nil {
		t.Fatal(err)
	}
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names, list.Continue
}

func TestPagesOfEverySizeAddUpToTheList(t *testing.T) {
	namespaces := strings.Fields("a0 b3 c1 d0 e0 f7 g2 h1 i1 j1 k0 l9 m4 n0")
	var want []string
	for _, namespace := range namespaces {
		for i := range int(namespace[1] - '0') {
			want = append(want, fmt.Sprint(namespace, "/", i))
		}
	}
	for _, accept := range []string{wire.JSON, wire.Protobuf} {
		for limit := 1; limit <= len(want)+1; limit++ {
			var got []string
			for next, more := "", true; more; more = next != "" {
				var names []string
				names, next = (&pager{version: "7"}).page(t, accept, fmt.Sprintf("limit=%d&continue=%s", limit, next), namespaces...)
				got = append(got, names...)
				if len(names) > limit || (len(names) < limit && next != "") {
					t.Fatalf("%s: a page of %d has %v", accept, limit, names)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s in pages of %d: got %v", accept, limit, got)
			}
		}
	}
}

func TestListWithoutVersionsComesWhole(t *testing.T) {
	if names, next := (&pager{}).page(t, wire.JSON, "limit=2", "a3", "b3"); len(names) != 6 || next != "" {
		t.Errorf("got %v and the token %q", names, next)
	}
}

func TestASpoiltSliceFailsTheList(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*http.Response, []byte) []byte
		code  int
	}{
		"cut in an item": {func(_ *http.Response, b []byte) []byte { return b[:len(b)/2] }, http.StatusBadGateway},
		"cut at the end": {func(_ *http.Response, b []byte) []byte { return b[:len(b)-1] }, http.StatusBadGateway},
		"empty":          {func(*http.Response, []byte) []byte { return nil }, http.StatusBadGateway},
		"other version":  {func(_ *http.Response, b []byte) []byte { return bytes.Replace(b, []byte("777"), []byte("778"), 1) }, http.StatusBadGateway},
		"other encoding": {func(r *http.Response, b []byte) []byte { r.Header.Set("Content-Type", wire.YAML); return b }, http.StatusBadGateway},
		"compacted":      {func(r *http.Response, b []byte) []byte { r.StatusCode = http.StatusGone; return b }, http.StatusGone},
	} {
		for _, accept := range []string{wire.JSON, wire.Protobuf} {
			t.Run(name+" in "+accept, func(t *testing.T) {
				p, w := &pager{version: "777"}, httptest.NewRecorder()
				p.spoil = func(namespace string, response *http.Response, body []byte) []byte {
					if namespace == "b2" {
						return test.spoil(response, body)
					}
					return body
				}
				wantRefusal(t, p.list(t, w, accept, "", "a2", "b2", "c2", "d2"), test.code)
				if w.Body.Len() > 0 {
					t.Errorf("wrote %s", w.Body)
				}
			})
		}
	}
}

func TestProtobufPastItsBound(t *testing.T) {
	p, w := &pager{version: "7", padding: 1 << 20}, httptest.NewRecorder()
	if err := p.list(t, w, wire.Protobuf+","+wire.JSON, "", "a3", "b2"); err != nil || w.Header().Get("Content-Type") != wire.JSON {
		t.Errorf("accepting JSON too: got %v, %v", w.Header(), err)
	}
	if names, _ := p.page(t, wire.Protobuf, "", "a3", "b2"); len(names) != 5 {
		t.Errorf("accepting only protobuf: got %v", names)
	}
	wantRefusal(t, p.list(t, httptest.NewRecorder(), wire.Protobuf, "", "a17", "b16"), http.StatusNotAcceptable)
}

// gauge discards a response, and notes the most memory in use while it is written.
type gauge struct {
	http.ResponseWriter
	writes, written, peak int
}

func (g *gauge) Write(data []byte) (int, error) {
	g.writes++
	if g.writes%16 == 0 {
		g.peak = max(g.peak, liveBytes())
	}
	g.written += len(data)
	return len(data), nil
}

func TestMemoryDoesNotGrowWithAList(t *testing.T) {
	before, w := liveBytes(), &gauge{ResponseWriter: httptest.NewRecorder()}
	if err := (&pager{version: "7", padding: 16 << 10}).list(t, w, wire.JSON, "", slices.Repeat([]string{"a2"}, 500)...); err != nil {
		t.Fatal(err)
	}
	if held := w.peak - before; w.peak == 0 || held > w.written/4 {
		t.Errorf("held %d bytes of a list of %d", held, w.written)
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// An answer that is not read keeps its seats at the apiserver, and the slice that
// the list waits for may need them.
func TestAListHoldsNoAnswerUnreadWhileItWaits(t *testing.T) {
	for name, padding := range map[string]int{"small slices": 0, "slices past the look-ahead": aheadBytes} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, seats, w := &pager{version: "7", padding: padding}, make(chan struct{}), httptest.NewRecorder()
				p.spoil = func(namespace string, _ *http.Response, body []byte) []byte {
					if namespace == "b1" {
						<-seats
					}
					return body
				}
				done := make(chan error)
				go func() { done <- p.list(t, w, wire.JSON, "", "a0", "b1", "c1", "d1", "e1") }()
				synctest.Wait()
				if p.open != 0 || p.peak == 0 {
					t.Errorf("%d answers are unread while the list waits", p.open)
				}
				close(seats)
				if err := <-done; err != nil || strings.Count(w.Body.String(), `"name"`) != 4 {
					t.Errorf("got %v and %d items", err, strings.Count(w.Body.String(), `"name"`))
				}
			})
		})
	}
}

func TestATenantsListsShareOneLookAhead(t *testing.T) {
	var budget aheadBudget
	for range aheadInTenant {
		if !budget.take("a") {
			t.Fatal("refused within the budget")
		}
	}
	if budget.take("a") || !budget.take("b") {
		t.Error("a tenant's budget is not its own")
	}
	budget.give("a")
	if !budget.take("a") {
		t.Error("what was given back is not free")
	}
}
