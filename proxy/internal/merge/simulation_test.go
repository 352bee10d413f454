package merge

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
)

const (
	allHistories   = 2000
	stepsInHistory = 60
)

// The last namespace is never alice's.
var modelNamespaces = []string{"a", "b", "c", "foreign"}

// informer keeps a copy by listing and watching, as client-go's does. All of
// them are one caller with one query, so nothing tells them apart.
type informer struct {
	streamsLists, wantsBookmarks bool

	// objects holds each object's version, and deleted that of its deletion.
	objects, deleted map[string]uint64
	listedAt         uint64
	// version is zero when the informer has to list.
	version uint64
	watch   *connection
	// initial collects a streaming list until its closing bookmark.
	initial map[string]uint64
}

type modelEvent struct {
	Type   string
	Object struct {
		Metadata metav1.ObjectMeta
		Code     int
		Message  string
	}
}

// simulation is one history of a cluster, its replicas and their informers.
type simulation struct {
	*rand.Rand
	cluster   *modelCluster
	states    []*modelState
	replicas  []*replica
	informers []*informer
	policies  []*authz.Policy
	policy    *authz.Policy

	steps    []string
	problems []error
	tally    *tally
}

// tally shows that the histories reach what they are meant to.
type tally struct{ events, gone int }

func (s *simulation) note(format string, args ...any) {
	s.steps = append(s.steps, fmt.Sprintf(format, args...))
}

func (s *simulation) fail(format string, args ...any) {
	s.problems = append(s.problems, fmt.Errorf(format, args...))
}

func (s *simulation) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func pick[T any](s *simulation, from []T) T { return from[s.IntN(len(from))] }

func (s *simulation) step() {
	number, namespace, client := s.IntN(len(s.replicas)), pick(s, modelNamespaces), s.IntN(len(s.informers))
	switch dice := s.IntN(100); {
	case dice < 30:
		s.cluster.write(namespace, pick(s, []string{"x", "y"}), s.IntN(3) == 0)
		s.note("write in %s at %d", namespace, s.cluster.revision)
	case dice < 55:
		s.advance(client, 1+s.IntN(4))
	case dice < 65:
		s.note("cut informer %d", client)
		s.informers[client].disconnect()
	case dice < 75:
		at := delay{number, pick(s, []string{"a", "b", "c", ""})}
		s.cluster.do(func() { s.cluster.delayed[at] = !s.cluster.delayed[at] })
		s.note("delay %v: %t", at, s.cluster.delayed[at])
	case dice < 80:
		s.note("bookmarks")
		s.cluster.bookmark()
	case dice < 83:
		s.note("write elsewhere")
		s.cluster.do(func() { s.cluster.revision++ })
	case dice < 90:
		wait := pick(s, []time.Duration{300 * time.Millisecond, time.Second, 5 * time.Second, 12 * time.Second, 80 * time.Second})
		s.note("wait %s", wait)
		s.pass(wait)
	default:
		s.disturb(number, namespace)
	}
	s.pass(pick(s, []time.Duration{0, 30 * time.Millisecond, 100 * time.Millisecond}))
}

func (s *simulation) disturb(number int, namespace string) {
	switch s.IntN(8) {
	case 0:
		s.note("compact")
		s.cluster.do(func() { s.cluster.compacted = s.cluster.revision - uint64(s.IntN(3)) })
	case 1:
		s.note("end the apiserver's watches")
		s.cluster.do(func() { s.cluster.cuts++ })
	case 2:
		s.cluster.do(func() {
			s.cluster.unbound[namespace] = !s.cluster.unbound[namespace]
			s.cluster.revision++
		})
		s.note("unbind %s: %t", namespace, s.cluster.unbound[namespace])
	case 3, 4:
		next := s.IntN(len(s.policies))
		s.note("replica %d reloads policy %d", number, next)
		s.policy = s.policies[next]
		s.replicas[number].reload(s.policy)
	case 5:
		s.note("replica %d follows", number)
		s.replicas[number].reload(s.policy)
	default:
		crash := s.IntN(2) == 0
		s.note("replica %d restarts; crash: %t", number, crash)
		s.replicas[number].stop(crash)
		s.replicas[number] = startReplica(s.cluster, number, s.states[number], s.policy)
	}
}

func (i *informer) disconnect() {
	if i.watch != nil {
		i.watch.cut(nil)
	}
	i.watch, i.initial = nil, nil
}

