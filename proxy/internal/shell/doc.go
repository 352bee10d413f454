// Package shell relays an exec or an attach frame by frame, over WebSocket or
// SPDY, and records each piece before it passes it on.
//
// It trusts neither end. Whatever it cannot read, or cannot record, ends the
// session, and the client is then sent the reason as the command's error.
package shell
