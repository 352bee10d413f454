package merge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// scene is one replica before the model cluster, at revision 100 with nothing in it.
type scene struct {
	*testing.T
	*replica
	cluster *modelCluster
	shared  *modelState
}

func withScene(t *testing.T, shared bool, test func(*scene)) {
	policy := policyFor(shared, "a", "b")
	synctest.Test(t, func(t *testing.T) {
		s := &scene{T: t, cluster: newModelCluster(), shared: newModelState(0)}
		s.replica = startReplica(s.cluster, 0, s.shared, policy)
		defer func() { s.stop(false) }()
		s.pass(time.Second)
		test(s)
	})
}

func forBothSources(t *testing.T, test func(*scene)) {
	t.Run("shared", func(t *testing.T) { withScene(t, true, test) })
	t.Run("namespaces", func(t *testing.T) { withScene(t, false, test) })
}

func (s *scene) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *scene) write(namespaces ...string) {
	for _, namespace := range namespaces {
		s.cluster.write(namespace, "x", false)
		s.pass(100 * time.Millisecond)
	}
}

func (s *scene) delay(namespace string, delayed bool) {
	s.cluster.do(func() { s.cluster.delayed[delay{0, namespace}] = delayed })
	s.pass(100 * time.Millisecond)
}

func (s *scene) from(version uint64, changes ...func(*Read, *connection)) *connection {
	c := s.watch(fmt.Sprintf("allowWatchBookmarks=true&resourceVersion=%d", version), changes...)
	s.pass(100 * time.Millisecond)
	return c
}

// want takes events as their version, bookmarks as "at VERSION", and a 410 as its reason.
func (s *scene) want(c *connection, want ...string) {
	s.Helper()
	s.pass(100 * time.Millisecond)
	var got []string
	for line, _ := c.next(); line != nil; line, _ = c.next() {
		var e modelEvent
		if err := json.Unmarshal(line, &e); err != nil {
			s.Fatal(err)
		}
		gone, _ := errors.AsType[*events.Gone](c.err)
		switch {
		case e.Type == "ERROR" && gone != nil:
			got = append(got, gone.Reason)
		case e.Type == "ERROR":
			got = append(got, fmt.Sprint("error ", e.Object.Code))
		case e.Type == "BOOKMARK":
			got = append(got, "at "+e.Object.Metadata.ResourceVersion)
		default:
			got = append(got, e.Object.Metadata.ResourceVersion)
		}
	}
	if !slices.Equal(got, want) {
		s.Errorf("got %q, want %q; the watch returned %v", got, want, c.err)
	}
}

func (s *scene) wantFeeds(want int) {
	s.Helper()
	shared, _ := s.Feeds.Count(true)
	own, _ := s.Feeds.Count(false)
	if shared+own != want {
		s.Errorf("%d feeds are open, want %d", shared+own, want)
	}
}

func TestReadersShareAFeedThatEndsAfterTheLast(t *testing.T) {
	forBothSources(t, func(s *scene) {
		first := s.from(100)
		s.write("a", "foreign", "b")
		second := s.from(101)
		s.want(first, "101", "103")
		s.want(second, "103")
		s.wantFeeds(1)

		first.cut(nil)
		s.write("a")
		s.want(second, "104")
		second.cut(nil)
		s.cluster.bookmark()
		s.pass(5 * time.Second)
		s.wantFeeds(0)
	})
}

func TestAnOlderClientCatchesUpAndThenJoins(t *testing.T) {
	forBothSources(t, func(s *scene) {
		s.write("a", "b", "foreign")
		current, older := s.from(103), s.from(100)
		s.want(older, "101", "102")
		s.cluster.bookmark()
		s.pass(5 * time.Second)
		older.unread.Reset() // it has had the bookmark from one feed or both
		s.wantFeeds(1)
		s.write("b")
		s.want(current, "at 103", "104")
		s.want(older, "104")
	})
}

