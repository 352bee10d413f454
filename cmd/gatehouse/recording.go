package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/recording"
)

func newRecordingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "recording",
		Short:   "List and play recorded execs and attaches",
		Example: "  gatehouse recording list",
	}
	cmd.AddCommand(newRecordingListCommand(), newRecordingPlayCommand())
	return cmd
}

// recordingsFlags returns a function that finds the directory of the recordings.
func recordingsFlags(cmd *cobra.Command) func() (string, error) {
	path := configFlag(cmd)
	dir := cmd.Flags().String("dir", "", "read this `directory` in place of the Gateway's recordings.dir")
	return func() (string, error) {
		if *dir != "" {
			_, err := os.Stat(*dir)
			return *dir, err
		}
		cfg, err := config.Load(*path)
		if err != nil {
			return "", err
		}
		if cfg.Gateway.Spec.Recordings.Dir == "" {
			return "", errors.New("the Gateway has no recordings.dir, so it records nothing; set that, or give --dir")
		}
		return cfg.Gateway.Spec.Recordings.Dir, nil
	}
}

func newRecordingListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the recordings, oldest first",
		Long: `List the recordings, oldest first. A recording's ID is the audit ID of its request.
One without an outcome is still open, or Gatehouse crashed during it.`,
		Example: "  gatehouse recording list --user corp:alice",
		Args:    cobra.NoArgs,
	}
	findDir, output := recordingsFlags(cmd), listOutputFlag(cmd)
	user := cmd.Flags().String("user", "", "list only this caller's: a `name`, or SOURCE:NAME")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := findDir()
		if err != nil {
			return err
		}
		infos, err := recording.List(dir, warner(cmd))
		if err != nil {
			return err
		}
		infos = slices.DeleteFunc(infos, func(info recording.Info) bool {
			_, name, _ := strings.Cut(info.User, ":")
			return *user != "" && *user != info.User && *user != name
		})
		const header = "ID\tSTARTED\tLENGTH\tBYTES\tUSER\tTENANT\tPOD\tOUTCOME\tCOMMAND"
		return printByCluster(cmd.OutOrStdout(), *output, infos, header, "TENANT", recordingCells, func(info recording.Info) string { return info.Cluster })
	}
	return cmd
}

func recordingCells(info recording.Info) []string {
	var words []string
	for _, word := range info.Command {
		words = append(words, client.ShellWord(word))
	}
	length := time.Duration(info.Seconds * float64(time.Second)).Round(time.Second)
	return printableCells([]string{
		info.ID, tableTime(info.Started), length.String(), strconv.FormatInt(info.Bytes, 10), info.User, info.Tenant,
		info.Namespace + "/" + info.Pod, shorten(info.Outcome, 40), shorten(cmp.Or(strings.Join(words, " "), "("+info.Subresource+")"), 80),
	})
}

// printableCells keeps other people's text from steering the terminal, or adding a row.
func printableCells(cells []string) []string {
	for i, cell := range cells {
		cells[i] = printable.Line(cell)
	}
	return cells
}

func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}

func newRecordingPlayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "play ID",
		Short: "Show what a recorded session showed",
		Long: `Show what a recorded session showed. On a terminal it plays at the recorded pace,
without the escape sequences that do more than draw. To a file or a pipe it writes
the exact bytes at once. Standard error says how the session ended, and what was
left out.`,
		Example: `  gatehouse recording play 6f1c2a9e-3b7d-4c58-9a41-0d2e8f5b7c13 --speed 2
  gatehouse recording play 6f1c2a9e-3b7d-4c58-9a41-0d2e8f5b7c13 | grep -a DROP`,
		Args: cobra.ExactArgs(1),
	}
	findDir := recordingsFlags(cmd)
	speed := cmd.Flags().Float64("speed", 1, "play this many `times` as fast")
	maxPause := cmd.Flags().Duration("max-pause", 2*time.Second, "shorten longer silences to this `duration`; 0s keeps them")
	input := cmd.Flags().Bool("input", false, "show what was typed in place of the output")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !(*speed > 0) || *maxPause < 0 {
			return errors.New("--speed must be more than zero, and --max-pause cannot be negative")
		}
		dir, err := findDir()
		if err != nil {
			return err
		}
		reader, err := recording.Open(dir, args[0])
		if err != nil {
			return err
		}
		defer reader.Close()
		player := recording.Player{Kind: recording.Output, Speed: *speed, MaxPause: *maxPause}
		if *input {
			if !reader.Session().InputKept {
				return errors.New("the recording has no input; either the session took none, or recordings.input was off")
			}
			player.Kind = recording.Input
		}
		markers, err := play(cmd.Context(), player, reader, cmd.OutOrStdout())
		if errors.Is(err, context.Canceled) {
			return exitError{code: 130}
		}
		if err != nil {
			return err
		}
		printMarkers(cmd, markers)
		return nil
	}
	return cmd
}

func play(ctx context.Context, player recording.Player, reader *recording.Reader, out io.Writer) ([]recording.Event, error) {
	file, isFile := out.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		player.Speed = 0
		return player.Play(ctx, reader, out)
	}
	screen := recording.NewScreen(out)
	markers, err := player.Play(ctx, reader, screen)
	return markers, cmp.Or(err, screen.Close())
}

func printMarkers(cmd *cobra.Command, markers []recording.Event) {
	ended := false
	for _, marker := range markers {
		_, ended = marker.Outcome()
		cmd.PrintErrf("[%s] %s\n", marker.At.Round(time.Second), printable.Line(string(marker.Data)))
	}
	if !ended {
		cmd.PrintErrln("The recording has no end: its session is still open, or Gatehouse crashed or ran out of disk during it.")
	}
}
