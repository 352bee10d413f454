package merge

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// change is one entry of the model's history: an event, or a round of bookmarks.
type change struct {
	kind, namespace, name string
	version               uint64
}

func (c change) key() string { return c.namespace + "/" + c.name }

func (c change) object() string {
	return fmt.Sprintf(`{"metadata":{"namespace":%q,"name":%q,"resourceVersion":"%d"}}`, c.namespace, c.name, c.version)
}

// modelCluster is an apiserver with ConfigMaps, whose watches can be delayed and cut.
type modelCluster struct {
	mu sync.Mutex
	// moved is closed and replaced whenever a watch could go on.
	moved     chan struct{}
	revision  uint64
	compacted uint64
	history   []change
	unbound   map[string]bool
	// delayed holds the replicas' namespaces whose watches deliver nothing for now.
	delayed map[delay]bool
	// cuts counts how often every open watch has been ended.
	cuts int
	// padding lengthens each event.
	padding int
}

type delay struct {
	replica   int
	namespace string
}

func newModelCluster() *modelCluster {
	return &modelCluster{moved: make(chan struct{}), revision: 100, unbound: map[string]bool{}, delayed: map[delay]bool{}}
}

func (c *modelCluster) do(step func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	step()
	close(c.moved)
	c.moved = make(chan struct{})
}

// write creates an object, or else changes or deletes it.
func (c *modelCluster) write(namespace, name string, remove bool) {
	c.do(func() {
		next := change{kind: "ADDED", namespace: namespace, name: name}
		if _, exists := c.stateAt(c.revision)[next.key()]; exists {
			next.kind = "MODIFIED"
			if remove {
				next.kind = "DELETED"
			}
		}
		c.revision++
		next.version = c.revision
		c.history = append(c.history, next)
	})
}

func (c *modelCluster) bookmark() {
	c.do(func() { c.history = append(c.history, change{kind: "BOOKMARK", version: c.revision}) })
}

func (c *modelCluster) stateAt(version uint64) map[string]change {
	state := map[string]change{}
	for _, past := range c.history {
		switch {
		case past.version > version || past.kind == "BOOKMARK":
		case past.kind == "DELETED":
			delete(state, past.key())
		default:
			state[past.key()] = past
		}
	}
	return state
}

func (c *modelCluster) currentRevision(context.Context) (uint64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.revision, nil
}

// sender returns one replica's way to the cluster.
func (c *modelCluster) sender(replica int) wire.Sender {
	return func(ctx context.Context, call wire.Call) (*http.Response, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if call.Method == http.MethodPost {
			var review authorizationv1.SelfSubjectAccessReview
			err := json.Unmarshal(call.Body, &review)
			return respond(http.StatusCreated, fmt.Sprintf(`{"status":{"allowed":%t}}`, !c.unbound[review.Spec.ResourceAttributes.Namespace])), err
		}
		namespace := ""
		if parts := strings.Split(call.Path, "/"); parts[3] == "namespaces" {
			namespace = parts[4]
		}
		version, _ := strconv.ParseUint(call.Query.Get("resourceVersion"), 10, 64)
		switch {
		case (namespace == "") != (call.As == nil), c.unbound[namespace]:
			return respond(http.StatusForbidden, "{}"), nil
		case call.Query.Get("watch") == "true":
			return c.watch(ctx, delay{replica, namespace}, version, call.Query.Get("timeoutSeconds") == "3"), nil
		case version == 0:
			return c.list(namespace, c.revision), nil
		case version < c.compacted:
			return respond(http.StatusGone, "{}"), nil
		}
		return c.list(namespace, version), nil
	}
}

func (c *modelCluster) list(namespace string, version uint64) *http.Response {
	var items []string
	for _, object := range c.stateAt(version) {
		if object.namespace == namespace {
			items = append(items, object.object())
		}
	}
	return respond(http.StatusOK, fmt.Sprintf(`{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"%d"},"items":[%s]}`, version, strings.Join(items, ",")))
}

func (c *modelCluster) watch(ctx context.Context, of delay, after uint64, brief bool) *http.Response {
	if after < c.compacted {
		return respond(http.StatusOK, `{"type":"ERROR","object":{"code":410}}`)
	}
	response := respond(http.StatusOK, "")
	body := &modelWatch{cluster: c, ctx: ctx, of: of, after: after, opened: len(c.history), cuts: c.cuts}
	if brief {
		body.timeout = time.After(time.Second)
	}
	response.Body = body
	return response
}

type modelWatch struct {
	cluster *modelCluster
	ctx     context.Context
	of      delay
	after   uint64
	// next is a position in the history. Bookmarks from before opened are not sent.
	next, opened, cuts int
	unread             string
	// timeout ends the watch, after a bookmark unless it is delayed.
	timeout  <-chan time.Time
	timedOut bool
}

func (w *modelWatch) Close() error { return nil }

func (w *modelWatch) Read(buffer []byte) (int, error) {
	for w.unread == "" {
		moved, cut := w.fill()
		if w.unread != "" {
			break
		}
		if cut {
			return 0, io.EOF
		}
		select {
		case <-moved:
		case <-w.timeout:
			w.timedOut = true
		case <-w.ctx.Done():
			return 0, w.ctx.Err()
		}
	}
	n := copy(buffer, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *modelWatch) fill() (moved <-chan struct{}, cut bool) {
	c := w.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; w.next < len(c.history) && !c.delayed[w.of]; w.next++ {
		past := c.history[w.next]
		isDueBookmark := past.kind == "BOOKMARK" && w.next >= w.opened && past.version >= w.after
		inScope := w.of.namespace == "" || past.namespace == w.of.namespace
		if isDueBookmark || (past.kind != "BOOKMARK" && past.version > w.after && inScope) {
			w.unread += fmt.Sprintf(`{"type":%q,"object":{"padding":"%s",%s}`+"\n", past.kind, strings.Repeat("x", c.padding), past.object()[1:])
		}
	}
	if w.timedOut && w.timeout != nil && !c.delayed[w.of] {
		w.timeout = nil
		w.unread += fmt.Sprintf(`{"type":"BOOKMARK","object":%s}`+"\n", change{version: c.revision}.object())
	}
	return c.moved, c.cuts != w.cuts || w.timedOut
}

// modelState is the replicas' state. Its watches lag.
type modelState struct {
	mu      sync.Mutex
	records map[string][]byte
	moved   chan struct{}
	lag     time.Duration
}

func newModelState(lag time.Duration) *modelState {
	return &modelState{records: map[string][]byte{}, moved: make(chan struct{}), lag: lag}
}

// stateHandle is one process's use of the state, which ends when it crashes.
type stateHandle struct {
	*modelState
	crashed bool
}

func (s *stateHandle) change(step func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.crashed {
		step()
		close(s.moved)
		s.moved = make(chan struct{})
	}
	return nil
}

func (s *stateHandle) Put(_ context.Context, key string, value []byte) error {
	return s.change(func() { s.records[key] = value })
}

func (s *stateHandle) Delete(_ context.Context, key string) error {
	return s.change(func() { delete(s.records, key) })
}

func (s *stateHandle) List(context.Context, string) (map[string][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records), nil
}

func (s *stateHandle) Watch(ctx context.Context, _ string, changed func(map[string][]byte, error)) {
	for {
		s.mu.Lock()
		records, moved := maps.Clone(s.records), s.moved
		s.mu.Unlock()
		changed(records, nil)
		select {
		case <-moved:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(s.lag):
		case <-ctx.Done():
			return
		}
	}
}
