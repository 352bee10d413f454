package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The tests of narrowed reads use LimitRanges, which nothing else creates and
// whose Table has no column that changes with time.
const allLimitRanges = "/api/v1/limitranges"

// readForm is one way to ask for a list, and for the watch that follows it.
type readForm struct{ name, list, watch string }

func readForms() []readForm {
	const json, protobuf, as = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, ";g=meta.k8s.io;v=v1;as="
	return []readForm{
		{"JSON", json, json},
		{"protobuf", protobuf, protobuf},
		{"Table", json + as + "Table", json + as + "Table"},
		{"metadata in JSON", json + as + "PartialObjectMetadataList", json + as + "PartialObjectMetadata"},
		{"metadata in protobuf", protobuf + as + "PartialObjectMetadataList", protobuf + as + "PartialObjectMetadata"},
	}
}

// narrowedSite is a Gatehouse with a viewing tenant, and a neighbour whose
// objects that tenant must never see.
type narrowedSite struct {
	*testbed.Gatehouse
	source          feedSource
	team, neighbour string
	namespaces      []string
	token           string
	alice           *rawReader
}

func startNarrowedSite(t *testing.T, namespaces int, more func(*narrowedSite) string) *narrowedSite {
	t.Helper()
	return namespacesSource.startSite(t, namespaces, more)
}

// startSite gives the tenant that many namespaces. More, if it is not nil, returns further documents.
func (source feedSource) startSite(t *testing.T, namespaces int, more func(*narrowedSite) string) *narrowedSite {
	t.Helper()
	s := source.newSite(namespaces)
	documents := s.documents(s.namespaces...)
	if more != nil {
		documents += more(s)
	}
	s.start(t, testbed.GatehouseOptions{Documents: documents, Spec: source.spec(), Relay: true})
	return s
}

func (source feedSource) newSite(namespaces int) *narrowedSite {
	s := &narrowedSite{source: source, team: testbed.Name("team"), neighbour: testbed.Name("neighbour")}
	for i := range namespaces {
		s.namespaces = append(s.namespaces, fmt.Sprint(s.team, "-", i))
	}
	s.token = bed.Provider.Token("alice", s.team)
	return s
}

func (s *narrowedSite) start(t *testing.T, options testbed.GatehouseOptions) {
	t.Helper()
	s.Gatehouse = bed.Gatehouse(t, options)
	s.alice = newRawReader(t, s.Config(s.token))
}

func (s *narrowedSite) documents(namespaces ...string) string {
	return testbed.Tenant(s.team, "view", namespaces...) + testbed.Tenant(s.neighbour, "view", s.neighbour)
}

// member returns a reader for somebody who is in these tenants.
func (s *narrowedSite) member(t *testing.T, tenants ...string) *rawReader {
	return newRawReader(t, s.Config(bed.Provider.Token(testbed.Name("user"), tenants...)))
}

// putLimitRange creates or replaces an object, and returns NAMESPACE/NAME.
func putLimitRange(t *testing.T, object metav1.ObjectMeta) string {
	t.Helper()
	client := bed.Cluster.Client.CoreV1().LimitRanges(object.Namespace)
	if _, err := client.Create(t.Context(), &corev1.LimitRange{ObjectMeta: object}, metav1.CreateOptions{}); err != nil {
		_, again := client.Update(t.Context(), &corev1.LimitRange{ObjectMeta: object}, metav1.UpdateOptions{})
		if again != nil {
			t.Fatal(errors.Join(err, again))
		}
	}
	return object.Namespace + "/" + object.Name
}

// putInEach puts an object of one name in each namespace.
func putInEach(t *testing.T, name string, namespaces ...string) (keys []string) {
	t.Helper()
	for _, namespace := range namespaces {
		keys = append(keys, putLimitRange(t, metav1.ObjectMeta{Namespace: namespace, Name: name}))
	}
	return keys
}

// rawReader lists and watches with an Accept header of the test's choice, and
// decodes with Kubernetes' own codecs.
type rawReader struct {
	config *rest.Config
	client *http.Client
	codecs serializer.CodecFactory
}

func newRawReader(t *testing.T, config *rest.Config) *rawReader {
	t.Helper()
	client, err := rest.HTTPClientFor(config)
	scheme := runtime.NewScheme()
	testbed.Check(t, errors.Join(err, corev1.AddToScheme(scheme), metav1.AddMetaToScheme(scheme)))
	return &rawReader{config, client, serializer.NewCodecFactory(scheme)}
}

func (r *rawReader) open(t *testing.T, accept, path string) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.config.Host+path, nil)
	testbed.Check(t, err)
	req.Header.Set("Accept", accept)
	resp, err := r.client.Do(req)
	testbed.Check(t, err)
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(resp.Body)
		t.Fatalf("%s: %s: %s", path, resp.Status, body)
	}
	return resp
}

// listedItem is an object or a Table's row.
type listedItem struct {
	metav1.Object
	content string
}

func (i listedItem) key() string { return strings.TrimPrefix(i.GetNamespace()+"/"+i.GetName(), "/") }

type listedPage struct {
	metav1.ListInterface
	// shape is the list's kind and a Table's columns.
	shape  string
	items  []listedItem
	answer *http.Response
}

