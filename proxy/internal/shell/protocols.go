package shell

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	webSocketProtocols  = "Sec-Websocket-Protocol"
	webSocketExtensions = "Sec-Websocket-Extensions"
	spdyProtocols       = "X-Stream-Protocol-Version"
)

// protocol is a version of the remote command protocol.
type protocol struct{ base64, statusIsJSON bool }

func protocolNamed(name string) (p protocol, known bool) {
	switch name {
	case "", "channel.k8s.io", "v2.channel.k8s.io", "v3.channel.k8s.io":
		return protocol{}, true
	case "base64.channel.k8s.io":
		return protocol{base64: true}, true
	case "v4.channel.k8s.io", "v5.channel.k8s.io":
		return protocol{statusIsJSON: true}, true
	case "v4.base64.channel.k8s.io":
		return protocol{base64: true, statusIsJSON: true}, true
	}
	return protocol{}, false
}

func isWebSocket(header http.Header) bool {
	return strings.EqualFold(header.Get("Upgrade"), "websocket")
}

func protocolHeader(header http.Header) string {
	if isWebSocket(header) {
		return webSocketProtocols
	}
	return spdyProtocols
}

// Offer takes out of a request's header the protocols and extensions that a
// Session cannot read. The answer would be too late, as it starts the command.
func Offer(header http.Header) error {
	if header.Get("Upgrade") == "" {
		return wire.Refuse(http.StatusBadRequest, "an exec or an attach needs an upgrade to websocket or SPDY/3.1")
	}
	delete(header, webSocketExtensions)
	key := protocolHeader(header)
	offered := wire.Tokens(header[key])
	if len(offered) == 0 {
		return nil
	}
	readable := slices.DeleteFunc(offered, func(name string) bool {
		_, known := protocolNamed(name)
		return !known
	})
	if len(readable) == 0 {
		return wire.Refuse(http.StatusBadRequest, "this session must be recorded, and Gatehouse reads none of the protocols that the client offers; offer v5.channel.k8s.io or v4.channel.k8s.io")
	}
	if isWebSocket(header) {
		readable = []string{strings.Join(readable, ", ")}
	}
	header[key] = readable
	return nil
}

func agreedProtocol(answer http.Header) (protocol, error) {
	name := answer.Get(protocolHeader(answer))
	agreed, known := protocolNamed(name)
	if !known || answer[webSocketExtensions] != nil {
		return protocol{}, wire.Unreadable(fmt.Errorf("it chose the protocol %q with the extensions %q, which was not offered", name, answer[webSocketExtensions]))
	}
	return agreed, nil
}
