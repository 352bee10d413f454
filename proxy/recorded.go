package proxy

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/recording"
	"gatehouse.dev/gatehouse/proxy/internal/shell"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Recordings says where the execs and attaches of recorded members go.
type Recordings struct {
	// Dir gets one asciicast v2 file for each. Without it they are refused.
	Dir string
	// Retention is how long a file is kept after its last event. Zero means for ever.
	Retention time.Duration
	// Input keeps what the caller types, too.
	Input bool
	// MaxBytes bounds one file, and DailyBytes what one caller adds in a day:
	// 256 MiB and 2 GiB by default.
	MaxBytes   int64
	DailyBytes int64
}

func (p *Proxy) recordingSettings() recording.Settings {
	return recording.Settings(p.publisher.snapshot().Recordings)
}

// opensShell reports whether the request is an exec or an attach.
func (r *request) opensShell() bool {
	return r.RunsCommands() && (r.Subresource == "exec" || r.Subresource == "attach")
}

// mayCarryShell reports whether the request may open a shell through an aggregated
// API: its own exec, a console by any name, or another cluster's exec, attach or
// nodes/proxy, as behind Karmada's clusters/NAME/proxy. That server parses the
// path, so any segment counts.
func (r *request) mayCarryShell() bool {
	if r.APIGroup == "" || r.Subresource == "" {
		return false
	}
	if r.upgrade != "" || r.Subresource == "exec" || r.Subresource == "attach" {
		return true
	}
	segments := strings.Split(r.url.Path, "/")
	beyond := segments[slices.Index(segments, r.Subresource)+1:]
	return slices.ContainsFunc(beyond, func(segment string) bool {
		return segment == "exec" || segment == "attach" || segment == "proxy"
	})
}

// refuseUnrecordable keeps a recorded caller from the shells that the policy
// cannot tell from other requests.
func refuseUnrecordable(d *decision, req *request) error {
	if d.Record && req.mayCarryShell() {
		return wire.Refuse(http.StatusForbidden,
			"this caller's shells must be recorded, and Gatehouse cannot record one that passes through %s/%s; it records only a Pod's own exec and attach", req.Resource, req.Subresource)
	}
	return nil
}

// escapesRecording reports whether the stream was opened without the recording that d asks for.
func (s *stream) escapesRecording(d *authz.Decision) bool {
	return d.Record && !s.decision.Record && (s.request.opensShell() || s.request.mayCarryShell())
}

// forwardRecorded forwards an exec or an attach, but only once its recording is on the disk.
func (r *responder) forwardRecorded(ctx context.Context, grant *authz.Grant, target *url.URL) error {
	if r.settings.Recordings.Dir == "" {
		return wire.Refuse(http.StatusServiceUnavailable, "this session must be recorded, and the Gateway has no recordings.dir; tell Gatehouse's operator")
	}
	out := newRequest(ctx, r.request.in.Method, target, r.sender.forwardedHeader(grant), r.body)
	if err := shell.Offer(out.Header); err != nil {
		return err
	}
	file, err := r.proxy.recordings.Create(recording.Settings(r.settings.Recordings), r.describeSession(grant, target.Query()))
	if err != nil {
		return shell.Refusal(err)
	}
	answer, err := r.sender.roundTrip(out)
	if transport.NotSent(err) {
		file.Discard()
		return err
	}
	if err != nil {
		r.keepUnopened(file)
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusSwitchingProtocols {
		file.Discard()
		return r.relayAnswer(answer)
	}
	session, err := shell.New(answer.Header, file, func() string { return r.w.pointToHelp(whyEnded(ctx)) })
	if err != nil {
		r.keepUnopened(file)
		return err
	}
	if r.request.cluster != "" {
		session.DistrustServer()
	}
	r.annotateRecording()
	err = tunnel(ctx, r.w, answer, session)
	if failure := session.Close(); failure != nil {
		return failure
	}
	return err
}

// keepUnopened closes the recording of a request that may have reached the node.
// A caller could otherwise run a command without one, by hanging up in time.
func (r *responder) keepUnopened(file *recording.Recording) {
	r.annotateRecording()
	_ = file.Close("not opened, but its command may have run") // the header, which has the command, is on the disk
}

func (r *responder) annotateRecording() { r.record.Annotate("gatehouse.dev/recording", r.record.ID) }

func (r *responder) describeSession(grant *authz.Grant, query url.Values) recording.Session {
	return recording.Session{
		ID: r.record.ID, User: r.sender.caller.String(), Cluster: grant.Cluster(), Tenant: grant.Tenant(), Profile: grant.Profile(),
		Subresource: r.request.Subresource, Namespace: r.request.Namespace, Pod: r.request.Name,
		Container: query.Get("container"), Command: query["command"],
		Terminal: isSet(query["tty"]), TakesInput: isSet(query["stdin"]),
	}
}

// isSet reads a boolean parameter as the apiserver does.
func isSet(values []string) (set bool) {
	_ = runtime.Convert_Slice_string_To_bool(&values, &set, nil) // it never fails
	return set
}

func whyEnded(ctx context.Context) string {
	ended := endingOf(ctx)
	if ended == nil {
		return ""
	}
	return ended.explanation()
}
