package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/authz"
)

// maxAnswer bounds an answer that is held in memory: several times the
// largest object, as JSON is longer than what etcd stores.
const maxAnswer = 16 << 20

// ErrLongAnswer is the cause of the refusal for an answer that is not held.
var ErrLongAnswer = errors.New("the answer is too large to hold")

// Call is a request that Gatehouse makes on a caller's behalf. It sets its own
// Accept, since the caller's could reduce an answer to less than a check needs.
type Call struct {
	As          *authz.Grant
	Method      string
	Path        string
	Query       url.Values
	Accept      string
	ContentType string
	Body        []byte
	// Lookup marks a read that Gatehouse needs for itself, and that is no part
	// of what the caller asked for.
	Lookup bool
}

// Sender makes a call as its grant. Its errors are Refusals.
type Sender func(context.Context, Call) (*http.Response, error)

// Answer is a whole response. As an error, it is the apiserver's own refusal
// and is relayed to the caller.
type Answer struct {
	Code   int
	Header http.Header
	Body   []byte
}

func (a *Answer) Error() string { return fmt.Sprintf("the apiserver answered %d", a.Code) }

// OK reports a 2xx status.
func (a *Answer) OK() bool { return a.Code/100 == 2 }

// Write relays the answer.
func (a *Answer) Write(w http.ResponseWriter) {
	CopyHeader(w.Header(), a.Header)
	w.Header().Del("Content-Length")
	w.WriteHeader(a.Code)
	_, _ = w.Write(a.Body) // only a client that has left can fail this
}

// Fetch makes a call and reads its answer, whatever the status.
func (send Sender) Fetch(ctx context.Context, call Call) (*Answer, error) {
	response, err := send(ctx, call)
	if err != nil {
		return nil, err
	}
	return ReadAnswer(response)
}

// Open makes a call and returns its response if that is 200. Any other is
// returned as an *Answer.
func (send Sender) Open(ctx context.Context, call Call) (*http.Response, error) {
	response, err := send(ctx, call)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	answer, err := ReadAnswer(response)
	if err != nil {
		return nil, err
	}
	return nil, answer
}

// ReadAnswer reads a response whole, and closes it. If the response's reader
// fails with a Refusal, so does ReadAnswer.
func ReadAnswer(response *http.Response) (*Answer, error) {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return nil, refusal
	}
	if err != nil {
		return nil, Unreadable(err)
	}
	if len(body) > maxAnswer {
		return nil, Refuse(http.StatusBadGateway, "the apiserver's answer is larger than the %d MiB that Gatehouse holds to check a request", maxAnswer>>20).Because(ErrLongAnswer)
	}
	return &Answer{Code: response.StatusCode, Header: response.Header, Body: body}, nil
}

// CopyHeader copies the headers that are not about one connection.
func CopyHeader(to, from http.Header) {
	for key, values := range from {
		switch key {
		case "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
			"Te", "Trailer", "Transfer-Encoding", "Upgrade":
		default:
			to[key] = values
		}
	}
	for _, name := range Tokens(from["Connection"]) {
		to.Del(name)
	}
}

// Tokens splits the lines of a comma-separated header.
func Tokens(lines []string) []string {
	var tokens []string
	for _, line := range lines {
		for token := range strings.SplitSeq(line, ",") {
			if token = strings.TrimSpace(token); token != "" {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens
}

// Path returns the path of a resource's collection in a namespace, or of the
// object and subresource that follow.
func Path(req *authz.Request, namespace string, rest ...string) string {
	parts := []string{"/api", req.APIVersion}
	if req.APIGroup != "" {
		parts = []string{"/apis", req.APIGroup, req.APIVersion}
	}
	if namespace != "" && (req.APIGroup != "" || req.Resource != "namespaces") {
		parts = append(parts, "namespaces", namespace)
	}
	return strings.Join(slices.Concat(parts, []string{req.Resource}, rest), "/")
}

// SliceCall returns the read of one slice. The query's selectors must have
// been through Canonical, so that joining them on can only narrow the slice.
func SliceCall(req *authz.Request, slice *authz.Slice, query url.Values, accept string) Call {
	query = maps.Clone(query)
	// Of two names RBAC would judge whichever sorts first, so the same empty
	// answer is asked for by the slice's name alone.
	if slice.Name != "" {
		if asked, named := exactName(query.Get("fieldSelector")); named && asked != slice.Name {
			query.Set("fieldSelector", fields.OneTermNotEqualSelector("metadata.name", slice.Name).String())
		}
	}
	for key, own := range map[string]string{"labelSelector": slice.Labels, "fieldSelector": slice.Fields} {
		if joined := and(own, query.Get(key)); joined != "" {
			query.Set(key, joined)
		}
	}
	return Call{As: slice.Grant, Method: http.MethodGet, Path: Path(req, slice.Namespace), Query: query, Accept: accept}
}

func exactName(fieldSelector string) (name string, found bool) {
	selector, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return "", false
	}
	return selector.RequiresExactMatch("metadata.name")
}

// Canonical returns a collection's query with one value for each key, as the
// apiserver reads it, and its selectors parsed and written out again.
func Canonical(req *authz.Request, query url.Values) (url.Values, error) {
	canonical := url.Values{}
	for key := range query {
		canonical.Set(key, query.Get(key))
	}
	byLabel, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		return nil, Refuse(http.StatusBadRequest, "the label selector is not valid: %v", err)
	}
	byField, err := fields.ParseSelector(query.Get("fieldSelector"))
	if err != nil {
		return nil, Refuse(http.StatusBadRequest, "the field selector is not valid: %v", err)
	}
	// The decision rests on this name, and an old-style watch has it in the path.
	byName := ""
	if name, _ := byField.RequiresExactMatch("metadata.name"); req.Name != "" && name != req.Name {
		byName = fields.OneTermEqualSelector("metadata.name", req.Name).String()
	}
	for key, text := range map[string]string{"labelSelector": byLabel.String(), "fieldSelector": and(byName, byField.String())} {
		if canonical.Del(key); text != "" {
			canonical.Set(key, text)
		}
	}
	if req.Verb == "watch" {
		canonical.Set("watch", "true")
	} else {
		canonical.Del("watch")
	}
	return canonical, nil
}

func and(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}
