package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestFeedsOfOneProcess(t *testing.T) {
	forEachSource(t, func(t *testing.T, source feedSource) {
		s := source.startSite(t, 3, nil)
		// The first reads the gauges, so it needs a process that has no feed yet.
		t.Run("watchers of one query share its upstream watches", s.checkSharing)
		t.Run("revoking one reader ends only its watch", s.checkRevocation)
		t.Run("a stalled reader holds up nobody and loses no event", s.checkStalledReader)
		t.Run("a client may change its User-Agent", s.checkTwoUserAgents)
		t.Run("a watch starts from any version", s.checkAnyVersion)
		t.Run("a browser watches over WebSocket", s.checkBrowsersWebSocket)
		t.Run("the initial state comes from a list", s.checkInitialStateIsListed)
		t.Run("a list leaves no slice unread while it waits for another", s.checkNoSliceWaitsUnread)
		t.Run("a list that is not older than a compacted version is served", s.checkListAfterCompaction)
		t.Run("watches resume after a restart", s.checkRestart)
	})
}

func (s *narrowedSite) checkSharing(t *testing.T) {
	const label = "sharing"
	path := watchFrom(s.quietVersion(t, s.alice)) + selecting(label)
	var watches []*rawWatch
	for range 3 {
		reader := s.member(t, s.team)
		watches = append(watches, reader.watch(t, runtime.ContentTypeJSON, path), reader.watchOverWebSocket(t, runtime.ContentTypeJSON, path))
	}
	upstream := len(s.namespaces)
	var neighbours *rawWatch
	if s.source == sharedSource {
		upstream = 1
		neighbours = s.member(t, s.neighbour).watch(t, runtime.ContentTypeJSON, path)
	}
	foreign := putLabelled(t, label, "shared", s.neighbour)
	own := putLabelled(t, label, "shared", s.namespaces...)
	for _, w := range watches {
		w.want(t, addedEvents(own)...)
	}
	if neighbours != nil {
		neighbours.want(t, addedEvents(foreign)...)
	}

	var opened int
	for _, r := range s.upstreamFor(label) {
		if r.URL.Query().Has("watch") {
			opened++
		}
	}
	if opened != upstream {
		t.Fatalf("%d watches went upstream, want %d", opened, upstream)
	}
	s.awaitGauge(t, "gatehouse_feeds", 1)
	s.awaitGauge(t, "gatehouse_upstream_watches", upstream)
	for _, w := range watches {
		w.Close()
		s.wantSource(t, w.header, s.source)
	}
}

func (s *narrowedSite) checkRevocation(t *testing.T) {
	const label = "revocation"
	path := watchFrom(s.quietVersion(t, s.alice)) + selecting(label)
	// The feed must outlive the caller who opened it.
	opener := newRawReader(t, s.Config(bed.Provider.Token("opener", s.team)))
	revoked := []*rawWatch{opener.watch(t, runtime.ContentTypeJSON, path), opener.watchOverWebSocket(t, runtime.ContentTypeJSON, path)}
	staying := s.alice.watch(t, runtime.ContentTypeJSON, path)
	before := addedEvents(putLabelled(t, label, "before-revocation", s.namespaces...))
	staying.want(t, before...)
	for _, w := range revoked {
		w.want(t, before...)
	}
	upstream := len(s.upstreamFor(label))

	s.Run("revoke", "--source", "corp", "--user", "opener").OK(t)
	for _, w := range revoked {
		if reason := s.annotation(t, w.header, "gatehouse.dev/stream-ended"); !strings.Contains(reason, "revoked") {
			t.Errorf("%s ended for the reason %q", w.name, reason)
		}
	}
	staying.want(t, addedEvents(putLabelled(t, label, "after-revocation", s.namespaces...))...)
	for _, w := range revoked {
		w.until(t, "closed")
		w.wantNothingOf(t, "after-revocation")
	}
	if now := len(s.upstreamFor(label)); now != upstream {
		t.Errorf("the revocation caused %d more requests upstream", now-upstream)
	}
}