func TestAClientThatIsTooOldDoesNotEndAnothersWatch(t *testing.T) {
	forBothSources(t, func(s *scene) {
		s.write("a", "foreign")
		s.cluster.do(func() { s.cluster.compacted = 101 })
		answered := make(chan struct{})
		tooOld := s.from(100, func(r *Read, _ *connection) {
			r.Lasting = func(ctx context.Context, call wire.Call) (*http.Response, error) {
				if call.Method == http.MethodGet {
					<-answered
				}
				return s.send(ctx, call)
			}
		})
		current := s.from(102)
		close(answered)
		s.write("b")
		s.want(tooOld, events.TooOld)
		s.want(current, "103")
	})
}

func TestAVersionThatWasSentOutOfOrderIsNotResumedFrom(t *testing.T) {
	withScene(t, false, func(s *scene) {
		s.delay("a", true)
		first := s.from(100)
		s.write("a", "b")
		s.want(first, "102")
		first.cut(nil)

		// Nothing shows yet that 101 is missing, not even after a further resume.
		second := s.from(102)
		s.write("b")
		s.want(second, "103")
		second.cut(nil)
		third := s.from(103)
		s.delay("a", false)
		s.want(third, events.OutOfOrder)

		s.write("foreign")
		s.cluster.bookmark()
		s.pass(2 * time.Minute)
		s.want(s.from(102), events.OutOfOrder)
		s.want(s.from(104))
	})
}

func TestEventsThatArriveTogetherAreSorted(t *testing.T) {
	withScene(t, false, func(s *scene) {
		s.delay("a", true)
		watch := s.from(100)
		s.cluster.write("a", "x", false)
		s.cluster.write("b", "x", false)
		s.pass(time.Millisecond)
		s.delay("a", false)
		s.want(watch, "101", "102")
	})
}

func TestWithAnotherReplicaOnlyAnEventsVersionIsRefused(t *testing.T) {
	withScene(t, false, func(s *scene) {
		other := startReplica(s.cluster, 1, s.shared, s.policy.Load())
		defer other.stop(false)
		s.write("a", "foreign", "b")
		// The client may have had 103 already, so that waits until 102 is known to be no event.
		resumed := s.from(102)
		s.want(resumed)
		s.pass(2 * time.Second)
		s.want(resumed, "103", "at 103")

		// A cache that lags hides the event for a while.
		s.delay("a", true)
		s.write("a")
		late := s.from(104)
		s.write("b")
		s.cluster.bookmark()
		s.want(late, "105")
		s.delay("a", false)
		s.want(late, events.OrderUnknown)
	})
}

// The apiserver can end a short watch without the bookmark that it was opened for.
func TestAHeldEventDoesNotWaitForTheMinutelyBookmark(t *testing.T) {
	withScene(t, false, func(s *scene) {
		s.write("foreign", "a")
		s.delay("b", true)
		resumed := s.from(101, func(r *Read, _ *connection) { r.HasReplicas = true })
		s.pass(5 * time.Second)
		s.want(resumed)
		s.delay("b", false)
		s.pass(3 * time.Second)
		s.want(resumed, "102", "at 102")
	})
}

func TestBookmarksWaitForTheSlowestSlice(t *testing.T) {
	withScene(t, false, func(s *scene) {
		s.delay("a", true)
		watch := s.from(100)
		s.write("b", "foreign")
		s.cluster.bookmark()
		s.want(watch, "101")
		s.delay("a", false)
		s.want(watch, "at 102")
	})
}

func TestAnInformersWatchEndsAtABookmarkNearItsTimeout(t *testing.T) {
	withScene(t, false, func(s *scene) {
		watch := s.watch("resourceVersion=100&allowWatchBookmarks=true&timeoutSeconds=300")
		for _, wantEnded := range []bool{false, true} {
			s.pass(2 * time.Minute)
			s.cluster.bookmark()
			s.want(watch, "at 100")
			if watch.ended != wantEnded {
				s.Errorf("ended: %t, want %t", watch.ended, wantEnded)
			}
		}
	})
}

