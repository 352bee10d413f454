package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestARefusedNamespaceIsLeftOutUntilItIsBound(t *testing.T) {
	forEachSource(t, func(t *testing.T, source feedSource) {
		s := source.startSite(t, 3, nil)
		bound := slices.Clone(s.namespaces)
		t.Run("one that is added before apply", func(t *testing.T) { bound = s.checkAddedBeforeApply(t) })
		t.Run("one that is deleted", func(t *testing.T) { s.checkDeleted(t, bound) })
		t.Run("all of them", s.checkAllRefused)
	})
}

// reloadWithoutApply changes the tenant's namespaces, but not its RBAC.
func (s *narrowedSite) reloadWithoutApply(t *testing.T, namespaces ...string) {
	t.Helper()
	s.Options.Documents = s.documents(namespaces...)
	testbed.Check(t, s.AwaitReload("success", s.WriteConfig))
}

func wantWarningOf(t *testing.T, answer http.Header, namespace string) {
	t.Helper()
	if warnings := strings.Join(answer.Values("Warning"), "\n"); !strings.Contains(warnings, namespace) {
		t.Errorf("the warnings do not name %s: %q", namespace, warnings)
	}
}

// checkAddedBeforeApply returns the tenant's namespaces afterwards.
func (s *narrowedSite) checkAddedBeforeApply(t *testing.T) []string {
	const label = "added"
	// One sorts before the bound namespaces and one after, as the first slice settles a list's version.
	unbound := []string{"a-" + s.team, s.team + "-z"}
	for _, name := range unbound {
		_, err := bed.Cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		testbed.Check(t, err)
	}
	all := slices.Concat(s.namespaces, unbound)
	own, hidden := putLabelled(t, label, "early", s.namespaces...), putLabelled(t, label, "early", unbound...)
	s.reloadWithoutApply(t, all...)

	list := allLimitRanges + "?" + selecting(label)
	s.quietVersion(t, s.alice)
	version := s.alice.wantListed(t, list, own...)
	if paged := readAllPages(t, s.alice, runtime.ContentTypeJSON, 2); len(paged.items) != len(own) {
		t.Errorf("the pages have %v", paged.items)
	}
	s.Kubectl(t, s.token).Run("get", "limitranges", "-A").OK(t)
	s.awaitCounted(t, "gatehouse_namespaces_left_out_total", "tenant", s.team)
	streaming := s.alice.watch(t, runtime.ContentTypeProtobuf, allLimitRanges+streamingList+selecting(label))
	streaming.want(t, addedEvents(own)...)
	streaming.want(t, "END")
	watches := []*rawWatch{streaming, s.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)+selecting(label))}
	for _, namespace := range unbound {
		wantWarningOf(t, s.Get(t, s.token, list).Header, namespace)
		for _, w := range watches {
			wantWarningOf(t, w.header, namespace)
		}
	}
	informers := s.startInformers(t, s.Addr, 2)
	awaitInformers(t, informers, truth(t, s.namespaces...))

	// A watch shows no more than the list, though a shared one reads everything.
	hidden = append(hidden, putLabelled(t, label, "late", unbound...)...)
	late := putLabelled(t, label, "late", s.namespaces...)
	for _, w := range watches {
		w.want(t, addedEvents(late)...)
	}
	version = s.quietVersion(t, s.alice)

	testbed.Check(t, s.Apply())
	for _, w := range watches {
		s.wantGone(t, w)
	}
	// This client was between two watches, and has never had the new namespaces' objects.
	s.wantGone(t, s.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)+selecting(label)))
	awaitInformers(t, informers, truth(t, all...))
	s.alice.wantListed(t, list, slices.Concat(own, late, hidden)...)
	if warnings := s.Get(t, s.token, list).Header.Values("Warning"); len(warnings) > 0 {
		t.Errorf("a whole list has the warnings %q", warnings)
	}
	return all
}

func (s *narrowedSite) checkDeleted(t *testing.T, all []string) {
	deleted, others := all[0], all[1:]
	putInEach(t, "doomed", deleted)
	informers := s.startInformers(t, s.Addr, 2)
	awaitInformers(t, informers, truth(t, all...))

	namespaces := bed.Cluster.Client.CoreV1().Namespaces()
	testbed.Check(t, namespaces.Delete(t.Context(), deleted, metav1.DeleteOptions{}))
	testbed.Eventually(t, func() error {
		if _, err := namespaces.Get(t.Context(), deleted, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("%s is still there", deleted))
		}
		return nil
	})
	testbed.Check(t, bed.Cluster.SyncRBAC())

	wantWarningOf(t, s.Get(t, s.token, allLimitRanges).Want(t, http.StatusOK, others...).Header, deleted)
	informers = append(informers, s.startInformers(t, s.Addr, 2)...)
	awaitInformers(t, informers, truth(t, others...))
	putInEach(t, "afterwards", others...)
	awaitInformers(t, informers, truth(t, others...))
}

// Clients take 403 as final, and an empty list as the truth.
func (s *narrowedSite) checkAllRefused(t *testing.T) {
	for _, namespaces := range [][]string{{s.team + "-x", s.team + "-y"}, {s.team + "-x"}} {
		s.reloadWithoutApply(t, namespaces...)
		version := s.quietVersion(t, newRawReader(t, bed.Cluster.Admin))
		for _, path := range []string{allLimitRanges, allLimitRanges + streamingList, watchFrom(version)} {
			if answer := s.Open(t, s.Request(t, s.token, http.MethodGet, path, "")); answer.StatusCode != http.StatusServiceUnavailable {
				t.Errorf("%s over %d unbound namespaces: %s", path, len(namespaces), answer.Status)
			}
		}
	}
}

func TestAMoveToOtherNamespacesIsNoticedAcrossARestart(t *testing.T) {
	forEachSource(t, func(t *testing.T, source feedSource) {
		s := source.startSite(t, 2, nil)
		putInEach(t, "item", s.namespaces...)
		informers := s.startInformers(t, s.Addr, 2)
		awaitInformers(t, informers, truth(t, s.namespaces...))
		// From several slices to others, from several to one, and from one to another.
		for _, moved := range [][]string{{s.team + "-1", s.team + "-2"}, {s.team + "-3"}, {s.team + "-4"}} {
			version := s.quietVersion(t, s.alice)
			testbed.Check(t, s.Stop())
			s.Options.Documents = s.documents(moved...)
			testbed.Check(t, errors.Join(s.WriteConfig(), s.Apply()))
			putInEach(t, "item", moved...)
			missed := putInEach(t, testbed.Name("missed"), s.neighbour)
			testbed.Check(t, s.Start())

			s.wantGone(t, s.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)))
			awaitInformers(t, informers, truth(t, moved...))
			// Nobody else has to list again.
			s.member(t, s.neighbour).watch(t, runtime.ContentTypeJSON, watchFrom(version)).want(t, addedEvents(missed)...)
		}
	})
}