// advance lets an informer take its next step: a list, a watch, or some events.
func (s *simulation) advance(client, most int) {
	i, number := s.informers[client], s.IntN(len(s.replicas))
	at := s.replicas[number]
	canStream := i.streamsLists && len(at.read("watch", "").Slices) > 1 // the model streams no list by itself
	switch {
	case i.watch != nil:
		s.receive(client, most)
	case i.version != 0:
		s.note("informer %d watches from %d at replica %d", client, i.version, number)
		i.watch = at.watch(fmt.Sprintf("resourceVersion=%d&allowWatchBookmarks=%t", i.version, i.wantsBookmarks))
	case canStream:
		s.note("informer %d streams a list at replica %d", client, number)
		i.initial = map[string]uint64{}
		i.watch = at.watch("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
	default:
		s.list(i, at)
		s.note("informer %d lists at replica %d: %d", client, number, i.version)
	}
}

func (s *simulation) list(i *informer, at *replica) {
	w := httptest.NewRecorder()
	read, err := at.list(w)
	if err != nil {
		return
	}
	var list metav1.PartialObjectMetadataList
	if err := json.Unmarshal(w.Body.Bytes(), &list); err != nil {
		s.fail("a list is not JSON: %v", err)
	}
	objects := map[string]uint64{}
	for _, item := range list.Items {
		s.checkOwn(read, item.Namespace)
		objects[item.Namespace+"/"+item.Name] = number(item.ResourceVersion)
	}
	i.replace(objects, number(list.ResourceVersion))
}

func (i *informer) replace(objects map[string]uint64, version uint64) {
	i.objects, i.deleted, i.listedAt, i.version, i.initial = objects, map[string]uint64{}, version, version, nil
}

func number(version string) uint64 {
	parsed, _ := strconv.ParseUint(version, 10, 64)
	return parsed
}

func (s *simulation) checkOwn(read *Read, namespace string) {
	if !slices.ContainsFunc(read.Slices, func(slice authz.Slice) bool { return slice.Namespace == namespace }) {
		s.fail("an informer was sent an object of namespace %s", namespace)
	}
}

func (s *simulation) receive(client, most int) {
	i := s.informers[client]
	for ; most > 0 && i.watch != nil; most-- {
		line, ended := i.watch.next()
		if ended {
			i.disconnect()
		}
		if line == nil {
			return
		}
		var e modelEvent
		if err := json.Unmarshal(line, &e); err != nil {
			s.fail("an event is not JSON: %v", err)
		}
		meta := &e.Object.Metadata
		s.note("informer %d gets %s %s/%s at %s %s", client, e.Type, meta.Namespace, meta.Name, meta.ResourceVersion, e.Object.Message)
		s.apply(i, &e)
	}
}

func (s *simulation) apply(i *informer, e *modelEvent) {
	meta := &e.Object.Metadata
	key, version := meta.Namespace+"/"+meta.Name, number(meta.ResourceVersion)
	switch {
	case e.Type == "ERROR":
		if e.Object.Code == http.StatusGone {
			s.tally.gone++
			i.version = 0
		}
		i.disconnect()
		return
	case e.Type == "BOOKMARK" && i.initial != nil:
		i.replace(i.initial, version)
		return
	case e.Type == "BOOKMARK":
		i.version = version
		return
	}
	s.checkOwn(i.watch.read, meta.Namespace)
	if i.initial != nil {
		i.initial[key] = version
		return
	}
	if version <= max(i.objects[key], i.deleted[key], i.listedAt) {
		s.fail("%s moved backwards to %d", key, version)
	}
	s.tally.events++
	i.version, i.objects[key] = version, version
	if e.Type == "DELETED" {
		delete(i.objects, key)
		i.deleted[key] = version
	}
}

// finish lets everything come to rest, and compares each informer with the truth.
func (s *simulation) finish() {
	s.note("the end")
	s.cluster.do(func() {
		clear(s.cluster.delayed)
		delete(s.cluster.unbound, "a") // every policy has it, so something is served
		s.cluster.revision++
	})
	for _, r := range s.replicas {
		r.reload(s.policy)
	}
	s.pass(2 * answerWait)
	for round := 0; !s.atRest(); round++ {
		if round == 30 {
			s.fail("the informers do not come to rest")
			return
		}
		s.cluster.do(func() { s.cluster.revision++ })
		for client := range s.informers {
			s.advance(client, math.MaxInt)
		}
		s.pass(4 * time.Second)
	}
	truth, granted := s.cluster.stateAt(math.MaxUint64), s.replicas[0].read("list", "").Slices
	for client, i := range s.informers {
		want := map[string]uint64{}
		for _, slice := range granted {
			hasSome := slices.ContainsFunc(slices.Collect(maps.Keys(i.objects)), func(key string) bool { return strings.HasPrefix(key, slice.Namespace+"/") })
			for key, object := range truth {
				// An open watch keeps a namespace that was unbound after it began.
				if object.namespace == slice.Namespace && (hasSome || !s.cluster.unbound[slice.Namespace]) {
					want[key] = object.version
				}
			}
		}
		if !maps.Equal(i.objects, want) {
			s.fail("informer %d has %v, and the truth is %v", client, i.objects, want)
		}
	}
}

// answerWait is how long the replicas take to notice one that has crashed.
const answerWait = 12 * time.Second

func (s *simulation) atRest() bool {
	return !slices.ContainsFunc(s.informers, func(i *informer) bool {
		return i.watch == nil || i.initial != nil || i.watch.ended || i.watch.unread.Len() > 0
	})
}

// simulate runs one history. Replicas that are blind have a state each, so each
// takes itself for the only one.
func simulate(t *testing.T, seed uint64, policies [][]*authz.Policy, blind bool, count *tally) (err error) {
	synctest.Test(t, func(*testing.T) {
		s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), cluster: newModelCluster(), tally: count}
		s.policies = pick(s, policies)
		s.policy = s.policies[0]
		state := newModelState(pick(s, []time.Duration{0, 200 * time.Millisecond}))
		for number := range 1 + s.IntN(2) {
			if blind {
				state = newModelState(0)
			}
			s.states = append(s.states, state)
			s.replicas = append(s.replicas, startReplica(s.cluster, number, state, s.policy))
		}
		s.pass(time.Second)
		for client := range 3 {
			s.informers = append(s.informers, &informer{streamsLists: s.IntN(2) == 0, wantsBookmarks: s.IntN(3) > 0})
			s.advance(client, 0)
			s.pass(0)
			s.advance(client, 1)
		}
		for range stepsInHistory {
			s.step()
		}
		s.finish()
		for _, r := range s.replicas {
			r.stop(false)
		}
		if len(s.problems) > 0 {
			err = fmt.Errorf("seed %d, with %d replicas: %w\n%s", seed, len(s.replicas), errors.Join(s.problems...), strings.Join(s.steps, "\n"))
		}
	})
	return err
}

