package access

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/httpsurl"
	"gatehouse.dev/gatehouse/internal/protocol"
)

const (
	webhookTimeout  = 10 * time.Second
	webhookAttempts = 4
	maxQueued       = 256
)

// webhook sends messages one at a time, apart from the requests that cause them.
type webhook struct {
	logger *slog.Logger
	queued chan message
}

type message struct {
	settings config.Webhook
	id, text string
}

func newWebhook(logger *slog.Logger) *webhook {
	return &webhook{logger: logger, queued: make(chan message, maxQueued)}
}

func (w *webhook) queue(m message) {
	select {
	case w.queued <- m:
	default:
		w.logger.Warn("the webhook was not told of a request for access", "id", m.id, "error", "too many messages are waiting")
	}
}

func (w *webhook) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case m := <-w.queued:
			if err := m.deliver(ctx); err != nil {
				w.logger.Warn("the webhook was not told of a request for access", "id", m.id, "error", err)
			}
		}
	}
}

// deliver returns the last attempt's error.
func (m message) deliver(ctx context.Context) (err error) {
	backoff := wait.Backoff{Duration: time.Second, Factor: 3, Steps: webhookAttempts}
	_ = wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
		err = m.post(ctx)
		return err == nil, nil
	})
	return err
}

// post keeps the address out of its errors, since its path may be the secret.
func (m message) post(ctx context.Context) error {
	address, transport, err := openWebhook(m.settings)
	if err != nil {
		return err
	}
	body, err := json.Marshal(struct {
		Text        string `json:"text"`
		Markdown    bool   `json:"mrkdwn"`
		UnfurlLinks bool   `json:"unfurl_links"`
		UnfurlMedia bool   `json:"unfurl_media"`
	}{Text: m.text})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return errors.New("its address is not a URL")
	}
	request.Header.Set("Content-Type", "application/json")
	// A transport follows no redirect.
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d", address.Host, response.StatusCode)
	}
	return nil
}

// CheckWebhook reports a webhook whose files cannot be used. It may be nil.
func CheckWebhook(settings *config.Webhook) error {
	if settings == nil {
		return nil
	}
	if _, _, err := openWebhook(*settings); err != nil {
		return fmt.Errorf("%s: webhook: %w", settings.Position, err)
	}
	return nil
}

// openWebhook reads the files afresh, so that a new secret needs no reload.
func openWebhook(settings config.Webhook) (*url.URL, *http.Transport, error) {
	if settings.URLFile != "" {
		text, err := textfile.Read(settings.URLFile)
		if err != nil {
			return nil, nil, fmt.Errorf("read urlFile: %w", err)
		}
		settings.URL = string(bytes.TrimSpace(text))
	}
	address, err := httpsurl.Parse(settings.URL)
	if err != nil {
		return nil, nil, fmt.Errorf("its address %w", err)
	}
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if settings.CAFile != "" {
		roots, err := pemfile.Read(settings.CAFile)
		if err == nil {
			trust.RootCAs, err = pemfile.Pool(roots)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("read caFile: %w", err)
		}
	}
	return address, &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true}, nil
}

// messageText puts what people wrote last, on a line of its own, so that it
// cannot pass for Gatehouse's words. Slack reads mentions and links only
// between < and >, so with those escaped it stays text.
func messageText(r protocol.AccessRequest, gatehouseURL string) string {
	what := fmt.Sprintf("%s for %s at %s", r.Grant(), protocol.ShortDuration(r.Duration()), gatehouseURL)
	var text string
	switch r.Status {
	case protocol.AccessPending:
		text = fmt.Sprintf("%s asks for %s.\nTo approve: gatehouse access approve %s\nTo deny: gatehouse access deny %[3]s", r.Requester, what, r.ID)
	case protocol.AccessEnded:
		text = fmt.Sprintf("Request %s of %s (%s) was ended%s.", r.ID, r.Requester, what, byWhom(r.EndedBy))
	default:
		text = fmt.Sprintf("Request %s of %s (%s) was %s%s.", r.ID, r.Requester, what, r.Status, byWhom(r.AnsweredBy))
	}
	text += "\nReason: " + r.Reason
	if r.Note != "" {
		text += "\nNote: " + r.Note
	}
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)
}

func byWhom(person string) string {
	if person == "" {
		return ""
	}
	return " by " + person
}
