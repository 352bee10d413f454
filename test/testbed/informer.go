package testbed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Versions holds the resourceVersion of each object, by NAMESPACE/NAME.
type Versions map[string]uint64

// Note records an object's resourceVersion.
func (v Versions) Note(object metav1.Object) error {
	version, err := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	v[cache.MetaObjectToName(object).String()] = version
	return err
}

// An Informer is client-go's reflector for a resource of the core group, across
// all namespaces, in protobuf and on a connection of its own. It keeps only the
// objects' versions, and notices when one moves backwards.
type Informer struct {
	store *versionStore
	stop  func()
}

// WithoutStreamingLists is client-go's way to turn them off for one informer.
type WithoutStreamingLists bool

// IsWatchListSemanticsUnSupported is what the reflector asks.
func (w WithoutStreamingLists) IsWatchListSemanticsUnSupported() bool { return bool(w) }

// StartInformer starts an informer that begins with a streaming list, or with a plain one.
func StartInformer(config *rest.Config, resource string, streaming bool) (*Informer, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.Dial = new(net.Dialer).DialContext // with a dialer of its own, client-go shares no connection
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	source := cache.NewListWatchFromClient(client.CoreV1().RESTClient(), resource, metav1.NamespaceAll, fields.Everything())
	store := &versionStore{held: Versions{}, newest: Versions{}}
	// The usual pause after a failure grows to a minute, which many failovers in a row would reach.
	options := cache.ReflectorOptions{Name: resource, Backoff: &wait.Backoff{Duration: 100 * time.Millisecond, Jitter: 1}}
	reflector := cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(source, WithoutStreamingLists(!streaming)), nil, store, options)

	// The zero logger is silent. Otherwise each try at a replica that is down would print a line.
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	var running sync.WaitGroup
	running.Go(func() { reflector.RunWithContext(ctx) })
	return &Informer{store: store, stop: func() {
		cancel()
		running.Wait()
	}}, nil
}

// Stop ends the informer and waits for it.
func (i *Informer) Stop() { i.stop() }

// Lists counts the lists that it has finished, streaming or not.
func (i *Informer) Lists() int {
	i.store.mu.Lock()
	defer i.store.mu.Unlock()
	return i.store.lists
}

// Events counts the events that it has had outside its lists.
func (i *Informer) Events() int {
	i.store.mu.Lock()
	defer i.store.mu.Unlock()
	return i.store.events
}

// Backwards returns an error for each time that an object went back to an older version.
func (i *Informer) Backwards() error {
	i.store.mu.Lock()
	defer i.store.mu.Unlock()
	return errors.Join(i.store.backwards...)
}

// Holds returns nil if the informer has listed, and holds exactly these objects.
func (i *Informer) Holds(want Versions) error {
	i.store.mu.Lock()
	defer i.store.mu.Unlock()
	if i.store.lists == 0 {
		return errors.New("the informer has not listed")
	}
	if maps.Equal(i.store.held, want) {
		return nil
	}
	return fmt.Errorf("the informer lacks %v and still has %v", want.missingFrom(i.store.held), i.store.held.missingFrom(want))
}

func (v Versions) missingFrom(other Versions) (missing []string) {
	for _, key := range slices.Sorted(maps.Keys(v)) {
		if other[key] != v[key] {
			missing = append(missing, fmt.Sprint(key, "@", v[key]))
		}
	}
	return missing
}

// versionStore is a [cache.TransformingStore].
type versionStore struct {
	mu   sync.Mutex
	held Versions
	// newest remembers deleted objects too, so that it shows when one comes back.
	newest        Versions
	lists, events int
	backwards     []error
}

func (s *versionStore) Add(object any) error    { return s.apply(object, false) }
func (s *versionStore) Update(object any) error { return s.apply(object, false) }
func (s *versionStore) Delete(object any) error { return s.apply(object, true) }
func (s *versionStore) Resync() error           { return nil }

// Transformer keeps a streaming list small while it arrives.
func (s *versionStore) Transformer() cache.TransformFunc {
	return func(object any) (any, error) {
		metadata, err := meta.Accessor(object)
		if err != nil {
			return nil, err
		}
		return &metav1.ObjectMeta{Namespace: metadata.GetNamespace(), Name: metadata.GetName(), ResourceVersion: metadata.GetResourceVersion()}, nil
	}
}

func (s *versionStore) Replace(objects []any, _ string) error {
	listed, err := s.see(objects...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = listed
	s.lists++
	return err
}

func (s *versionStore) apply(object any, deleted bool) error {
	changed, err := s.see(object)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events++
	for key, version := range changed {
		if deleted {
			delete(s.held, key)
		} else {
			s.held[key] = version
		}
	}
	return err
}

// see returns the objects' versions, and notes those that are older than one seen before.
func (s *versionStore) see(objects ...any) (Versions, error) {
	seen := Versions{}
	for _, object := range objects {
		metadata, err := meta.Accessor(object)
		if err != nil {
			return seen, err
		}
		if err := seen.Note(metadata); err != nil {
			return seen, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, version := range seen {
		if version < s.newest[key] {
			s.backwards = append(s.backwards, fmt.Errorf("%s went from version %d back to %d", key, s.newest[key], version))
		}
		s.newest[key] = max(s.newest[key], version)
	}
	return seen, nil
}
