// Package frontpage is what a browser gets at Gatehouse's address: what this is,
// and how to sign in.
//
// It trusts the configuration, and takes no text from a request. It guarantees
// that the page shows nothing that the well-known route and the TLS handshake do
// not, besides the address and helpURL, and that it runs and loads nothing.
package frontpage

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	styleText string
)

// Site is what the page describes.
type Site struct {
	URL, HelpURL string
	Offer        func() protocol.WellKnown
	// OwnCA returns nil unless Gatehouse's own CA signs the serving certificate.
	OwnCA func() *keyring.Ring
}

type page struct {
	site     Site
	template *template.Template
	policy   string
}

// New returns the page's handler.
func New(site Site) http.Handler {
	sum := sha256.Sum256([]byte(styleText))
	return &page{
		site:     site,
		template: template.Must(template.New("page").Parse(pageText)),
		policy: "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'; " +
			"img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
	}
}

// content is what the template is given.
type content struct {
	URL, HelpURL string
	Style        template.CSS
	HasPin       bool
	Commands     []block
	Kubeconfigs  []block
}

// block is text to copy. Flag, if set, ends its label.
type block struct{ Label, Flag, Text string }

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ca := p.site.OwnCA()
	if r.Header["X-Forwarded-For"] != nil {
		ca = nil // a gateway has ended TLS, so clients meet its certificate
	}
	text, err := p.render(p.site.Offer(), ca)
	if err != nil {
		http.Error(w, "Gatehouse cannot show its front page", http.StatusInternalServerError)
		return
	}
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", p.policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	_, _ = w.Write(text) // it fails only when the client has gone
}

func (p *page) render(offer protocol.WellKnown, ca *keyring.Ring) ([]byte, error) {
	shown := content{URL: p.site.URL, HelpURL: p.site.HelpURL, Style: template.CSS(styleText), HasPin: ca != nil}
	login := "gatehouse login " + client.ShellWord(p.site.URL)
	var roots []byte
	if ca != nil {
		login, roots = login+" --ca-pin "+ca.Target().ID, ca.PEM()
	}
	shown.Commands = commands(login, offer)
	for _, issuer := range offer.Logins {
		text, err := kubeloginConfig(p.site.URL, roots, issuer)
		if err != nil {
			return nil, err
		}
		shown.Kubeconfigs = append(shown.Kubeconfigs, block{Label: issuer.Source, Text: strings.TrimSpace(string(text))})
	}
	var out bytes.Buffer
	err := p.template.Execute(&out, shown)
	return out.Bytes(), err
}

// commands has one for each way in that the Gateway offers to people.
func commands(login string, offer protocol.WellKnown) (blocks []block) {
	if len(offer.Logins) > 0 {
		blocks = append(blocks, block{Label: "With your browser. Over SSH, add", Flag: "--device", Text: login})
	}
	if offer.Gateway {
		blocks = append(blocks, block{Label: "With a Kerberos ticket, if your gateway takes one", Text: login + " --negotiate"})
	}
	if offer.Password {
		blocks = append(blocks, block{Label: "With a password", Text: login + " --user NAME"})
	}
	if len(blocks) == 0 {
		blocks = append(blocks, block{Label: "With the token that you were given", Text: login + " --token-file FILE"})
	}
	return blocks
}
