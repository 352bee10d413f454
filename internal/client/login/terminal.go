package login

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Terminal is where a person is asked and told things.
type Terminal struct {
	// In is standard input. Questions are asked only if it is a terminal.
	In io.Reader
	// Err takes prompts and notices; standard output is kept for results.
	Err io.Writer
}

func (t Terminal) sayf(format string, args ...any) {
	_, _ = fmt.Fprintf(t.Err, format, args...)
}

func (t Terminal) descriptor() (int, bool) {
	file, ok := t.In.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func (t Terminal) interactive() bool {
	_, ok := t.descriptor()
	return ok
}

func (t Terminal) ask(ctx context.Context, prompt string) (string, error) {
	t.sayf("%s", prompt)
	answer, err := await(ctx, func() ([]byte, error) {
		// A terminal delivers one line to a read, so the next stays unread.
		line := make([]byte, 4096)
		n, err := t.In.Read(line)
		return line[:n], err
	})
	return strings.TrimSpace(answer), err
}

func (t Terminal) askSecret(ctx context.Context, prompt string) (string, error) {
	fd, ok := t.descriptor()
	if !ok {
		return "", errors.New("there is no terminal to ask for the password on; use --password-file")
	}
	state, err := term.GetState(fd)
	if err != nil {
		return "", fmt.Errorf("prepare the terminal: %w; use --password-file", err)
	}
	// An interrupt must not leave the terminal without its echo.
	defer func() { _ = term.Restore(fd, state) }()
	t.sayf("%s", prompt)
	defer t.sayf("\n")
	return await(ctx, func() ([]byte, error) { return term.ReadPassword(fd) })
}

// await lets an interrupt end a read of the terminal. The read itself cannot
// be cancelled, and ends with the process.
func await(ctx context.Context, read func() ([]byte, error)) (string, error) {
	var (
		line []byte
		err  error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		line, err = read()
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case <-done:
	}
	if err != nil {
		return "", fmt.Errorf("read the answer: %w", err)
	}
	return string(line), nil
}
