package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

type object = unstructured.Unstructured

const (
	// firstListWait bounds how long a new collection can hold up a pass.
	firstListWait = 10 * time.Second
	// writeMemory is how long a write stands in for the event that should follow it.
	writeMemory = 5 * time.Second
	// smallObject is the most bytes of JSON that are kept of what a tenant may have written.
	smallObject = 8 << 10
)

// cache is the install.View that follows each selection from its first Read.
// It shows the controller's own writes at once, so that none is made twice.
type cache struct {
	ctx     context.Context
	client  *kube.Client
	tasks   *sync.WaitGroup
	changed func()

	mu     sync.Mutex
	copies map[install.Selection]*copyOf
}

// copyOf holds one selection.
type copyOf struct {
	stop context.CancelFunc
	// tried is closed when the first list has succeeded or failed.
	tried   chan struct{}
	objects map[string]*object
	err     error
	written map[string]write
	used    bool
}

type write struct {
	// seen is what the copy held at the time, and now is nil for a deletion.
	seen, now *object
	at        time.Time
}

var errNotListed = errors.New("the apiserver has not answered yet")

func (c *cache) Read(ctx context.Context, selection install.Selection) (map[string]*object, error) {
	held, isNew := c.copyOf(selection)
	if isNew {
		select {
		case <-held.tried:
		case <-ctx.Done():
		case <-time.After(firstListWait):
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if held.err != nil {
		return nil, fmt.Errorf("list %s: %w", path.Base(selection.Path), held.err)
	}
	maps.DeleteFunc(held.written, func(description string, w write) bool {
		return held.objects[description] != w.seen || time.Since(w.at) > writeMemory
	})
	if len(held.written) == 0 {
		return held.objects, nil
	}
	objects := maps.Clone(held.objects)
	for description, w := range held.written {
		objects[description] = w.now
		if w.now == nil {
			delete(objects, description)
		}
	}
	return objects, nil
}

func (c *cache) Wrote(selection install.Selection, description string, now *object) {
	if now != nil {
		now.SetManagedFields(nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if held := c.copies[selection]; held != nil && held.err == nil {
		held.written[description] = write{held.objects[description], now, time.Now()}
	}
	c.changed()
}

func (c *cache) copyOf(selection install.Selection) (held *copyOf, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held = c.copies[selection]
	if held == nil {
		held, isNew = &copyOf{tried: make(chan struct{}), err: errNotListed, written: map[string]write{}}, true
		var ctx context.Context
		ctx, held.stop = context.WithCancel(c.ctx)
		c.copies[selection] = held
		c.tasks.Go(func() { c.follow(ctx, selection, held) })
	}
	held.used = true
	return held, isNew
}

func (c *cache) follow(ctx context.Context, selection install.Selection, held *copyOf) {
	tried := sync.OnceFunc(func() { close(held.tried) })
	collection := kube.Collection[*kube.Untyped]{
		Client: c.client, Path: selection.Path, LabelSelector: selection.Labels,
		Key: func(item *kube.Untyped) string {
			return manifest.DescribeName(selection.Kind, item.GetNamespace(), item.GetName())
		},
		Trim: func(item *kube.Untyped, size int) {
			if selection.NamesOnly || (selection.SmallOnly && size > smallObject) {
				install.Abridge(&item.Unstructured)
			}
		},
	}
	// The items of Kubernetes' own lists lack their kind.
	apiVersion := strings.TrimPrefix(strings.TrimPrefix(path.Dir(selection.Path), "/apis/"), "/api/")
	complete := func(item *kube.Untyped) (*object, error) {
		item.SetManagedFields(nil)
		item.SetAPIVersion(apiVersion)
		item.SetKind(selection.Kind)
		return &item.Unstructured, nil
	}
	kube.Follow(ctx, collection, complete, func(objects map[string]*object, err error) {
		c.mu.Lock()
		// A failure that goes on is no news.
		news := err == nil || held.err == nil || errors.Is(held.err, errNotListed)
		held.objects, held.err = objects, err
		c.mu.Unlock()
		tried()
		if news {
			c.changed()
		}
	})
}

// dropUnused stops following what no Read has asked for since the last call.
func (c *cache) dropUnused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for selection, held := range c.copies {
		if !held.used {
			held.stop()
			delete(c.copies, selection)
		}
		held.used = false
	}
}