func TestAStalledReaderIsDroppedAndHoldsUpNobody(t *testing.T) {
	forBothSources(t, func(s *scene) {
		s.cluster.padding = 1 << 20
		var ended error
		stalled := s.from(100, func(r *Read, c *connection) {
			c.stalled = make(chan struct{})
			r.End = func(why error) {
				ended = why
				close(c.stalled)
			}
		})
		reading := s.from(100)
		for version := 101; version <= 112; version++ {
			s.write("a")
			s.want(reading, fmt.Sprint(version))
		}
		if ended == nil || !stalled.ended {
			s.Error("the stalled reader is still open")
		}
	})
}

func TestAnObjectThatMayHaveMovedEndsTheWatch(t *testing.T) {
	withScene(t, false, func(s *scene) {
		watch := s.from(100, func(r *Read, _ *connection) { r.Slices[0].Movable = true })
		s.write("a")
		s.cluster.write("a", "x", true)
		s.want(watch, "101", events.ObjectMoved)
	})
}

func TestAnUnboundNamespaceIsLeftOutAndJoinsWithA410(t *testing.T) {
	forBothSources(t, func(s *scene) {
		s.cluster.do(func() { s.cluster.unbound["b"] = true })
		s.write("a", "b")
		list := httptest.NewRecorder()
		if _, err := s.list(list); err != nil || !strings.Contains(list.Header().Get("Warning"), "(b)") || strings.Contains(list.Body.String(), `"b"`) {
			s.Fatalf("the list gave %v, %v, %s", err, list.Header(), list.Body)
		}
		watch := s.from(102)
		s.write("b", "a")
		s.want(watch, "104")

		s.cluster.do(func() { s.cluster.unbound["b"] = false })
		s.pass(reviewEvery)
		s.want(watch, events.NamespacesChanged)
		s.want(s.from(104), events.GrantsChanged)

		s.cluster.do(func() { s.cluster.unbound["a"], s.cluster.unbound["b"] = true, true })
		_, err := s.list(httptest.NewRecorder())
		wantRefusal(s.T, err, http.StatusServiceUnavailable)
	})
}

func TestChangedSlicesAreNoticedAfterARestartAndByOtherReplicas(t *testing.T) {
	forBothSources(t, func(s *scene) {
		moved := policyFor(s.read("watch", "").Shared, "a", "c")
		other := startReplica(s.cluster, 1, s.shared, moved)
		s.write("foreign")
		s.want(s.from(101), events.ReplicasDisagree)

		s.stop(true)
		s.replica = other
		s.pass(2 * answerWait)
		s.want(s.from(101), events.GrantsChanged)
		s.write("foreign", "c")
		s.want(s.from(102), "103")
	})
}

func TestARestartWithTheSameSlicesCostsASharedWatchNothing(t *testing.T) {
	withScene(t, true, func(s *scene) {
		s.write("a", "b")
		s.stop(false)
		s.replica = startReplica(s.cluster, 0, s.shared, s.policy.Load())
		s.want(s.from(101), "102")
	})
}

// answering makes every stream of a feed deliver the frames, and then stay open.
func answering(code int, frames ...string) func(*Read, *connection) {
	return func(r *Read, _ *connection) {
		review := r.Lasting
		r.Lasting = func(ctx context.Context, call wire.Call) (*http.Response, error) {
			if call.Method != http.MethodGet {
				return review(ctx, call)
			}
			response := respond(code, strings.Join(frames, "\n"))
			if code == http.StatusOK {
				rest, open := io.Pipe()
				context.AfterFunc(ctx, func() { open.Close() })
				response.Body = io.NopCloser(io.MultiReader(response.Body, rest))
			}
			return response, nil
		}
	}
}

