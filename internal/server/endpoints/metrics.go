package endpoints

import (
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/server/sources/htpasswd"
)

// maxPasswordSeries bounds the users named in the password metric. Further
// ones are counted under an empty name, which no user has.
const maxPasswordSeries = 1000

type metrics struct {
	requests, passwords *prometheus.CounterVec

	mu            sync.Mutex
	passwordUsers map[passwordUser]bool
}

type passwordUser struct{ source, name string }

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_credential_requests_total", Help: "Requests to the token, enroll and renew routes, by result.",
		}, []string{"route", "result"}),
		passwords: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_password_logins_total", Help: "Passwords exchanged for tokens, by the user who still has one.",
		}, []string{"source", "user"}),
		passwordUsers: map[passwordUser]bool{},
	}
}

func (m *metrics) count(route string, status int) {
	result := "refused"
	switch status {
	case http.StatusOK:
		result = "issued"
	case http.StatusTooManyRequests:
		result = "limited"
	case http.StatusServiceUnavailable:
		result = "unavailable"
	}
	m.requests.WithLabelValues(route, result).Inc()
}

func (m *metrics) passwordUsed(id *authn.Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	user := passwordUser{id.Source, id.User}
	if !m.passwordUsers[user] && len(m.passwordUsers) >= maxPasswordSeries {
		user.name = ""
	}
	m.passwordUsers[user] = true
	m.passwords.WithLabelValues(user.source, user.name).Inc()
}

// ForgetRemovedUsers drops the metrics of those who no longer have a password.
// Call it after each reload.
func (h *Handler) ForgetRemovedUsers() {
	files := map[string]*htpasswd.File{}
	for _, source := range h.sources.Active().PasswordSources() {
		files[source.Name] = source.File
	}
	m := h.metrics
	m.mu.Lock()
	defer m.mu.Unlock()
	for user := range m.passwordUsers {
		file := files[user.source]
		if file == nil || (user.name != "" && file.Entry(user.name) == nil) {
			delete(m.passwordUsers, user)
			m.passwords.DeleteLabelValues(user.source, user.name)
		}
	}
}
