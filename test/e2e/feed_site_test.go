package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"

	"gatehouse.dev/gatehouse/test/testbed"
)

// feedSource is where a narrowed watch's events come from, as the audit log names it.
type feedSource string

const (
	sharedSource     feedSource = "shared"
	namespacesSource feedSource = "namespaces"

	watcherUser = "gatehouse:watcher"
)

func (source feedSource) spec() string {
	if source == sharedSource {
		return "upstream: {sharedWatches: {clusterRole: view}}\n"
	}
	return ""
}

func forEachSource(t *testing.T, check func(*testing.T, feedSource)) {
	t.Parallel()
	for _, source := range []feedSource{sharedSource, namespacesSource} {
		t.Run(string(source), func(t *testing.T) {
			t.Parallel()
			check(t, source)
		})
	}
}

// startReplicas returns sites that share their tenants, and their state in a namespace.
func (source feedSource) startReplicas(t *testing.T, count, namespaces int, relay bool) (replicas []*narrowedSite) {
	t.Helper()
	site, instance := source.newSite(namespaces), testbed.Name("replicas")
	options := testbed.GatehouseOptions{
		Documents: site.documents(site.namespaces...), Instance: instance, Relay: relay,
		Spec: source.spec() + "state: {dir: null, namespace: " + instance + "}",
	}
	for range count {
		replica := *site
		replica.start(t, options)
		replicas = append(replicas, &replica)
	}
	return replicas
}

func watchFrom(version string) string {
	return allLimitRanges + "?watch=true&resourceVersion=" + version
}

// quietVersion returns the resourceVersion of a list that is later than the
// tenant's last event. Every replica can resume from such a one.
func (s *narrowedSite) quietVersion(t *testing.T, reader *rawReader) string {
	t.Helper()
	putLimitRange(t, metav1.ObjectMeta{Namespace: s.neighbour, Name: "clock", Labels: map[string]string{"tick": testbed.Name("tick")}})
	return reader.page(t, runtime.ContentTypeJSON, allLimitRanges).GetResourceVersion()
}

// putLabelled is putInEach for objects with a label that tells one test's from another's.
func putLabelled(t *testing.T, label, name string, namespaces ...string) (keys []string) {
	t.Helper()
	for _, namespace := range namespaces {
		keys = append(keys, putLimitRange(t, metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"test": label}}))
	}
	return keys
}

// selecting returns the end of a query that finds what putLabelled made. It
// also gives a test a feed of its own.
func selecting(label string) string { return "&labelSelector=test%3D" + label }

// upstreamFor returns the requests that went upstream with a label in their selector.
func (s *narrowedSite) upstreamFor(label string) []testbed.Request {
	return slices.DeleteFunc(s.Relay.Impersonated(), func(r testbed.Request) bool {
		return !strings.Contains(r.URL.Query().Get("labelSelector"), label)
	})
}

// truth returns the LimitRanges of these namespaces, as an administrator sees them.
func truth(t *testing.T, namespaces ...string) testbed.Versions {
	t.Helper()
	versions := testbed.Versions{}
	for _, namespace := range namespaces {
		list, err := bed.Cluster.Client.CoreV1().LimitRanges(namespace).List(t.Context(), metav1.ListOptions{})
		testbed.Check(t, err)
		for _, item := range list.Items {
			testbed.Check(t, versions.Note(&item))
		}
	}
	return versions
}

// startInformers starts informers that look alike: they have one token, address
// and User-Agent. Every other one begins with a streaming list.
func (s *narrowedSite) startInformers(t *testing.T, addr string, count int) (informers []*testbed.Informer) {
	t.Helper()
	config := s.Config(s.token)
	config.Host = "https://" + addr
	for i := range count {
		informer, err := testbed.StartInformer(config, "limitranges", i%2 == 0)
		testbed.Check(t, err)
		t.Cleanup(informer.Stop)
		informers = append(informers, informer)
	}
	return informers
}

func awaitInformers(t *testing.T, informers []*testbed.Informer, want testbed.Versions) {
	t.Helper()
	for _, informer := range informers {
		testbed.Eventually(t, func() error { return informer.Holds(want) })
		testbed.Check(t, informer.Backwards())
	}
}

// paddedLimitRange returns an object of about that many bytes.
func paddedLimitRange(namespace, name string, size int) *corev1.LimitRange {
	padding := map[string]string{"padding": strings.Repeat("x", size), "change": testbed.Name("change")}
	return &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: padding}}
}