func (s *narrowedSite) checkStalledReader(t *testing.T) {
	const label, updates = "stalled", 10
	path := watchFrom(s.quietVersion(t, s.alice)) + selecting(label)
	transport := bed.CA.Transport()
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	t.Cleanup(transport.CloseIdleConnections)
	slow := newRawReader(t, &rest.Config{Host: s.URL, BearerToken: s.token, Transport: transport})
	stalled := slow.watch(t, runtime.ContentTypeProtobuf, path)
	reading := s.alice.watch(t, runtime.ContentTypeProtobuf, path)

	// Together these are far more than the buffers on the way to the stalled reader hold.
	var versions []string
	for i := range updates {
		object := paddedLimitRange(s.namespaces[0], "large", 200<<10)
		object.Labels = map[string]string{"test": label}
		event := "MODIFIED "
		if i == 0 {
			event = "ADDED "
		}
		versions = append(versions, reading.want(t, event+putLimitRange(t, object.ObjectMeta)))
	}
	testbed.Check(t, bed.Cluster.Client.CoreV1().LimitRanges(s.namespaces[0]).Delete(t.Context(), "large", metav1.DeleteOptions{}))

	// It may have been dropped, but not passed over.
	for _, want := range versions {
		_, object, err := stalled.Decode()
		got, ok := object.(*corev1.LimitRange)
		if err != nil || !ok {
			return
		}
		if got.ResourceVersion != want {
			t.Fatalf("the stalled reader got version %s, want %s", got.ResourceVersion, want)
		}
	}
}

// The official JavaScript client lists under one and watches under another.
func (s *narrowedSite) checkTwoUserAgents(t *testing.T) {
	const label = "agents"
	config := s.Config(s.token)
	config.UserAgent = "another"
	other := newRawReader(t, config)
	putLabelled(t, label, "listed", s.namespaces...)
	first := s.alice.page(t, runtime.ContentTypeJSON, allLimitRanges+"?limit=1"+selecting(label))

	w := other.watch(t, runtime.ContentTypeJSON, watchFrom(first.GetResourceVersion())+selecting(label))
	w.want(t, addedEvents(putLabelled(t, label, "watched", s.namespaces...))...)
	remaining := other.page(t, runtime.ContentTypeJSON, allLimitRanges+"?continue="+first.GetContinue()+selecting(label))
	if len(remaining.items) != len(s.namespaces)-1 {
		t.Errorf("the second page has %v", remaining.items)
	}
}

func (s *narrowedSite) checkAnyVersion(t *testing.T) {
	const label = "versions"
	putLabelled(t, label, "read", s.namespaces[1])
	object, err := s.Client(t, s.token).CoreV1().LimitRanges(s.namespaces[1]).Get(t.Context(), "read", metav1.GetOptions{})
	testbed.Check(t, err)
	versions := map[string]string{
		"an object":               object.ResourceVersion,
		"another resource's list": s.alice.page(t, runtime.ContentTypeJSON, "/api/v1/serviceaccounts").GetResourceVersion(),
		"one namespace's list":    s.alice.page(t, runtime.ContentTypeJSON, "/api/v1/namespaces/"+s.namespaces[0]+"/limitranges").GetResourceVersion(),
		"somebody else's list":    s.quietVersion(t, newRawReader(t, bed.Cluster.Admin)),
	}
	missed := addedEvents(putLabelled(t, label, "missed", s.namespaces...))
	var watches []*rawWatch
	for name, version := range versions {
		w := s.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)+selecting(label))
		w.name = "from the version of " + name
		w.want(t, missed...)
		watches = append(watches, w)
	}
	live := addedEvents(putLabelled(t, label, "live", s.namespaces...))
	for _, w := range watches {
		w.want(t, live...)
	}
}

// A browser can set no header, so it sends its token as a subprotocol.
func (s *narrowedSite) checkBrowsersWebSocket(t *testing.T) {
	const label, binary = "browser", "base64.binary.k8s.io"
	token := "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(s.token))
	path := watchFrom(s.quietVersion(t, s.alice)) + selecting(label)
	w := newRawReader(t, s.Config("")).watchOverWebSocket(t, runtime.ContentTypeJSON, path, binary, token)
	if got := w.header.Get("Sec-WebSocket-Protocol"); got != binary {
		t.Errorf("the answer has the subprotocol %q, so a browser would hang up", got)
	}
	putLabelled(t, label, "browsed", s.neighbour)
	w.want(t, addedEvents(putLabelled(t, label, "browsed", s.namespaces...))...)
}

// For each watch that begins with the current state, the apiserver goes through
// the objects of the whole cluster.
func (s *narrowedSite) checkInitialStateIsListed(t *testing.T) {
	const label = "initial"
	existing := addedEvents(putLabelled(t, label, "existing", s.namespaces...))
	var watches []*rawWatch
	for _, query := range []string{"?watch", "?watch&resourceVersion=0", streamingList} {
		w := s.alice.watch(t, runtime.ContentTypeProtobuf, allLimitRanges+query+selecting(label))
		w.want(t, existing...)
		if query == streamingList {
			w.want(t, "END")
		}
		watches = append(watches, w)
	}
	later := addedEvents(putLabelled(t, label, "later", s.namespaces...))
	for _, w := range watches {
		w.want(t, later...)
	}
	for _, r := range s.upstreamFor(label) {
		query := r.URL.Query()
		version, _ := strconv.Atoi(query.Get("resourceVersion"))
		withState := version == 0 || query.Get("sendInitialEvents") == "true"
		if query.Has("watch") && withState {
			t.Errorf("%s went upstream", r.URL)
		}
	}
}