func TestASharedFeedPassesOnNothingThatItCannotPlace(t *testing.T) {
	for name, answer := range map[string]func(*Read, *connection){
		"no namespace":      answering(http.StatusOK, `{"type":"ADDED","object":{"metadata":{"name":"secret","resourceVersion":"101"}}}`),
		"another spelling":  answering(http.StatusOK, `{"type":"ADDED","object":{"metadata":{"Namespace":"a","name":"secret","resourceVersion":"101"}}}`),
		"unknown type":      answering(http.StatusOK, `{"type":"SYNC","object":{"metadata":{"namespace":"a","name":"secret","resourceVersion":"101"}}}`),
		"object's bookmark": answering(http.StatusOK, `{"type":"BOOKMARK","object":{"metadata":{"namespace":"foreign","name":"secret","resourceVersion":"101"}}}`),
		"error event":       answering(http.StatusOK, `{"type":"ERROR","object":{"code":500,"message":"cannot convert secret"}}`),
		"refusal":           answering(http.StatusInternalServerError, `{"message":"cannot convert secret"}`),
		"two rows": answering(http.StatusOK, `{"type":"ADDED","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"101"},
			"rows":[{"object":{"metadata":{"namespace":"a"}}},{"cells":["secret"]}]}}`),
	} {
		t.Run(name, func(t *testing.T) {
			withScene(t, true, func(s *scene) {
				watch := s.from(100, answer)
				if !watch.ended || watch.err == nil || strings.Contains(watch.unread.String()+watch.err.Error(), "secret") {
					s.Errorf("the watch sent %q and returned %v", watch.unread.String(), watch.err)
				}
			})
		})
	}
}

func TestEachClientOfATableGetsTheColumnsOnce(t *testing.T) {
	row := func(namespace string, version int, columns string) string {
		return fmt.Sprintf(`{"type":"ADDED","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"%d"},"columnDefinitions":%s,
			"rows":[{"cells":["x"],"object":{"metadata":{"namespace":%q}}}]}}`, version, columns, namespace)
	}
	withScene(t, true, func(s *scene) {
		answer := answering(http.StatusOK, row("foreign", 101, `[{"name":"Name"}]`), row("a", 102, "null"), row("b", 103, "null"))
		bare := func(r *Read, _ *connection) { r.Query.Set("includeObject", "None") }
		for _, watch := range []*connection{s.from(100, answer, bare), s.from(100, answer, bare)} {
			first, _ := watch.next()
			second, _ := watch.next()
			if !strings.Contains(string(first), `"Name"`) || !strings.Contains(string(second), `"columnDefinitions":null`) || !strings.Contains(string(first), `"object":null`) {
				s.Errorf("got %s%s", first, second)
			}
		}
		s.wantFeeds(1)
	})
}

func TestOnlyWhoOpensAFeedPaysForIt(t *testing.T) {
	withScene(t, false, func(s *scene) {
		charged := 0
		counting := func(r *Read, _ *connection) {
			r.ChargeFeed = func(slices []authz.Slice, _ bool) (func(), error) {
				if charged > 0 {
					return nil, wire.Refuse(http.StatusTooManyRequests, "at its limit")
				}
				charged += len(slices)
				return func() { charged -= len(slices) }, nil
			}
		}
		first, second := s.from(100, counting), s.from(100, counting)
		another := func(r *Read, _ *connection) { r.Query.Set("labelSelector", "x") }
		wantRefusal(s.T, s.from(100, counting, another).err, http.StatusTooManyRequests)

		// A feed that only lingers makes room.
		first.cut(nil)
		second.cut(nil)
		s.pass(0)
		if watch := s.from(100, counting, another); watch.ended {
			s.Errorf("got %v", watch.err)
		}
	})
}

func TestAVersionThatNoListHandedOutIsBehindAChangeToo(t *testing.T) {
	forBothSources(t, func(s *scene) {
		s.write("a", "c", "foreign")
		s.reload(policyFor(s.read("watch", "").Shared, "a", "c"))
		s.want(s.from(101), events.GrantsChanged)
		s.want(s.from(103))
	})
}
