package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"gatehouse.dev/gatehouse/test/testbed"
)

// After the first cuts, which follow events in order, nobody may list again.
// In each later round one slice is held back while an object that nothing touches
// again is created in it, and the informers get a later event from another
// slice before they are cut off. Resuming every slice from that event's
// resourceVersion would lose the object for good.
func TestInformersEndUpEqualToTheTruth(t *testing.T) {
	t.Parallel()
	const cuts = 5
	s := startNarrowedSite(t, 4, nil)
	front, err := testbed.StartTCPRelay(s.Addr)
	testbed.Check(t, err)
	t.Cleanup(front.Close)
	delay := &sliceDelay{}
	s.Relay.Intercept(delay.hook)
	run := &informerRun{t: t, site: s, random: rand.New(rand.NewPCG(20, 26))}
	config := s.Config(s.token)
	config.Host = "https://" + front.Addr
	run.start(config)
	run.awaitTruth("an empty start")

	for round := range cuts {
		run.awaitKey(putInEach(t, fmt.Sprint("in-order-", round), s.namespaces[round%len(s.namespaces)])[0])
		front.Cut()
	}
	run.awaitKey(putInEach(t, "resumed", s.namespaces[0])[0])
	run.wantResumed()

	for round := range cuts + 2 {
		run.awaitWatching()
		order := run.random.Perm(len(s.namespaces))
		slow, fast := s.namespaces[order[0]], s.namespaces[order[1]]
		release := delay.hold(slow)
		putInEach(t, fmt.Sprint("delayed-", round), slow)
		run.write(10)
		run.awaitKey(putInEach(t, fmt.Sprint("overtaking-", round), fast)[0])

		if round == cuts {
			s.Kill()
			run.write(10)
			testbed.Check(t, s.Start())
		} else {
			run.write(10)
			var cutting sync.WaitGroup
			cutting.Go(front.Cut)
			run.write(10)
			cutting.Wait()
		}
		release()
		run.awaitTruth(fmt.Sprint("round ", round))
	}
}

// sliceDelay holds back what the apiserver sends for one namespace.
type sliceDelay struct{ gates sync.Map }

func (d *sliceDelay) hold(namespace string) (release func()) {
	gate := make(chan struct{})
	d.gates.Store("/api/v1/namespaces/"+namespace+"/limitranges", gate)
	return func() { close(gate) }
}

func (d *sliceDelay) hook(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
	apiserver.ServeHTTP(delayedWriter{w, r, d}, r)
}

type delayedWriter struct {
	http.ResponseWriter
	request *http.Request
	delay   *sliceDelay
}

func (w delayedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w delayedWriter) Write(data []byte) (int, error) {
	stored, _ := w.delay.gates.Load(w.request.URL.Path)
	if gate, ok := stored.(chan struct{}); ok {
		// Only the events are late. A watch that opens now still gets its headers.
		if err := http.NewResponseController(w.ResponseWriter).Flush(); err != nil {
			return 0, err
		}
		select {
		case <-gate:
		case <-w.request.Context().Done():
			return 0, w.request.Context().Err()
		}
	}
	return w.ResponseWriter.Write(data)
}

type informerRun struct {
	t      *testing.T
	site   *narrowedSite
	random *rand.Rand
	// informers are kept by their User-Agent.
	informers map[string]reflected
	requests  requestLog
}

// reflected is the part of an informer that lists and watches, and what it holds.
type reflected struct {
	*cache.Reflector
	store cache.Store
}

// requestLog keeps what clients have sent.
type requestLog struct {
	mu       sync.Mutex
	requests []*http.Request
}

func (l *requestLog) all() []*http.Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests)
}

func (l *requestLog) wrap(next http.RoundTripper) http.RoundTripper {
	return loggedTransport{l, next}
}

type loggedTransport struct {
	log  *requestLog
	next http.RoundTripper
}

func (t loggedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.log.mu.Lock()
	t.log.requests = append(t.log.requests, request)
	t.log.mu.Unlock()
	return t.next.RoundTrip(request)
}

func listWatchOf[L runtime.Object](client interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
},
) *cache.ListWatch {
	return &cache.ListWatch{WatchFuncWithContext: client.Watch, ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}}
}

func (r *informerRun) start(base *rest.Config) {
	r.informers = map[string]reflected{}
	resource := corev1.SchemeGroupVersion.WithResource("limitranges")
	for _, mode := range []string{"streaming", "listing"} {
		for _, kind := range []string{"typed", "dynamic", "metadata"} {
			config := rest.CopyConfig(base)
			config.UserAgent = mode + "-" + kind
			config.Wrap(r.requests.wrap)
			var source *cache.ListWatch
			var example runtime.Object
			switch kind {
			case "typed":
				config.ContentType = runtime.ContentTypeProtobuf
				source, example = listWatchOf(kubernetes.NewForConfigOrDie(config).CoreV1().LimitRanges("")), &corev1.LimitRange{}
			case "dynamic":
				source, example = listWatchOf(dynamic.NewForConfigOrDie(config).Resource(resource)), &unstructured.Unstructured{}
			default:
				source, example = listWatchOf(metadata.NewForConfigOrDie(config).Resource(resource)), &metav1.PartialObjectMetadata{}
			}
			store := cache.NewStore(func(object any) (string, error) {
				name, err := cache.ObjectToName(object)
				if !slices.Contains(r.site.namespaces, name.Namespace) {
					r.t.Errorf("%s saw %s", config.UserAgent, name)
				}
				return name.String(), err
			})
			// The usual pause before another list doubles with each round.
			options := cache.ReflectorOptions{Backoff: &wait.Backoff{Duration: 100 * time.Millisecond}}
			reflector := cache.NewReflectorWithOptions(
				cache.ToListWatcherWithWatchListSemantics(source, testbed.WithoutStreamingLists(mode == "listing")), example, store, options)
			r.informers[config.UserAgent] = reflected{reflector, store}
			var running sync.WaitGroup
			running.Go(func() { reflector.RunWithContext(r.t.Context()) })
			r.t.Cleanup(running.Wait)
		}
	}
}

