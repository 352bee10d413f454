package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

// BinaryEnv names the variable that points the testbed at a gatehouse binary
// built elsewhere, such as one with the FIPS module.
const BinaryEnv = "GATEHOUSE_BINARY"

// RaceBinaryEnv names one with the race detector, for the commands that keep
// running. It takes five times as long to start, and tests run hundreds of the others.
const RaceBinaryEnv = "GATEHOUSE_RACE_BINARY"

// Root returns the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "tools.txt")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the testbed needs the Gatehouse checkout; run it from inside one")
}

// Tool returns the path of a program listed in hack/tools.txt, fetching it if it is missing.
func Tool(name string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	cmd := exec.Command(filepath.Join(root, "hack", "tool"), name)
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("fetch %s: %w", name, err)
	}
	return strings.TrimSpace(string(path)), nil
}

// Need returns the path of a program, or of a file given by its absolute path,
// that comes from a system package. Where it is missing the test is skipped,
// except with CI=true, where it fails: add the package to .ci/packages.
func Need(t testing.TB, program, debianPackage string) string {
	t.Helper()
	if _, err := os.Stat(program); err == nil && filepath.IsAbs(program) {
		return program
	}
	// Servers live in /usr/sbin, which an ordinary user's PATH leaves out.
	for _, name := range []string{program, filepath.Join("/usr/sbin", program)} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	skipOutsideCI(t, fmt.Sprintf("%s is missing; on Debian, install the package %s", program, debianPackage))
	return ""
}

func skipOutsideCI(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func buildGatehouse() (string, error) {
	if path := os.Getenv(BinaryEnv); path != "" {
		return filepath.Abs(path)
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	// A fixed place lets the go command skip the link when nothing changed.
	path := filepath.Join(root, "bin", "testbed", "gatehouse")
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", fmt.Errorf("build gatehouse: %w", err)
	}
	defer lock.Close()
	if out, err := exec.Command("go", "build", "-C", root, "-o", path, "./cmd/gatehouse").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build gatehouse: %w\n%s", err, out)
	}
	return path, nil
}

// WriteFile replaces a file in one step, so that a reader never sees half of it.
func WriteFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	staged := filepath.Join(filepath.Dir(path), Name(".staged"))
	if err := os.WriteFile(staged, content, 0o600); err != nil {
		return err
	}
	return os.Rename(staged, path)
}

func writeFiles(dir string, files map[string][]byte) error {
	for name, content := range files {
		if err := WriteFile(filepath.Join(dir, name), content); err != nil {
			return err
		}
	}
	return nil
}
