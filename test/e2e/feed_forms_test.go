package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestWatchesOfEachNamespaceEqualADirectOneInEveryForm(t *testing.T) {
	t.Parallel()
	startNarrowedSite(t, 2, nil).checkFormsAgainstDirect(t)
}

// comparedWatch is one through Gatehouse, and an administrator's whose selector leaves out the neighbour.
type comparedWatch struct {
	narrowed, direct *rawWatch
	begun            bool
}

// wantSameEvent compares the next events. Ordinary bookmarks come when they
// please, so only a closing one is compared, and without its version.
func (c *comparedWatch) wantSameEvent(t *testing.T, closing bool) {
	t.Helper()
	next := func(w *rawWatch) (event map[string]any) {
		kind, object, err := w.Decode()
		for kind == watch.Bookmark && !closing {
			kind, object, err = w.Decode()
		}
		if err != nil {
			t.Fatalf("%s: %v", w.name, err)
		}
		if table, ok := object.(*metav1.Table); ok {
			c.trim(t, table, closing)
		}
		encoded, err := json.Marshal(map[string]any{"type": kind, "object": object})
		if closing {
			encoded = regexp.MustCompile(`"resourceVersion":"\d+"`).ReplaceAll(encoded, []byte(`"resourceVersion":"some"`))
		}
		testbed.Check(t, errors.Join(err, json.Unmarshal(encoded, &event)))
		return event
	}
	if diff := cmp.Diff(next(c.direct), next(c.narrowed)); diff != "" {
		t.Errorf("%s (-direct +narrowed):\n%s", c.narrowed.name, diff)
	}
	c.begun = true
}

// trim drops what means nothing: the columns that the apiserver sometimes
// repeats, and all of a bookmark's row but its metadata.
func (c *comparedWatch) trim(t *testing.T, table *metav1.Table, bookmark bool) {
	if c.begun {
		table.ColumnDefinitions = nil
	}
	for i, row := range table.Rows {
		if bookmark && row.Object.Raw != nil {
			var object metav1.PartialObjectMetadata
			testbed.Check(t, json.Unmarshal(row.Object.Raw, &object))
			table.Rows[i] = metav1.TableRow{Object: runtime.RawExtension{Object: &metav1.PartialObjectMetadata{ObjectMeta: object.ObjectMeta}}}
		}
	}
}

func (s *narrowedSite) checkFormsAgainstDirect(t *testing.T) {
	label := testbed.Name("forms")
	put := func(namespace, name string) {
		labels := map[string]string{"test": label, "own": fmt.Sprint(namespace != s.neighbour), "change": testbed.Name("change")}
		putLimitRange(t, metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels})
	}
	// The neighbour's name is in the cells of its rows too.
	foreign := func() { put(s.neighbour, s.neighbour) }
	foreign()
	for _, namespace := range s.namespaces {
		put(namespace, "listed")
	}
	fromList := watchFrom(s.quietVersion(t, s.alice))

	type form struct{ accept, query string }
	var forms []form
	for _, f := range readForms() {
		forms = append(forms, form{f.watch, ""})
		if f.name == "Table" {
			forms = append(forms, form{f.watch, "&includeObject=None"}, form{f.watch, "&includeObject=Metadata"}, form{f.watch, "&includeObject=Object"})
		}
	}
	admin := newRawReader(t, bed.Cluster.Admin)
	openAll := func(path string) (all []*comparedWatch) {
		for _, f := range forms {
			narrowed := path + f.query + selecting(label)
			direct := narrowed + ",own%3Dtrue"
			all = append(all,
				&comparedWatch{narrowed: s.alice.watch(t, f.accept, narrowed), direct: admin.watch(t, f.accept, direct)},
				&comparedWatch{narrowed: s.alice.watchOverWebSocket(t, f.accept, narrowed), direct: admin.watchOverWebSocket(t, f.accept, direct)})
		}
		return all
	}
	wantSame := func(all []*comparedWatch) {
		t.Helper()
		for _, c := range all {
			c.wantSameEvent(t, false)
		}
	}
	fromState, streaming := openAll(allLimitRanges+"?watch"), openAll(allLimitRanges+streamingList)
	for range s.namespaces {
		wantSame(slices.Concat(fromState, streaming))
	}
	for _, c := range streaming {
		c.wantSameEvent(t, true)
	}
	all := slices.Concat(openAll(fromList), fromState, streaming)

	// The first event of a shared feed, which alone has a Table's columns, is the neighbour's.
	foreign()
	put(s.namespaces[1], "watched")
	wantSame(all)
	// These join a feed whose first events have gone by.
	late := openAll(fromList)
	wantSame(late)
	all = append(all, late...)

	foreign()
	put(s.namespaces[0], "listed")
	wantSame(all)
	limitRanges := bed.Cluster.Client.CoreV1().LimitRanges
	testbed.Check(t, limitRanges(s.neighbour).Delete(t.Context(), s.neighbour, metav1.DeleteOptions{}))
	testbed.Check(t, limitRanges(s.namespaces[1]).Delete(t.Context(), "watched", metav1.DeleteOptions{}))
	wantSame(all)
	for _, c := range all {
		c.narrowed.wantNothingOf(t, s.neighbour)
		c.narrowed.Close()
		c.direct.Close()
	}
	for _, c := range all {
		s.wantSource(t, c.narrowed.header, s.source)
	}
}
