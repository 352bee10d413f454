package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestWatchesNeedNoAffinity(t *testing.T) {
	forEachSource(t, func(t *testing.T, source feedSource) {
		replicas := source.startReplicas(t, 2, 3, true)
		a, b := replicas[0], replicas[1]
		t.Run("informers list once behind a balancer that picks for each request", func(t *testing.T) { checkBalancedInformers(t, a, b) })
		t.Run("a twin's position does not hide an overtaken event", func(t *testing.T) { checkOvertakenEvent(t, a, b) })
		t.Run("a change of slices is noticed on a replica that changed earlier", func(t *testing.T) { checkStaggeredChange(t, a, b) })
	})
}

func checkBalancedInformers(t *testing.T, a, b *narrowedSite) {
	const updates = 30
	balancer := testbed.StartRequestBalancer(bed.CA, a.Addr, b.Addr)
	t.Cleanup(balancer.Close)
	// Started alone, the informer that makes a plain list watches on the other replica.
	config := a.Config(a.token)
	config.Host = "https://" + balancer.Addr
	informer, err := testbed.StartInformer(config, "limitranges", false)
	testbed.Check(t, err)
	defer informer.Stop()
	awaitInformers(t, []*testbed.Informer{informer}, testbed.Versions{})

	for i := range updates {
		putLimitRange(t, paddedLimitRange(a.namespaces[i%len(a.namespaces)], "updated", 0).ObjectMeta)
	}
	awaitInformers(t, []*testbed.Informer{informer}, truth(t, a.namespaces...))
	if informer.Lists() != 1 || informer.Events() != updates {
		t.Errorf("the informer listed %d times, and saw %d of %d updates", informer.Lists(), informer.Events(), updates)
	}
}

// One client is cut off after a later event but before an earlier one. Its
// twins are sent both, and so pass the very version that it then resumes from.
func checkOvertakenEvent(t *testing.T, a, b *narrowedSite) {
	const label = "overtaken"
	delay := &sliceDelay{}
	a.Relay.Intercept(delay.hook)
	defer a.Relay.Intercept(nil)
	open := func(replica *narrowedSite) *rawWatch {
		version := replica.alice.wantListed(t, allLimitRanges+"?"+selecting(label))
		return replica.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)+selecting(label))
	}
	a.quietVersion(t, a.alice)
	client, twins := open(a), []*rawWatch{open(a), open(b)}

	release := delay.hold(a.namespaces[0])
	overtaken := "ADDED " + putLabelled(t, label, "overtaken", a.namespaces[0])[0]
	twins[1].want(t, overtaken)
	overtaking := "ADDED " + putLabelled(t, label, "overtaking", a.namespaces[1])[0]
	twins[1].want(t, overtaking)
	seen, version := client.until(t, overtaking)
	client.Close()
	release()
	twins[0].want(t, overtaken, overtaking)

	later := addedEvents(putLabelled(t, label, "later", a.namespaces...))
	for _, replica := range []*narrowedSite{b, a} {
		w := replica.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)+selecting(label))
		resumed, _ := w.until(t, later...)
		gone := slices.Contains(resumed, "ERROR 410")
		switch {
		case gone && a.source == namespacesSource:
			replica.wantGoneRecorded(t, w.header)
		case gone:
			t.Error("one ordered stream gave 410")
		case !slices.Contains(slices.Concat(seen, resumed), overtaken):
			t.Errorf("the client got %v, and after resuming %v", seen, resumed)
		}
	}
}

// The client's version is later than the change on the replica that it moves
// to, but it came with the old slices.
func checkStaggeredChange(t *testing.T, late, early *narrowedSite) {
	added := late.team + "-new"
	grown := append([]string{added}, late.namespaces...)
	testbed.Check(t, early.Reload(early.documents(grown...)))
	putInEach(t, "never-listed", added)
	version := late.quietVersion(t, late.alice)
	meanwhile := early.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version))
	testbed.Check(t, late.Reload(late.documents(grown...)))

	early.wantGone(t, meanwhile)
	for _, replica := range []*narrowedSite{early, late} {
		replica.wantGone(t, replica.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)))
	}
	for _, replica := range []*narrowedSite{early, late} {
		informers := replica.startInformers(t, replica.Addr, 2)
		awaitInformers(t, informers, truth(t, grown...))
		putInEach(t, testbed.Name("new"), grown...)
		awaitInformers(t, informers, truth(t, grown...))
	}
}

// balancer stands before replicas.
type balancer interface {
	Retarget(addrs ...string)
	Close()
}

