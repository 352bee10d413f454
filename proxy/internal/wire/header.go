package wire

import (
	"net/http"
	"strings"
)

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

// BearerSubprotocol starts the subprotocol by which a browser, which cannot set
// headers on a WebSocket, sends its token.
const BearerSubprotocol = "base64url.bearer.authorization.k8s.io."

// Tokens splits the lines of a comma-separated header.
func Tokens(lines []string) []string {
	var tokens []string
	for _, line := range lines {
		for token := range strings.SplitSeq(line, ",") {
			token = strings.TrimSpace(token)
			if token != "" {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens
}
