package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"gatehouse.dev/gatehouse/internal/admin/auditlog"
)

// auditLogs is the value of --audit.
type auditLogs struct{ patterns []string }

// auditFlag adds --audit to a command. The purpose starts the flag's help, as
// in "learn from".
func auditFlag(cmd *cobra.Command, purpose string) *auditLogs {
	logs := &auditLogs{}
	cmd.Flags().StringArrayVar(&logs.patterns, "audit", nil,
		purpose+" this audit log `file`, plain or gzip: a name, a quoted pattern such as 'audit*', or - for standard input; repeatable")
	return logs
}

func (a *auditLogs) given() bool { return len(a.patterns) > 0 }

// read calls each for every request in the logs. On standard error it shows
// progress, if that is a terminal, and warns of what it skipped.
func (a *auditLogs) read(cmd *cobra.Command, each func(auditlog.Record)) (auditlog.Summary, error) {
	files, err := a.files()
	if err != nil {
		return auditlog.Summary{}, err
	}
	reader := auditlog.Reader{Files: files, Stdin: cmd.InOrStdin()}
	stderr, isFile := cmd.ErrOrStderr().(*os.File)
	if isFile && term.IsTerminal(int(stderr.Fd())) {
		reader.Progress = stderr
	}
	summary, err := reader.Read(cmd.Context(), each)
	if err != nil {
		return summary, err
	}
	for _, warning := range summary.Warnings() {
		warner(cmd)(warning)
	}
	return summary, nil
}

// files expands the patterns, and names each file once.
func (a *auditLogs) files() ([]string, error) {
	var files []string
	for _, pattern := range a.patterns {
		matches, err := matchingFiles(pattern)
		if err != nil {
			return nil, err
		}
		for _, file := range matches {
			if !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files, nil
}

func matchingFiles(pattern string) ([]string, error) {
	if pattern == "" {
		return nil, errors.New("--audit is empty; give a file, or - for standard input")
	}
	// expandHome passes over a flag that has several values.
	rest, inHome := strings.CutPrefix(filepath.ToSlash(pattern), "~/")
	if inHome {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("--audit starts with ~, but %w; give the whole path", err)
		}
		pattern = filepath.Join(home, rest)
	}
	_, err := os.Stat(pattern)
	if err == nil {
		return []string{pattern}, nil
	}
	matches, _ := filepath.Glob(pattern)
	if len(matches) == 0 {
		return []string{pattern}, nil // the reader says that it is absent
	}
	return matches, nil
}