// modelPolicies returns the sets of policies that a history may move between:
// for each source, and for a change of source.
func modelPolicies() [][]*authz.Policy {
	sets := make([][]*authz.Policy, 2)
	for source, shared := range []bool{false, true} {
		for _, namespaces := range []string{"a b c", "a b", "a c", "a"} {
			sets[source] = append(sets[source], policyFor(shared, strings.Fields(namespaces)...))
		}
	}
	return [][]*authz.Policy{sets[0], sets[0][:1], sets[1], {sets[0][0], sets[1][0]}}
}

func TestNoHistoryLosesAnEvent(t *testing.T) {
	policies, count := modelPolicies(), &tally{}
	for seed := range uint64(histories) {
		if err := simulate(t, seed, policies, false, count); err != nil {
			t.Fatal(err)
		}
	}
	t.Logf("%d events and %d answers of 410 in %d histories", count.events, count.gone, histories)
	if count.events < 5*count.gone/2 || count.gone < histories/2 {
		t.Error("the histories mostly list again, or hardly ever")
	}
}

// A replica that resumes from any version which it has not itself sent out of
// order follows the naive rule, and the histories must show that it loses events.
func TestTheSimulationCatchesANaiveResume(t *testing.T) {
	onlyOrderMatters := modelPolicies()[1:2]
	for seed := range uint64(allHistories) {
		err := simulate(t, seed, onlyOrderMatters, true, &tally{})
		if err != nil && strings.Contains(err.Error(), "and the truth is") && !strings.Contains(err.Error(), "unbind") {
			t.Log(strings.SplitN(err.Error(), "\n", 2)[0])
			return
		}
	}
	t.Error("no history lost an event")
}