// write makes fewer than most creates, updates and deletes, the neighbour's among them.
func (r *informerRun) write(most int) {
	namespaces := append([]string{r.site.neighbour}, r.site.namespaces...)
	for range r.random.IntN(most) {
		object := metav1.ObjectMeta{
			Namespace: namespaces[r.random.IntN(len(namespaces))], Name: fmt.Sprint("item-", r.random.IntN(3)),
			Labels: map[string]string{"value": fmt.Sprint(r.random.Uint32())},
		}
		putLimitRange(r.t, object)
		if r.random.IntN(3) == 0 {
			testbed.Check(r.t, bed.Cluster.Client.CoreV1().LimitRanges(object.Namespace).Delete(r.t.Context(), object.Name, metav1.DeleteOptions{}))
		}
	}
}

func (r *informerRun) await(condition func(versions map[string]string) error) {
	r.t.Helper()
	testbed.Eventually(r.t, func() (err error) {
		for name, informer := range r.informers {
			versions := map[string]string{}
			for _, item := range informer.store.List() {
				object, _ := item.(metav1.Object)
				versions[cache.MetaObjectToName(object).String()] = object.GetResourceVersion()
			}
			if informer.LastSyncResourceVersion() == "" {
				err = errors.Join(err, fmt.Errorf("%s has not synced", name))
			} else if failure := condition(versions); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s %w", name, failure))
			}
		}
		return err
	})
}

func (r *informerRun) awaitKey(key string) {
	r.t.Helper()
	r.await(func(versions map[string]string) error {
		if versions[key] == "" {
			return errors.New("lacks " + key)
		}
		return nil
	})
}

// awaitWatching returns once each informer has had an event of every slice on
// one watch. One that still had to resume would wait for a slice that is held back.
func (r *informerRun) awaitWatching() {
	r.t.Helper()
	testbed.Eventually(r.t, func() error {
		before := r.requests.all()
		for _, key := range putInEach(r.t, testbed.Name("marker"), r.site.namespaces...) {
			r.awaitKey(key)
		}
		isListing := map[string]bool{}
		for _, request := range before {
			isListing[request.Header.Get("User-Agent")] = !request.URL.Query().Has("watch")
		}
		if len(r.requests.all()) > len(before) || slices.Contains(slices.Collect(maps.Values(isListing)), true) {
			return errors.New("an informer keeps listing or resuming")
		}
		return nil
	})
}

func (r *informerRun) awaitTruth(when string) {
	r.t.Helper()
	list, err := bed.Cluster.Client.CoreV1().LimitRanges("").List(r.t.Context(), metav1.ListOptions{})
	testbed.Check(r.t, err)
	truth := map[string]string{}
	for _, item := range list.Items {
		if slices.Contains(r.site.namespaces, item.Namespace) {
			truth[item.Namespace+"/"+item.Name] = item.ResourceVersion
		}
	}
	r.await(func(versions map[string]string) error {
		missed, stale := maps.Clone(truth), maps.Clone(versions)
		maps.DeleteFunc(missed, func(key, version string) bool { return versions[key] == version })
		maps.DeleteFunc(stale, func(key, version string) bool { return truth[key] == version })
		if len(missed)+len(stale) > 0 {
			return fmt.Errorf("after %s lacks %v and still has %v", when, missed, stale)
		}
		return nil
	})
}

// wantResumed rules out the easy way to be right, which is to make clients
// list again after every cut, and checks that each informer is what it is called.
func (r *informerRun) wantResumed() {
	lists := map[string]int{}
	for _, request := range r.requests.all() {
		name, query := request.Header.Get("User-Agent"), request.URL.Query()
		streams := query.Has("sendInitialEvents")
		if query.Has("watch") && !streams {
			continue
		}
		lists[name]++
		wrongStart := lists[name] == 1 && streams != strings.HasPrefix(name, "streaming")
		wrongForm := strings.HasSuffix(name, "typed") && !strings.HasPrefix(request.Header.Get("Accept"), runtime.ContentTypeProtobuf)
		if wrongStart || wrongForm {
			r.t.Errorf("%s asked for %s in %s", name, request.URL, request.Header.Get("Accept"))
		}
	}
	for name := range r.informers {
		if lists[name] != 1 {
			r.t.Errorf("%s listed %d times", name, lists[name])
		}
	}
}
