package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/printable"
)

// terminalHandler is the text format for a person. A record's error goes on
// lines of its own, where it needs no escaping of quotes and line breaks.
type terminalHandler struct {
	slog.Handler
	w  io.Writer
	mu *sync.Mutex
}

func newTerminalHandler(w io.Writer, level slog.Level) terminalHandler {
	return terminalHandler{slog.NewTextHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: timeOfDay}), w, new(sync.Mutex)}
}

func (h terminalHandler) Handle(ctx context.Context, record slog.Record) error {
	head, cause := slog.NewRecord(record.Time, record.Level, record.Message, record.PC), ""
	for attr := range record.Attrs {
		if attr.Key == "error" {
			cause = attr.Value.Resolve().String()
		} else {
			head.AddAttrs(attr)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.Handler.Handle(ctx, head); err != nil {
		return err
	}
	// The indent keeps another party's text from passing for a record.
	for line := range strings.Lines(cause) {
		if _, err := fmt.Fprintf(h.w, "    %s\n", printable.Line(strings.TrimSuffix(line, "\n"))); err != nil {
			return err
		}
	}
	return nil
}

func (h terminalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return terminalHandler{h.Handler.WithAttrs(attrs), h.w, h.mu}
}

func (h terminalHandler) WithGroup(name string) slog.Handler {
	return terminalHandler{h.Handler.WithGroup(name), h.w, h.mu}
}

func timeOfDay(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
		return slog.String(slog.TimeKey, attr.Value.Time().Format(time.TimeOnly))
	}
	return attr
}
