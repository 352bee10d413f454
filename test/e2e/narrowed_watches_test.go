package e2e

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

const streamingList = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"

func TestNarrowedWatchInEverySpellingAndForm(t *testing.T) {
	forEachSource(t, checkEverySpellingAndForm)
}

func checkEverySpellingAndForm(t *testing.T, source feedSource) {
	s := source.startSite(t, 3, func(s *narrowedSite) string { return testbed.Tenant(s.team+"-one", "view", s.namespaces[0]) })
	putInEach(t, "before", s.neighbour)
	before := putInEach(t, "before", s.namespaces...)

	// Each watch is kept with the number of namespaces that it covers.
	watches := map[*rawWatch]int{}
	for reader, count := range map[*rawReader]int{s.alice: 3, s.member(t, s.team+"-one"): 1} {
		version := reader.wantListed(t, allLimitRanges, before[:count]...)
		for _, form := range readForms() {
			for _, path := range []string{
				allLimitRanges + "?watch", allLimitRanges + "?watch=", allLimitRanges + "?watch=no&watch=false",
				allLimitRanges + "?watch=1&resourceVersion=0", "/api/v1/watch/limitranges", "/api/v1/watch/limitranges?watch=false",
			} {
				w := reader.watch(t, form.watch, path)
				w.want(t, addedEvents(before[:count])...)
				watches[w] = count
			}
			watches[reader.watch(t, form.watch, watchFrom(version))] = count
			watches[reader.watchOverWebSocket(t, form.watch, watchFrom(version))] = count
			w := reader.watch(t, form.watch, allLimitRanges+streamingList)
			w.want(t, addedEvents(before[:count])...)
			w.want(t, "END")
			watches[w] = count
		}
		reader.wantListed(t, allLimitRanges+"?watch=FALSE&watch=true", before[:count]...)
	}

	putInEach(t, "after", s.neighbour)
	after := putInEach(t, "after", s.namespaces...)
	for w, count := range watches {
		w.want(t, addedEvents(after[:count])...)
	}
	testbed.Check(t, bed.Cluster.Client.CoreV1().LimitRanges(s.namespaces[0]).Delete(t.Context(), "after", metav1.DeleteOptions{}))
	for w := range watches {
		w.want(t, "DELETED "+after[0])
	}
}

func TestMergedWatchResumesFromItsBookmarks(t *testing.T) {
	forEachSource(t, checkResumingFromBookmarks)
}

func checkResumingFromBookmarks(t *testing.T, source feedSource) {
	s := source.startSite(t, 3, nil)
	const accept, from = runtime.ContentTypeProtobuf, allLimitRanges + "?watch&allowWatchBookmarks=true&resourceVersion="
	// With nothing to see, a streaming list is its closing bookmark alone.
	putInEach(t, "unseen", s.neighbour)
	version := s.alice.watch(t, accept, allLimitRanges+streamingList).want(t, "END")

	// The apiserver tries to send a bookmark two seconds before a watch times out.
	testbed.Eventually(t, func() error {
		event, bookmarked := s.alice.watch(t, accept, from+version+"&timeoutSeconds=4").next(t)
		if event != "BOOKMARK" {
			return errors.New("got " + event)
		}
		version = bookmarked
		return nil
	})
	missed := putInEach(t, "missed", s.namespaces...)
	s.alice.watch(t, accept, from+version).want(t, addedEvents(missed)...)

	// A bookmark is as good for another member, and in another form.
	for _, form := range readForms() {
		s.member(t, s.team).watch(t, form.watch, from+version).want(t, addedEvents(missed)...)
	}
}

func TestWatchEndsWith410WhenItsSlicesChange(t *testing.T) {
	forEachSource(t, checkChangesOfSlices)
}

func checkChangesOfSlices(t *testing.T, source feedSource) {
	s := source.startSite(t, 1, nil)
	const namespaces = "/api/v1/namespaces"
	granted := s.namespaces
	for _, step := range []struct {
		name       string
		namespaces []string
	}{
		{"one slice to several", []string{s.team + "-0", s.team + "-1", s.team + "-2"}},
		{"several to others", []string{s.team + "-1", s.team + "-3"}},
		{"several to one", []string{s.team + "-1"}},
		{"one to another", []string{s.team + "-4"}},
	} {
		t.Run(step.name, func(t *testing.T) {
			// A namespace that was just created and granted can be read at once.
			keys := putInEach(t, "item", granted...)
			paths := []string{
				allLimitRanges + "?watch&resourceVersion=" + s.alice.wantListed(t, allLimitRanges, keys...),
				namespaces + "?watch&resourceVersion=" + s.alice.wantListed(t, namespaces, granted...),
			}
			var watches []*rawWatch
			for _, path := range paths {
				watches = append(watches, s.alice.watch(t, runtime.ContentTypeJSON, path), s.alice.watch(t, runtime.ContentTypeProtobuf, path))
			}
			for _, form := range readForms() {
				watches = append(watches, s.alice.watchOverWebSocket(t, form.watch, paths[0]))
			}
			unchanged := s.member(t, s.neighbour).watch(t, runtime.ContentTypeJSON, allLimitRanges+streamingList+"&fieldSelector=metadata.name="+step.namespaces[len(step.namespaces)-1])
			unchanged.want(t, "END")

			granted = step.namespaces
			testbed.Check(t, s.Reload(s.documents(granted...)))
			for _, w := range watches {
				s.wantGone(t, w)
			}
			// A client that was not there to be told must list again too.
			for _, path := range paths {
				s.wantGone(t, s.alice.watch(t, runtime.ContentTypeJSON, path))
			}
			unchanged.want(t, addedEvents(putInEach(t, granted[len(granted)-1], s.neighbour))...)
		})
	}
}
