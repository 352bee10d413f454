package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

const maxAnswerBytes = 4 << 20

// Server is one Gatehouse.
type Server struct {
	// URL is its address, as ParseURL spells it.
	URL string
	// Roots are the PEM roots that it is verified with; nil means the system's.
	Roots     []byte
	transport *http.Transport
}

// Route holds a kubeconfig's settings for reaching a server.
type Route struct {
	// ServerName is the name to verify instead of the URL's host.
	ServerName string
	// ProxyURL replaces HTTPS_PROXY.
	ProxyURL string
}

// New prepares to call the Gatehouse at an address that ParseURL returned.
func New(address string, roots []byte, route Route) (*Server, error) {
	transport, err := newTransport(roots)
	if err != nil {
		return nil, err
	}
	transport.TLSClientConfig.ServerName = route.ServerName
	if route.ProxyURL != "" {
		proxy, err := url.Parse(route.ProxyURL)
		if err != nil {
			return nil, errors.New("the cluster's proxy-url is not a URL; correct the kubeconfig")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	return &Server{URL: address, Roots: roots, transport: transport}, nil
}

// Credential is what a request presents. The zero value presents nothing.
type Credential struct {
	// Authorization is the header's whole value.
	Authorization string
	// Certificate is a client certificate and its key.
	Certificate *tls.Certificate
}

// Bearer presents a token.
func Bearer(token string) Credential { return Credential{Authorization: "Bearer " + token} }

// WellKnown asks how to sign in.
func (s *Server) WellKnown(ctx context.Context) (*protocol.WellKnown, error) {
	return call[protocol.WellKnown](ctx, s, Credential{}, protocol.WellKnownPath, "", nil)
}

// AsksForCertificate reports whether a client certificate can be presented at
// all. Gatehouse asks for one whenever it could use it; a gateway that ends TLS seldom does.
func (s *Server) AsksForCertificate(ctx context.Context) (bool, error) {
	var asked atomic.Bool
	probe := &Server{URL: s.URL, transport: s.transport.Clone()}
	probe.transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		asked.Store(true)
		return &tls.Certificate{}, nil
	}
	_, err := probe.WellKnown(ctx)
	return asked.Load(), err
}

// RootsInUse returns, as PEM, those of the roots that the server's certificate comes from.
func (s *Server) RootsInUse(ctx context.Context) ([]byte, error) {
	var chains atomic.Pointer[[][]*x509.Certificate]
	probe := &Server{URL: s.URL, Roots: s.Roots, transport: s.transport.Clone()}
	probe.transport.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
		chains.Store(&state.VerifiedChains)
		return nil
	}
	if _, err := probe.WellKnown(ctx); err != nil {
		return nil, err
	}
	var roots []*x509.Certificate
	for _, chain := range *chains.Load() {
		roots = append(roots, chain[len(chain)-1])
	}
	return certutil.EncodeCertificates(roots...)
}

// WhoAmI asks whose credential this is.
func (s *Server) WhoAmI(ctx context.Context, credential Credential) (*protocol.WhoAmI, error) {
	who, err := call[protocol.WhoAmI](ctx, s, credential, protocol.WhoAmIPath, "", nil)
	if err == nil && who.User == "" {
		return nil, s.notGatehouse(protocol.WhoAmIPath)
	}
	return who, err
}

// Token exchanges a password, or a credential that a gateway in front
// understands, for a bearer token.
func (s *Server) Token(ctx context.Context, credential Credential, form url.Values) (*protocol.TokenResponse, error) {
	body := "grant_type=client_credentials"
	if len(form) > 0 {
		body += "&" + form.Encode()
	}
	token, err := call[protocol.TokenResponse](ctx, s, credential, protocol.TokenPath, "application/x-www-form-urlencoded", []byte(body))
	if err == nil && token.AccessToken == "" {
		return nil, s.notGatehouse(protocol.TokenPath)
	}
	return token, err
}

// Enroll asks protocol.EnrollPath or protocol.RenewPath for a machine's credential.
func (s *Server) Enroll(ctx context.Context, path string, credential Credential, request protocol.EnrollRequest) (*protocol.EnrollResponse, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return call[protocol.EnrollResponse](ctx, s, credential, path, "application/json", body)
}

// call posts the body, or gets the path when there is none.
func call[T any](ctx context.Context, s *Server, credential Credential, path, contentType string, body []byte) (*T, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "gatehouse")
	if body != nil {
		request.Header.Set("Content-Type", contentType)
	}
	if credential.Authorization != "" {
		request.Header.Set("Authorization", credential.Authorization)
	}
	transport := s.transport
	if credential.Certificate != nil {
		transport = transport.Clone()
		// Certificates would be withheld if the server named other CAs.
		transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return credential.Certificate, nil
		}
	}
	response, err := strict(transport).Do(request)
	if err != nil {
		return nil, unreachable(s.URL, s.Roots, err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return nil, unreachable(s.URL, s.Roots, err)
	}
	var answer T
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, s.notGatehouse(path)
	case response.StatusCode != http.StatusOK:
		return nil, newRefusal(s.URL, response.StatusCode, data)
	case json.Unmarshal(data, &answer) != nil:
		return nil, s.notGatehouse(path)
	}
	return &answer, nil
}

func (s *Server) notGatehouse(path string) error {
	return fmt.Errorf("%s%s does not answer as Gatehouse does; check the address, including its path", s.URL, path)
}

func unreachable(server string, roots []byte, err error) error {
	remedy := "check the address, the network and HTTPS_PROXY"
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		remedy = "use a name that its certificate lists, or have this one added to publicURL or tls.names"
	} else if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && len(roots) > 0 {
		remedy = "the CA that was given is not this server's; check the address, and get its --ca-file or --ca-pin from its administrator"
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		remedy = "have its certificate renewed, or correct this machine's clock"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		remedy = "give its CA with --ca-file or --ca-pin, which its administrator has"
	}
	return fmt.Errorf("reach %s: %w; %s", server, err, remedy)
}

// Refusal is a server's answer other than success.
type Refusal struct {
	// Status is the HTTP status code.
	Status  int
	message string
}

func (r *Refusal) Error() string { return r.message }

// Unauthorized reports whether the server refused the credential itself, as
// opposed to being unable to judge it.
func Unauthorized(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Status == http.StatusUnauthorized
}

// newRefusal understands OAuth errors and Kubernetes' Status. Any other body,
// such as a gateway's error page, is left out.
func newRefusal(server string, status int, body []byte) *Refusal {
	var answer struct {
		protocol.Error
		Message string `json:"message"`
	}
	_ = json.Unmarshal(body, &answer)
	message := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", server, status, http.StatusText(status)))
	if reason := cmp.Or(answer.Description, answer.Message, answer.Code); reason != "" {
		message += ": " + printable.Line(reason)
	}
	// Gatehouse always gives a cause. These are an apiserver's words for a
	// token that it does not know, and for a caller without one.
	if answer.Message == "Unauthorized" || strings.Contains(answer.Message, `"system:anonymous" cannot`) {
		message += "; that is how an apiserver answers, so check that this is Gatehouse's address"
	}
	return &Refusal{Status: status, message: message}
}
