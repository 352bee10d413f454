package kube

import (
	"context"
	"errors"
	"io"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	// batchDelay gathers a burst of events into one copy of the map.
	batchDelay = 50 * time.Millisecond
	// Lists start between 0.5 and 1.5 s apart at the least, so that replicas fall out of step.
	listInterval, listJitter = 500 * time.Millisecond, 2.0
)

// Follow calls changed with the collection's converted objects by key: after a
// list, and soon after each change, until ctx ends. It calls changed with an
// error instead when the collection cannot be read or an object cannot be
// converted, and then lists again. The calls come one at a time.
func Follow[T Object, V any](ctx context.Context, collection Collection[T], convert func(T) (V, error), changed func(map[string]V, error)) {
	ctx = klog.NewContext(ctx, klog.Logger{}) // the caller logs what it is told
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		m := &mirror[T, V]{collection: collection, convert: convert, wake: make(chan struct{}, 1)}
		err := m.run(ctx, func(values map[string]V) { changed(values, nil) })
		// These ask only for a new list. If they end a list, the copy stays behind.
		cannotResume := apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || errors.Is(err, errWatchHung)
		listMends := cannotResume && m.values != nil
		if err != nil && !listMends && ctx.Err() == nil {
			changed(nil, err)
		}
	}, listInterval, listJitter, false)
}

// mirror is one reflector's source and its store. A reflector retries or skips
// most failures in silence, which would pass a stale copy off as current. So
// every failure stops the reflector, and becomes the result of run.
type mirror[T Object, V any] struct {
	collection Collection[T]
	convert    func(T) (V, error)
	fail       context.CancelCauseFunc
	wake       chan struct{}
	// damaged keeps out the events that the reflector reads before it stops: a
	// copy with those would show the damaged object as absent or unchanged.
	damaged bool

	mu sync.Mutex
	// values is nil until the list has been read.
	values map[string]V
}

// run lists once, and then watches for as long as watches can resume.
func (m *mirror[T, V]) run(ctx context.Context, deliver func(map[string]V)) error {
	ctx, m.fail = context.WithCancelCause(ctx)
	defer m.fail(nil)
	source := listThenWatch{&cache.ListWatch{ListWithContextFunc: m.list, WatchFuncWithContext: m.watch}}
	var example T
	reflector := cache.NewReflectorWithOptions(source, example, m, cache.ReflectorOptions{Name: m.collection.Path})
	go func() {
		defer close(m.wake)
		_ = reflector.ListAndWatchWithContext(ctx) // its errors have been through fail
	}()
	for range m.wake {
		m.mu.Lock()
		values := maps.Clone(m.values)
		m.mu.Unlock()
		deliver(values)
		select {
		case <-ctx.Done():
		case <-time.After(batchDelay):
		}
	}
	return context.Cause(ctx)
}

// listThenWatch turns off streaming lists, which cost the apiserver a pass
// over the whole cluster's objects even for one namespace.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// list ignores the reflector's options, which would accept a stale answer.
func (m *mirror[T, V]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	objects, version, err := m.collection.List(ctx)
	if err != nil {
		m.fail(err)
		return nil, err
	}
	list := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
	for _, object := range objects {
		list.Items = append(list.Items, object)
	}
	return list, nil
}

func (m *mirror[T, V]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	events, err := m.collection.openWatch(ctx, options.ResourceVersion)
	if err != nil {
		m.fail(err)
		return nil, err
	}
	return watch.NewStreamWatcherWithLogger(klog.FromContext(ctx), failingDecoder[T]{events, m.fail}, nil), nil
}

// failingDecoder is a watch.Decoder that gives its errors to fail, and shows
// the reflector only the end of the watch.
type failingDecoder[T Object] struct {
	*eventReader[T]
	fail func(error)
}

func (d failingDecoder[T]) Decode() (watch.EventType, runtime.Object, error) {
	kind, object, err := d.next()
	if err == nil {
		return kind, object, nil
	}
	if !errors.Is(err, io.EOF) {
		d.fail(err)
	}
	return "", nil, io.EOF
}

// Replace, Add, Update, Delete and Resync implement cache.ReflectorStore. The
// reflector passes them only objects of type T.

func (m *mirror[T, V]) Replace(objects []any, _ string) error {
	values := make(map[string]V, len(objects))
	for _, item := range objects {
		object, _ := item.(T)
		value, err := m.convert(object)
		if err != nil {
			m.fail(err)
			return err
		}
		values[m.collection.key(object)] = value
	}
	m.change(func() { m.values = values })
	return nil
}

func (m *mirror[T, V]) Add(item any) error { return m.Update(item) }

func (m *mirror[T, V]) Update(item any) error {
	object, _ := item.(T)
	value, err := m.convert(object)
	if err != nil {
		m.damaged = true
		m.fail(err)
		return nil // the reflector would only log it
	}
	m.change(func() { m.values[m.collection.key(object)] = value })
	return nil
}

func (m *mirror[T, V]) Delete(item any) error {
	object, _ := item.(T)
	m.change(func() { delete(m.values, m.collection.key(object)) })
	return nil
}

func (m *mirror[T, V]) Resync() error { return nil }

func (m *mirror[T, V]) change(edit func()) {
	if m.damaged {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}
