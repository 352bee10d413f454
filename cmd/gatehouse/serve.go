package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"gatehouse.dev/gatehouse/internal/server"
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy.

The configuration, and the files that it names, are reloaded when they change.
SIGHUP reloads at once and reopens the audit file. SIGTERM fails readiness and
drains. Logs go to standard error, and the audit log to standard output unless
audit.path names a file.`,
		Example: "  gatehouse serve --config gatehouse.yaml",
		Args:    cobra.NoArgs,
	}
	path, newLog := configFlag(cmd), logFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		logger, err := newLog()
		if err != nil {
			return err
		}
		klog.SetSlogLogger(logger)
		hangup := make(chan os.Signal, 1)
		signal.Notify(hangup, syscall.SIGHUP)
		defer signal.Stop(hangup)
		// A closed pipe for the audit log must refuse writes, not end the process.
		signal.Ignore(syscall.SIGPIPE)
		return server.Run(cmd.Context(), server.Options{
			ConfigPath: *path, Version: buildVersion(), Logger: logger, Stdout: cmd.OutOrStdout(), Hangup: hangup,
		})
	}
	return cmd
}

// logFlags is for the commands that keep running.
func logFlags(cmd *cobra.Command) func() (*slog.Logger, error) {
	level := cmd.Flags().String("log-level", "info", "the least severe `level` to log: debug, info, warn or error")
	format := cmd.Flags().String("log-format", "auto", "log `format`: json, text, or auto for text on a terminal")
	return func() (*slog.Logger, error) { return newLogger(cmd.ErrOrStderr(), *level, *format) }
}

func newLogger(w io.Writer, levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, fmt.Errorf("--log-level %q is not a level; use debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	file, isFile := w.(*os.File)
	onTerminal := isFile && term.IsTerminal(int(file.Fd()))
	switch {
	case format == "auto" && onTerminal:
		return slog.New(newTerminalHandler(w, level)), nil
	case format == "auto", format == "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	case format == "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q is not a format; use json, text or auto", format)
}
