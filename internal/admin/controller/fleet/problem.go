package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/workload"
)

// The reasons of a Report.
const (
	ReasonReady         = "Ready"
	ReasonNoSecret      = "NoSecret"
	ReasonSecretFailed  = "SecretFailed"
	ReasonRefused       = "KubeconfigRefused"
	ReasonUnreachable   = "Unreachable"
	ReasonUnauthorized  = "Unauthorized"
	ReasonInUse         = "InUse"
	ReasonInstallFailed = "InstallFailed"
	ReasonBadToken      = "BadToken"
)

// Reasons returns them all.
func Reasons() []string {
	return []string{
		ReasonReady, ReasonNoSecret, ReasonSecretFailed, ReasonRefused, ReasonUnreachable,
		ReasonUnauthorized, ReasonInUse, ReasonInstallFailed, ReasonBadToken,
	}
}

// problem is why a cluster is not ready.
type problem struct {
	// reason and text are for its status.
	reason, text string
	// detail may have what the cluster has said, and is only for the log.
	detail error
}

func newProblem(reason, text string) error { return &problem{reason: reason, text: text} }

func (p *problem) Error() string {
	if p.detail != nil {
		return p.detail.Error()
	}
	return p.text
}

// asProblem puts the error of a visit, which may be nil, into the words of a status.
func asProblem(err error) error {
	if _, isProblem := errors.AsType[*problem](err); isProblem || err == nil {
		return err
	}
	reason, cause := causeOf(err)
	return &problem{reason, cause, err}
}

// failedTo is asProblem for one write.
func failedTo(action string, err error) error {
	_, cause := causeOf(err)
	return &problem{ReasonInstallFailed, "cannot " + action + ": " + cause, fmt.Errorf("%s: %w", action, err)}
}

// explain returns what a status may say of a round's error.
func explain(err error) (reason, text string) {
	p, _ := errors.AsType[*problem](asProblem(err))
	return p.reason, p.text
}

// causeOf tells little apart, since whoever writes a kubeconfig could otherwise
// explore the allowed addresses through a status. A closed port, a silent one
// and one that has another certificate look alike.
func causeOf(err error) (reason, text string) {
	const seeLog = "; the controller's log has more"
	_, noAnswer := errors.AsType[*url.Error](err)
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case errors.Is(err, workload.ErrNotAllowed):
		return ReasonRefused, "its server's name leads to an address that the Gateway's workloadClusters.allowedServers does not allow"
	case errors.Is(err, errTooMuch):
		return ReasonUnreachable, errTooMuch.Error()
	case noAnswer, errors.Is(err, context.DeadlineExceeded):
		return ReasonUnreachable, "it does not answer in time, or not with a certificate from the kubeconfig's CA" + seeLog
	case !answered:
	case status.ErrStatus.Code == http.StatusUnauthorized:
		return ReasonUnauthorized, "it does not accept the administrator's credential"
	case status.ErrStatus.Code == http.StatusForbidden:
		return ReasonUnauthorized, "it forbids the administrator's request" + seeLog
	}
	return ReasonUnreachable, "it answers with an error, or not as an apiserver does" + seeLog
}

// shorten makes another party's text fit for one line of a log or a status.
func shorten(text string) string {
	const longest = 400
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return printable.Line(text)
}
