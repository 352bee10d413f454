package recording

import (
	"context"
	"errors"
	"io"
	"time"
)

// Player writes out what a recording holds.
type Player struct {
	// Kind is Output or Input.
	Kind Kind
	// Speed multiplies the recording's pace. Zero means no waiting.
	Speed float64
	// MaxPause shortens longer silences, unless it is zero.
	MaxPause time.Duration
}

// Play writes the events of the player's kind to out, and returns the markers.
func (p Player) Play(ctx context.Context, r *Reader, out io.Writer) (markers []Event, err error) {
	var previous time.Duration
	for {
		event, err := r.Next()
		if errors.Is(err, io.EOF) {
			return markers, nil
		}
		if err != nil {
			return markers, err
		}
		if event.Kind == Marker {
			markers = append(markers, event)
		}
		if event.Kind != p.Kind {
			continue
		}
		if err := p.pause(ctx, event.At-previous); err != nil {
			return markers, err
		}
		previous = event.At
		if _, err := out.Write(event.Data); err != nil {
			return markers, err
		}
	}
}

func (p Player) pause(ctx context.Context, silence time.Duration) error {
	if p.Speed == 0 {
		return ctx.Err()
	}
	silence = time.Duration(float64(silence) / p.Speed)
	if p.MaxPause > 0 {
		silence = min(silence, p.MaxPause)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(silence):
		return nil
	}
}
