package client

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

const maxSecretBytes = 1 << 20

// ReadPassword returns the one line of a file, or of standard input. Spaces
// around it are part of it.
func ReadPassword(path string, stdin io.Reader) (string, error) {
	line, err := readLine(path, stdin)
	if err != nil {
		return "", fmt.Errorf("read the password: %w", err)
	}
	return line, nil
}

// ReadToken returns the one token in a file, or on standard input.
func ReadToken(path string, stdin io.Reader) (string, error) {
	line, err := readLine(path, stdin)
	if err == nil {
		line, err = ParseToken(line)
	}
	if err != nil {
		return "", fmt.Errorf("read the token: %w", err)
	}
	return line, nil
}

// ParseToken trims a token, and refuses text that cannot be one.
func ParseToken(text string) (string, error) {
	token := strings.TrimSpace(text)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", errors.New("a token is one word of ASCII; give the token alone")
	}
	return token, nil
}

func readLine(path string, stdin io.Reader) (string, error) {
	name, source := "standard input", stdin
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			// People do pass the secret where its file's name belongs.
			if failure, ok := errors.AsType[*fs.PathError](err); ok && !strings.ContainsAny(path, `/\`) {
				return "", fmt.Errorf("%w; give the name of a file that holds the secret, or - for standard input", failure.Err)
			}
			return "", err
		}
		defer file.Close()
		name, source = path, file
	}
	data, err := io.ReadAll(io.LimitReader(source, maxSecretBytes))
	if err == nil {
		data, err = textfile.Normalize(data)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	line := strings.Trim(string(data), "\n")
	switch {
	case line == "":
		return "", fmt.Errorf("%s is empty; check the command that wrote it", name)
	case strings.Contains(line, "\n"):
		return "", fmt.Errorf("%s has several lines; it must hold the secret alone", name)
	}
	return line, nil
}
