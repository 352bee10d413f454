package server

import (
	"context"
	"os"
)

// answerRotations lets `gatehouse rotate` see this replica, under a name that a restart keeps.
func (s *server) answerRotations(ctx context.Context) error {
	host, _ := os.Hostname() // the address alone still names it
	s.sources.Authority().Keys().Answer(ctx, host+" ("+s.current.Load().spec.Listen+")")
	return nil
}