func (r *rawReader) page(t *testing.T, accept, path string) listedPage {
	t.Helper()
	resp := r.open(t, accept, path)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	testbed.Check(t, err)
	list, kind, err := r.codecs.UniversalDeserializer().Decode(body, nil, nil)
	testbed.Check(t, err)
	page := listedPage{shape: kind.String(), items: r.itemsOf(t, list), answer: resp}
	if table, ok := list.(*metav1.Table); ok {
		page.shape += fmt.Sprint(table.ColumnDefinitions)
	}
	page.ListInterface, err = meta.ListAccessor(list)
	testbed.Check(t, err)
	return page
}

func (r *rawReader) itemsOf(t *testing.T, object runtime.Object) (items []listedItem) {
	t.Helper()
	switch object := object.(type) {
	case *metav1.Table:
		for _, row := range object.Rows {
			inner, err := runtime.Decode(r.codecs.UniversalDeserializer(), row.Object.Raw)
			testbed.Check(t, err)
			item := r.itemsOf(t, inner)[0]
			items = append(items, listedItem{item.Object, fmt.Sprint(row.Cells, item.content)})
		}
	case metav1.Object:
		items = []listedItem{{object, fmt.Sprint(object)}}
	default:
		testbed.Check(t, meta.EachListItem(object, func(item runtime.Object) error {
			items = append(items, r.itemsOf(t, item)...)
			return nil
		}))
	}
	return items
}

// wantListed lists in JSON and returns the resourceVersion.
func (r *rawReader) wantListed(t *testing.T, path string, want ...string) string {
	t.Helper()
	page := r.page(t, runtime.ContentTypeJSON, path)
	var got []string
	for _, item := range page.items {
		got = append(got, item.key())
	}
	wantSameKeys(t, path, got, want)
	return page.GetResourceVersion()
}

func wantSameKeys(t *testing.T, what string, got, want []string) {
	t.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

type rawWatch struct {
	*restwatch.Decoder
	reader *rawReader
	name   string
	header http.Header
	// received holds every byte of the events that have been read.
	received *bytes.Buffer
}

func (r *rawReader) watch(t *testing.T, accept, path string) *rawWatch {
	t.Helper()
	resp := r.open(t, accept, path)
	mediaType, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	info, ok := runtime.SerializerInfoForMediaType(r.codecs.SupportedMediaTypes(), mediaType)
	if !ok || !strings.Contains(accept, mediaType) {
		t.Fatalf("asked for %s and got %s", accept, mediaType)
	}
	w := &rawWatch{reader: r, name: path + " in " + accept, header: resp.Header, received: &bytes.Buffer{}}
	body := struct {
		io.Reader
		io.Closer
	}{io.TeeReader(resp.Body, w.received), resp.Body}
	frames := streaming.NewDecoder(info.StreamSerializer.NewFrameReader(body), info.StreamSerializer)
	w.Decoder = restwatch.NewDecoder(frames, info.Serializer)
	return w
}

// next returns an event as "TYPE KEY", "BOOKMARK", "END" for a closing
// bookmark, "ERROR CODE" or "closed", and its resourceVersion.
func (w *rawWatch) next(t *testing.T) (event, version string) {
	t.Helper()
	kind, object, err := w.Decode()
	if errors.Is(err, io.EOF) {
		return "closed", ""
	} else if err != nil {
		t.Fatalf("%s: %v", w.name, err)
	}
	if status, ok := object.(*metav1.Status); ok {
		return fmt.Sprint(kind, " ", status.Code), ""
	}
	item := w.reader.itemsOf(t, object)[0]
	switch {
	case kind != watch.Bookmark:
		event = fmt.Sprint(kind, " ", item.key())
	case item.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
		event = "END"
	default:
		event = "BOOKMARK"
	}
	return event, item.GetResourceVersion()
}

// want reads these events in any order, passing over ordinary bookmarks. It
// returns the last one's resourceVersion.
func (w *rawWatch) want(t *testing.T, events ...string) (version string) {
	t.Helper()
	for events = slices.Clone(events); len(events) > 0; {
		var event string
		event, version = w.next(t)
		if i := slices.Index(events, event); i >= 0 {
			events = slices.Delete(events, i, i+1)
		} else if event != "BOOKMARK" {
			t.Fatalf("%s: got %s, want one of %v", w.name, event, events)
		}
	}
	return version
}

func addedEvents(keys []string) (events []string) {
	for _, key := range keys {
		events = append(events, "ADDED "+key)
	}
	return events
}

// rulesProfile returns a Profile with rules in YAML's flow style.
func rulesProfile(name string, rules ...string) string {
	return fmt.Sprintf("\n---\napiVersion: gatehouse.dev/v1\nkind: Profile\nmetadata: {name: %s}\nspec: {rules: [%s]}\n", name, strings.Join(rules, ", "))
}

// limitRangeRule grants reading LimitRanges, under further keys of a rule.
func limitRangeRule(keys string) string {
	return `{apiGroups: [""], resources: [limitranges], verbs: [get, list, watch], ` + keys + "}"
}
