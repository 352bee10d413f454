//go:build unix

package audit

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// withRoom calls fill while no file may grow past size, as on a full disk.
func withRoom(t *testing.T, size uint64, fill func()) {
	var usual syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: usual.Max}))
	defer func() { check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
	fill()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantRecords fails unless every line of the file parses.
func wantRecords(t *testing.T, path string, want ...string) {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	var got []string
	for _, event := range (&disk{data: data}).events(t) {
		got = append(got, event.RequestURI)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", filepath.Base(path), got, want)
	}
}

// fillDisk leaves room for the first of two records, and part of the second.
func fillDisk(t *testing.T, log *Log) (unwritten []byte) {
	begin(log, "/1").Finish()
	room := uint64(log.Backlog()) + 50
	begin(log, "/2").Finish()
	var err error
	withRoom(t, room, func() { unwritten, err = log.flush(nil) })
	if err == nil {
		t.Fatal("the disk did not fill")
	}
	return unwritten
}

func TestAFullDiskTearsNoLineAcrossARotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	file, err := OpenFile(path)
	check(t, err)
	defer file.Close()
	log := NewLog(file, slog.New(slog.DiscardHandler))
	unwritten := fillDisk(t, log)

	check(t, os.Rename(path, path+".1"))
	check(t, file.Reopen())
	_, err = log.flush(unwritten)
	check(t, err)
	wantRecords(t, path+".1", "/1")
	wantRecords(t, path, "/2")
}

func TestAFullDiskTearsNoLineOfARedirectedStandardOutput(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	check(t, err)
	defer file.Close()
	log := NewLog(file, slog.New(slog.DiscardHandler))
	unwritten := fillDisk(t, log)
	wantRecords(t, file.Name(), "/1")
	_, err = log.flush(unwritten)
	check(t, err)
	wantRecords(t, file.Name(), "/1", "/2")
}

func TestALineThatACrashToreIsMendedAtTheNextStart(t *testing.T) {
	const whole = `{"kind":"Event","requestURI":"/1"}`
	for name, c := range map[string]struct {
		left string
		want []string
	}{
		"nothing torn":        {whole + "\n", []string{"/1", "/2"}},
		"a few bytes":         {whole + "\n" + whole[:3], []string{"/1", "/2"}},
		"a long line":         {whole + "\n" + whole[:31] + strings.Repeat("x", 300<<10), []string{"/1", "/2"}},
		"the only line":       {whole[:20], []string{"/2"}},
		"only the line's end": {whole, []string{"/1", "/2"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantRecords(t, startOver(t, c.left), c.want...)
		})
	}
	data, err := os.ReadFile(startOver(t, "somebody's notes"))
	if err != nil || !strings.HasPrefix(string(data), "somebody's notes\n{") {
		t.Errorf("text that is no record became %q: %v", data, err)
	}
}

// startOver writes one record after what an earlier process left.
func startOver(t *testing.T, left string) (path string) {
	path = filepath.Join(t.TempDir(), "audit.log")
	check(t, os.WriteFile(path, []byte(left), 0o600))
	file, err := OpenFile(path)
	check(t, err)
	defer file.Close()
	log := NewLog(file, slog.New(slog.DiscardHandler))
	begin(log, "/2").Finish()
	_, err = log.flush(nil)
	check(t, err)
	return path
}
