package merge

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"gatehouse.dev/gatehouse/proxy/internal/barrier"
	"gatehouse.dev/gatehouse/proxy/internal/feed"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Merger serves the narrowed reads of one cluster.
type Merger struct {
	Feeds    *feed.Hub
	Book     *barrier.Book
	bindings *bindings
	ahead    *aheadBudget
}

// New returns a Merger that needs Run, as its book does.
func New(book *barrier.Book) *Merger {
	return &Merger{Feeds: feed.NewHub(), Book: book, bindings: newBindings(book), ahead: &aheadBudget{}}
}

// Sibling is New for another cluster, whose reads draw on the same budgets.
func (m *Merger) Sibling(book *barrier.Book) *Merger {
	return &Merger{Feeds: m.Feeds.Sibling(book.Room), Book: book, bindings: newBindings(book), ahead: m.ahead}
}

// Run asks again about the namespaces that are left out, until ctx ends. It then ends the feeds.
func (m *Merger) Run(ctx context.Context) {
	defer m.Feeds.Close()
	m.bindings.run(ctx)
}

// Forward runs a read that Gatehouse passes on unread: one that needs no
// narrowing, or a list of one slice. It refuses a client whose slices were others.
func (m *Merger) Forward(ctx context.Context, r *Read, forward func() error) error {
	ticket := m.Book.Open(r.ViewKeys, barrier.LeftOut{})
	defer ticket.Close()
	version, err := r.continuesFrom()
	if err != nil {
		return err
	}
	if version != 0 {
		if err := ticket.Resume(ctx, version, r.resource()); err != nil {
			return err
		}
	}
	ticket.NoteSent(barrier.Unseen)
	if r.Request.Verb == "watch" {
		if err := ticket.Follow(r.endSoon); err != nil {
			return err
		}
	}
	return r.explainRefused(forward())
}

// continuesFrom returns the version of what the client already has, or zero.
func (r *Read) continuesFrom() (uint64, error) {
	if r.Request.Verb != "watch" {
		return r.versionOfToken()
	}
	if r.flag("sendInitialEvents") {
		return 0, nil
	}
	version, _ := strconv.ParseUint(r.Query.Get("resourceVersion"), 10, 64) // the apiserver judges any other
	return version, nil
}

// explainRefused turns the apiserver's refusal of a read's only namespaces into
// one that clients try again after.
func (r *Read) explainRefused(err error) error {
	answer, refused := errors.AsType[*wire.Answer](err)
	if refused && answer.Code == http.StatusForbidden && len(r.Slices) == 1 && r.mayLeaveOut(&r.Slices[0]) {
		return errAllRefused()
	}
	return err
}