// An unread list keeps its seats in priority and fairness. Lists that hold some
// while they queue for more can take them all, and then none goes on.
func (s *narrowedSite) checkNoSliceWaitsUnread(t *testing.T) {
	slow, large := s.namespaces[1], s.namespaces[2]
	// Three of these are more than Gatehouse's window for one stream, compressed or not.
	var want []string
	for i := range 3 {
		noise := make([]byte, 900<<10)
		_, _ = rand.Read(noise)
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("large-", i)}, BinaryData: map[string][]byte{"noise": noise}}
		_, err := bed.Cluster.Client.CoreV1().ConfigMaps(large).Create(t.Context(), object, metav1.CreateOptions{})
		testbed.Check(t, err)
		want = append(want, large+"/"+object.Name)
	}
	defer s.Relay.Intercept(nil)

	for name, read := range map[string]func(){
		"a list": func() {
			if page := s.alice.page(t, runtime.ContentTypeProtobuf, "/api/v1/configmaps"); len(page.items) != len(want) {
				t.Errorf("the list has %d items", len(page.items))
			}
		},
		"a streaming list": func() {
			s.alice.watch(t, runtime.ContentTypeProtobuf, "/api/v1/configmaps"+streamingList).want(t, addedEvents(want)...)
		},
	} {
		var leftUnread atomic.Bool
		s.Relay.Intercept(queueBehind(slow, large, &leftUnread))
		read()
		if leftUnread.Load() {
			t.Errorf("%s waited for one namespace while it left another unread", name)
		}
	}
	testbed.Check(t, bed.Cluster.Client.CoreV1().ConfigMaps(large).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// queueBehind acts as an apiserver with one seat. Once the list of large is
// under way, that of slow waits until it has been read or abandoned.
func queueBehind(slow, large string, leftUnread *atomic.Bool) testbed.Hook {
	asked, ended := make(chan struct{}), make(chan struct{})
	noteAsked, noteEnded := sync.OnceFunc(func() { close(asked) }), sync.OnceFunc(func() { close(ended) })
	return func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		switch {
		case r.URL.Query().Has("watch"):
		case strings.Contains(r.URL.Path, large):
			noteAsked()
			defer noteEnded()
		case strings.Contains(r.URL.Path, slow):
			select {
			case <-time.After(time.Second): // Gatehouse need not look ahead at all.
			case <-asked:
				select {
				case <-ended:
				case <-time.After(testbed.Patience / 3):
					leftUnread.Store(true)
				}
			}
		}
		apiserver.ServeHTTP(w, r)
	}
}

// The cache of a resource that nobody writes stays at an old version, and
// answers with it. The relay stands in for a compaction, which would reach other tests.
func (s *narrowedSite) checkListAfterCompaction(t *testing.T) {
	const quiet = "/apis/policy/v1/poddisruptionbudgets"
	compacted, err := strconv.Atoi(s.quietVersion(t, s.alice))
	testbed.Check(t, err)
	s.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		query := r.URL.Query()
		version, _ := strconv.Atoi(query.Get("resourceVersion"))
		if query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) && version < compacted {
			http.Error(w, "compacted", http.StatusGone)
			return
		}
		apiserver.ServeHTTP(w, r)
	})
	defer s.Relay.Intercept(nil)
	for _, query := range []string{"?resourceVersion=2&resourceVersionMatch=NotOlderThan", "?resourceVersion=2", "?resourceVersion=0"} {
		s.Get(t, s.token, quiet+query).Want(t, http.StatusOK, "PodDisruptionBudgetList")
	}
	s.Get(t, s.token, quiet+"?resourceVersion=2&resourceVersionMatch=Exact").Want(t, http.StatusGone)
}

// Clients that resume cost nothing, but clients that all list again take much memory.
func (s *narrowedSite) checkRestart(t *testing.T) {
	const label = "restart"
	w := s.alice.watch(t, runtime.ContentTypeJSON, watchFrom(s.quietVersion(t, s.alice))+selecting(label))
	event := w.want(t, addedEvents(putLabelled(t, label, "seen", s.namespaces[0]))...)
	resumable := []string{s.quietVersion(t, s.alice)}
	if s.source == sharedSource {
		resumable = append(resumable, event)
	}

	testbed.Check(t, s.Stop())
	missed := addedEvents(putLabelled(t, label, "while-down", s.namespaces...))
	testbed.Check(t, s.Start())
	for _, version := range resumable {
		s.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)+selecting(label)).want(t, missed...)
	}
}