// annotation waits until a record of the answered request has this annotation.
func (s *narrowedSite) annotation(t *testing.T, answer http.Header, key string) (value string) {
	t.Helper()
	id := answer.Get("Audit-Id")
	if id == "" {
		t.Fatalf("the answer has no Audit-Id: %v", answer)
	}
	testbed.Eventually(t, func() error {
		events, err := s.AuditEvents(id)
		for _, event := range events {
			if event.Annotations[key] != "" {
				value = event.Annotations[key]
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("no audit record has %s: %+v", key, events))
	})
	return value
}

func (s *narrowedSite) wantSource(t *testing.T, answer http.Header, want feedSource) {
	t.Helper()
	if got := s.annotation(t, answer, "gatehouse.dev/source"); got != string(want) {
		t.Errorf("the watch had the source %s, want %s", got, want)
	}
}

// wantGone requires that a watch ends with 410 now, and that an operator can see why.
func (s *narrowedSite) wantGone(t *testing.T, w *rawWatch) {
	t.Helper()
	w.want(t, "ERROR 410")
	w.want(t, "closed")
	s.wantGoneRecorded(t, w.header)
}

func (s *narrowedSite) wantGoneRecorded(t *testing.T, answer http.Header) {
	t.Helper()
	s.awaitCounted(t, "gatehouse_gone_total", "reason", s.annotation(t, answer, "gatehouse.dev/gone"))
}

func (s *narrowedSite) awaitCounted(t *testing.T, metric string, labels ...string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		count, err := s.Metric(metric, labels...)
		if count == 0 {
			return errors.Join(err, fmt.Errorf("%s%v is 0", metric, labels))
		}
		return nil
	})
}

// awaitGauge waits until a metric has this value for the site's source.
func (s *narrowedSite) awaitGauge(t *testing.T, metric string, want int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		got, err := s.Metric(metric, "source", string(s.source))
		if int(got) != want {
			return errors.Join(err, fmt.Errorf("%s is %v, want %d", metric, got, want))
		}
		return err
	})
}

// until reads until each of these events or a 410 has come, and returns all
// that it read with the last resourceVersion.
func (w *rawWatch) until(t *testing.T, events ...string) (read []string, version string) {
	t.Helper()
	for missing := slices.Clone(events); len(missing) > 0; {
		var event string
		event, version = w.next(t)
		read = append(read, event)
		if event == "ERROR 410" {
			break
		}
		missing = slices.DeleteFunc(missing, func(e string) bool { return e == event })
		if event == "closed" && len(missing) > 0 {
			t.Fatalf("%s: closed without %v, after %v", w.name, missing, read)
		}
	}
	return read, version
}

// wantNothingOf requires that no byte read so far, headers included, holds text.
func (w *rawWatch) wantNothingOf(t *testing.T, text string) {
	t.Helper()
	if got := fmt.Sprint(w.header, w.received); strings.Contains(got, text) {
		t.Errorf("%s: got %s in %.2000q", w.name, text, got)
	}
}

// watchOverWebSocket is watch with one event in each message.
func (r *rawReader) watchOverWebSocket(t *testing.T, accept, path string, subprotocols ...string) *rawWatch {
	t.Helper()
	tlsConfig, err := rest.TLSConfigFor(r.config)
	testbed.Check(t, err)
	header := http.Header{"Accept": {accept}, "Origin": {r.config.Host}}
	if r.config.BearerToken != "" {
		header.Set("Authorization", "Bearer "+r.config.BearerToken)
	}
	dialer := websocket.Dialer{TLSClientConfig: tlsConfig, Subprotocols: subprotocols, HandshakeTimeout: testbed.Patience}
	conn, resp, err := dialer.DialContext(t.Context(), "wss"+strings.TrimPrefix(r.config.Host, "https")+path, header)
	if err != nil && resp != nil {
		body, _ := io.ReadAll(resp.Body)
		t.Fatalf("%s over WebSocket: %s: %s", path, resp.Status, body)
	}
	testbed.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testbed.Check(t, conn.SetReadDeadline(time.Now().Add(testbed.Patience)))

	mediaType, _, _ := strings.Cut(accept, ";")
	info, _ := runtime.SerializerInfoForMediaType(r.codecs.SupportedMediaTypes(), mediaType)
	w := &rawWatch{reader: r, name: path + " over WebSocket in " + accept, header: resp.Header, received: &bytes.Buffer{}}
	w.Decoder = restwatch.NewDecoder(messageDecoder{conn, info.StreamSerializer, w.received}, info.Serializer)
	return w
}

type messageDecoder struct {
	*websocket.Conn
	codec    *runtime.StreamSerializerInfo
	received *bytes.Buffer
}

func (d messageDecoder) Decode(kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	messageType, message, err := d.ReadMessage()
	if _, closed := errors.AsType[*websocket.CloseError](err); closed {
		return nil, nil, io.EOF
	}
	if err != nil {
		return nil, nil, err
	}
	if isText := messageType == websocket.TextMessage; isText != d.codec.EncodesAsText {
		return nil, nil, fmt.Errorf("a message has the type %d", messageType)
	}
	d.received.Write(message)
	return d.codec.Decode(message, kind, into)
}
