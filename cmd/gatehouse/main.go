// Command gatehouse is an authenticating proxy in front of a Kubernetes
// apiserver, and the tools that set it up and log in to it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/google/uuid"

	"gatehouse.dev/gatehouse/internal/printable"
)

func main() {
	// Each request gets an audit ID. This is not safe to call once goroutines run.
	uuid.EnableRandPool()
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// After the first signal the default handling returns, so that a second
	// one ends a slow drain or a prompt.
	context.AfterFunc(ctx, stop)

	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{code: 1, err: err}
	}
	if exit.err != nil {
		printError(os.Stderr, err)
	}
	return exit.code
}

// printError takes an error for another party's text, since it may quote a cluster's answer.
func printError(w io.Writer, err error) {
	fmt.Fprintln(w, "gatehouse:", printable.Text(err.Error()))
}

// exitError ends a command with a chosen status. With a nil err nothing more
// is printed, because the command has said it all.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}
