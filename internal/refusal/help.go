package refusal

import (
	"net/http"
	"strings"
)

// PointTo returns a message that names helpURL wherever it would have sent the
// caller to an administrator. An empty helpURL changes nothing.
func PointTo(helpURL, message string) string {
	if helpURL == "" {
		return message
	}
	const statement = "only an administrator can "
	return strings.NewReplacer(
		statement, statement, // it is no advice, and so stays
		"an administrator can ", "ask at "+helpURL+" to ",
		"ask an administrator", "ask at "+helpURL,
	).Replace(message)
}

// WithHelp returns the refusal with helpURL in its message. A denial gets it
// even if it names no administrator.
func (r *Refusal) WithHelp(helpURL string) *Refusal {
	if helpURL == "" {
		return r
	}
	helped := *r
	helped.Message = PointTo(helpURL, r.Message)
	isDenial := r.Code == http.StatusUnauthorized || r.Code == http.StatusForbidden
	if isDenial && helped.Message == r.Message {
		helped.Message += "; for help, see " + helpURL
	}
	return &helped
}
