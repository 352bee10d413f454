package endpoints

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

const maxBodyBytes = 64 << 10

// route is one row of the table.
type route struct {
	method string
	caller authentication
	serve  func(http.ResponseWriter, *request) error
	// metric, if set, is the route's label in gatehouse_credential_requests_total.
	metric string
}

// table returns every route, by its path.
func (h *Handler) table() map[string]route {
	return map[string]route{
		protocol.WellKnownPath: {method: http.MethodGet, caller: anybody, serve: inJSON(wellKnown)},
		protocol.TokenPath:     {method: http.MethodPost, caller: byPasswordOrGateway, serve: inJSON(h.token), metric: "token"},
		protocol.EnrollPath:    {method: http.MethodPost, caller: byJoinToken, serve: inJSON(h.enroll), metric: "enroll"},
		protocol.RenewPath:     {method: http.MethodPost, caller: byAnySource, serve: inJSON(h.renew), metric: "renew"},
		protocol.KeysPath:      {method: http.MethodPost, caller: byAnySource, serve: inJSON(h.keys)},
	}
}

// request is what a route's handler gets.
type request struct {
	*http.Request
	// set is the one Set that the whole request is served by.
	set    *sources.Set
	record *audit.Record
	caller caller
}

// commit writes the audit record ahead of the credential that it describes.
func (r *request) commit() error {
	if err := r.record.Commit(); err != nil {
		return unavailable("the audit log cannot be written, so nothing is issued; try again later", err)
	}
	return nil
}

// Handler serves the routes.
type Handler struct {
	sources *sources.Manager
	routes  map[string]route
	logger  *slog.Logger
	metrics *metrics
	guesses *guessLimiter
	// renewals are limited for each enrollment, and tokens for each user.
	renewals, tokens *ration.Limiter
	keyQuestions     keyQuestions
	// outageLog spaces the lines that requests can cause.
	outageLog rate.Sometimes
}

// New returns a Handler that answers 503 until the manager is ready. The logger
// and the registerer may be nil.
func New(manager *sources.Manager, logger *slog.Logger, registerer prometheus.Registerer) *Handler {
	h := &Handler{
		sources:   manager,
		logger:    cmp.Or(logger, slog.New(slog.DiscardHandler)),
		metrics:   newMetrics(registerer),
		guesses:   newGuessLimiter(),
		renewals:  ration.NewLimiter(time.Second, 30),
		tokens:    ration.NewLimiter(500*time.Millisecond, 200),
		outageLog: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	h.keyQuestions = newKeyQuestions()
	h.routes = h.table()
	return h
}

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Pragma", "no-cache")
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	route, found := h.routes[r.URL.Path]
	if !found {
		h.refuse(w, r, &refusal.Refusal{Code: http.StatusNotFound, OAuthCode: codeInvalidRequest,
			Message: "Gatehouse has no such route; check the address, and that the client is not newer than the server"})
		return
	}
	status := http.StatusOK
	if err := h.serve(w, r, route); err != nil {
		status = h.refuse(w, r, err)
	}
	if route.metric != "" {
		h.metrics.count(route.metric, status)
	}
}

// serve writes no body if it returns an error.
func (h *Handler) serve(w http.ResponseWriter, r *http.Request, route route) error {
	headOfGet := r.Method == http.MethodHead && route.method == http.MethodGet
	switch {
	case r.Method != route.method && !headOfGet:
		w.Header().Set("Allow", route.method)
		return &refusal.Refusal{Code: http.StatusMethodNotAllowed, OAuthCode: codeInvalidRequest, Message: "use " + route.method + " on this route"}
	case !h.sources.Ready():
		return sources.NotReady()
	case len(r.Header["Authorization"]) > 1:
		return badRequest("the request has more than one Authorization header; send one")
	}
	req := &request{Request: r, set: h.sources.Active(), record: audit.FromContext(r.Context())}
	var err error
	req.caller, err = h.authenticate(req, route.caller)
	if err != nil {
		return err
	}
	return route.serve(w, req)
}

func wellKnown(r *request) (protocol.WellKnown, error) {
	answer := r.set.WellKnown()
	answer.Cluster = r.PathValue(protocol.ClusterValue)
	return answer, nil
}

// inJSON answers with what handle returns.
func inJSON[T any](handle func(*request) (T, error)) func(http.ResponseWriter, *request) error {
	return func(w http.ResponseWriter, r *request) error {
		answer, err := handle(r)
		if err != nil {
			return err
		}
		writeJSON(w, http.StatusOK, answer)
		return nil
	}
}

// refuse answers with err, and returns the status. It sends no Basic challenge:
// a browser would ask for the password, keep it, and send it to the API.
func (h *Handler) refuse(w http.ResponseWriter, r *http.Request, err error) int {
	answer := asRefusal(err).WithHelp(h.sources.HelpURL())
	if answer.Code == http.StatusServiceUnavailable && answer.Cause != nil {
		h.outageLog.Do(func() {
			h.logger.Error("cannot issue a credential", "route", r.URL.Path, "error", answer.Cause)
		})
	}
	answer.SetRetryAfter(w.Header())
	if record := audit.FromContext(r.Context()); record != nil {
		record.Refusal = answer.Message
	}
	writeJSON(w, answer.Code, protocol.Error{Code: answer.OAuthCode, Description: answer.Message})
	return answer.Code
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only when the client has gone
}