// GATEHOUSE_FAILOVERS sets how many there are behind each balancer, for each source.
func TestFailoversLoseNoEvent(t *testing.T) {
	failovers, err := strconv.Atoi(cmp.Or(os.Getenv("GATEHOUSE_FAILOVERS"), "2"))
	testbed.Check(t, err)
	forEachSource(t, func(t *testing.T, source feedSource) {
		replicas := source.startReplicas(t, 3, 10, false)
		writes := &failoverWrites{site: replicas[0], truth: testbed.Versions{}}
		t.Run("behind a TCP balancer", func(t *testing.T) {
			front, err := testbed.StartTCPRelay(addrsOf(replicas[:2])...)
			testbed.Check(t, err)
			checkFailovers(t, failovers, replicas[:2], front, front.Addr, writes)
		})
		// With one of three down, this balancer still has a choice.
		t.Run("behind a balancer that picks for each request", func(t *testing.T) {
			front := testbed.StartRequestBalancer(bed.CA, addrsOf(replicas)...)
			checkFailovers(t, failovers, replicas, front, front.Addr, writes)
		})
	})
}

func addrsOf(replicas []*narrowedSite) (addrs []string) {
	for _, replica := range replicas {
		addrs = append(addrs, replica.Addr)
	}
	return addrs
}

// checkFailovers ends one replica after another in the middle of a burst of
// writes, by SIGTERM and SIGKILL in turn.
func checkFailovers(t *testing.T, failovers int, replicas []*narrowedSite, front balancer, addr string, writes *failoverWrites) {
	t.Cleanup(front.Close)
	site := replicas[0]
	informers := site.startInformers(t, addr, 8)
	awaitInformers(t, informers, writes.truth)
	// client-go lists again by itself after a watch that was short and had no event.
	settle := func() {
		t.Helper()
		testbed.Check(t, writes.put(t.Context(), paddedLimitRange(site.namespaces[0], testbed.Name("settled"), 0), false))
		awaitInformers(t, informers, writes.truth)
	}
	settle()

	for round := range failovers {
		turn := round % len(replicas)
		leaving, staying := replicas[turn], slices.Delete(slices.Clone(replicas), turn, turn+1)
		signal := syscall.SIGTERM
		if round%4 == 1 || round%4 == 2 { // so that each of two replicas gets both
			signal = syscall.SIGKILL
		}
		testbed.Check(t, writes.burst(t.Context(), func() error {
			front.Retarget(addrsOf(staying)...)
			return leaving.Signal(signal)
		}))
		testbed.Receive(t, leaving.Done())
		settle()
		testbed.Check(t, leaving.Start())
		front.Retarget(addrsOf(replicas)...)
	}

	var relists, events int
	for _, informer := range informers {
		relists += informer.Lists() - 1
		events += informer.Events()
	}
	t.Logf("%d failovers: %d informers had %d events and %d relists", failovers, len(informers), events, relists)
	if site.source == sharedSource && relists > 0 {
		t.Errorf("the informers listed again %d times", relists)
	}
}

// failoverWrites keeps the truth from the answers to its own writes.
type failoverWrites struct {
	site   *narrowedSite
	bursts int

	mu    sync.Mutex
	truth testbed.Versions
}

// burst has many writers at once. Each creates a large object and deletes its
// last, which nothing would make up for if the event were lost, and changes a
// third twice, which would show a step backwards. The burst calls midway once.
func (w *failoverWrites) burst(ctx context.Context, midway func() error) error {
	const writers = 40
	w.bursts++
	namespaces := append([]string{w.site.neighbour}, w.site.namespaces...)
	var created atomic.Int32
	var group errgroup.Group
	for writer := range writers {
		namespace, busy := namespaces[writer%len(namespaces)], fmt.Sprint("busy-", writer)
		large := func(burst int) string { return fmt.Sprint("large-", writer, "-", burst) }
		group.Go(func() error {
			if err := w.put(ctx, paddedLimitRange(namespace, busy, 0), w.bursts > 1); err != nil {
				return err
			}
			if err := w.put(ctx, paddedLimitRange(namespace, large(w.bursts), 20_000), false); err != nil {
				return err
			}
			if created.Add(1) == writers/4 {
				if err := midway(); err != nil {
					return err
				}
			}
			if w.bursts > 1 {
				if err := w.delete(ctx, namespace, large(w.bursts-1)); err != nil {
					return err
				}
			}
			return w.put(ctx, paddedLimitRange(namespace, busy, 0), true)
		})
	}
	return group.Wait()
}

func (w *failoverWrites) put(ctx context.Context, object *corev1.LimitRange, exists bool) (err error) {
	client := bed.Cluster.Client.CoreV1().LimitRanges(object.Namespace)
	if exists {
		object, err = client.Update(ctx, object, metav1.UpdateOptions{})
	} else {
		object, err = client.Create(ctx, object, metav1.CreateOptions{})
	}
	if err != nil || object.Namespace == w.site.neighbour {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.truth.Note(object)
}

func (w *failoverWrites) delete(ctx context.Context, namespace, name string) error {
	w.mu.Lock()
	delete(w.truth, namespace+"/"+name)
	w.mu.Unlock()
	return bed.Cluster.Client.CoreV1().LimitRanges(namespace).Delete(ctx, name, metav1.DeleteOptions{})
}
