package server

import (
	"crypto/tls"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/coalesce"
	"gatehouse.dev/gatehouse/internal/config"
)

const (
	maxHeaderBytes = 128 << 10
	// Longer than the 90 s after which client-go drops an idle connection, so
	// that the client closes first and no request races the close.
	idleTimeout = 2 * time.Minute
)

// endlessTimeout never ends. As WriteTimeout it gives each HTTP/2 stream its
// timer from the start. A deadline that is set just before a stream closes would
// otherwise make a timer that nothing stops, and that resets the closed stream.
const endlessTimeout = 20 * 365 * 24 * time.Hour

// newHTTPServer limits no request's time, which would sever healthy watches. A
// dead peer is found by pings and by writes that make no progress.
func newHTTPServer(handler http.Handler, limits config.Limits, logger *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: limits.HeaderTimeout, // bounds the TLS handshake too
		IdleTimeout:       idleTimeout,
		WriteTimeout:      endlessTimeout,
		ConnState:         coalesceHTTP2,
		ErrorLog:          log.New(&connectionLog{logger: logger, sometimes: rate.Sometimes{First: 10, Interval: time.Second}}, "", 0),
		// OPTIONS * would otherwise be answered without an audit record.
		DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: limits.StreamsPerConnection,
			MaxReadFrameSize:     64 << 10,
			// One stalled upload must not use up the connection's window.
			MaxReceiveBufferPerStream:     256 << 10,
			MaxReceiveBufferPerConnection: 4<<20 - 1,
			SendPingTimeout:               30 * time.Second,
			PingTimeout:                   30 * time.Second,
			WriteByteTimeout:              time.Minute,
		},
	}
}

// tlsConfig asks for a client certificate only while wanted says so, because
// the request makes browsers prompt.
func tlsConfig(get func(*tls.ClientHelloInfo) (*tls.Certificate, error), settings config.TLS, wanted func() bool) *tls.Config {
	plain := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: get, NextProtos: []string{"h2", "http/1.1"}}
	if settings.AEADOnly {
		// The list is for TLS 1.2. Every suite of TLS 1.3 is AEAD.
		plain.CipherSuites = []uint16{
			tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
			tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
		}
	}
	if settings.ACME != nil {
		plain.NextProtos = append(plain.NextProtos, certs.ACMEProtocol)
	}
	asking := plain.Clone()
	asking.ClientAuth = tls.RequestClientCert
	plain.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if wanted() {
			return asking, nil
		}
		return nil, nil
	}
	return plain
}

// coalesceHTTP2 is a ConnState hook. HTTP/1.1 is left alone: it writes little
// at a time, and a tunnel's last bytes must be sent however long that takes.
func coalesceHTTP2(conn net.Conn, state http.ConnState) {
	secure, ok := conn.(*tls.Conn)
	if !ok || state != http.StateActive {
		return
	}
	raw, ok := secure.NetConn().(*coalesce.Conn)
	if ok && !raw.Started() && secure.ConnectionState().NegotiatedProtocol == "h2" {
		raw.Start()
	}
}

// connectionLog receives net/http's complaints. Anyone can cause those about
// a connection, so they are sampled.
type connectionLog struct {
	logger    *slog.Logger
	sometimes rate.Sometimes
}

func (l *connectionLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	switch {
	case strings.Contains(text, "panic serving"):
		l.logger.Error("handler panicked", "error", text)
	case strings.HasSuffix(text, "EOF"), strings.HasSuffix(text, "connection reset by peer"):
		// A balancer's TCP health check looks like this.
		l.logger.Debug("connection ended early", "error", text)
	default:
		l.sometimes.Do(func() { l.logger.Info("connection failed", "error", text) })
	}
	return len(line), nil
}
