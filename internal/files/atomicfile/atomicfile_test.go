//go:build unix

package atomicfile

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReadersNeverSeeAMixture(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	contents := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1<<18) }
	check(t, Write(path, contents(0), 0o640))
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for {
			if got, err := os.ReadFile(path); err != nil || len(got) == 0 || !bytes.Equal(got, contents(int(got[0]))) {
				t.Errorf("read %d bytes that no write made: %v", len(got), err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for i := range 20 {
		if err := Write(path, contents(i), 0o640); err != nil {
			t.Error(err)
		}
	}
	close(done)
	reader.Wait()
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o640 {
		t.Errorf("got %v, %v; want mode 0640", info, err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("left behind %v", entries)
	}
}

func TestWriteKeepsASymbolicLink(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "link")
	check(t, Write(target, []byte("old"), 0o600))
	check(t, os.Symlink(target, link))
	check(t, Write(link, []byte("new"), 0o600))
	if got, _ := os.ReadFile(target); string(got) != "new" {
		t.Errorf("the target holds %q", got)
	}
}

func TestWriteReplacesOnlyRegularFiles(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	if err := Write(pipe, nil, 0o600); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("got %v", err)
	}
}

func TestRootKeepsTheOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	path := filepath.Join(t.TempDir(), "file")
	check(t, Write(path, nil, 0o600))
	check(t, os.Chown(path, 4242, 4243))
	check(t, Write(path, []byte("new"), 0o600))
	info, err := os.Stat(path)
	check(t, err)
	if stat, _ := info.Sys().(*syscall.Stat_t); stat.Uid != 4242 || stat.Gid != 4243 {
		t.Errorf("the owner is %d:%d", stat.Uid, stat.Gid)
	}
}

func TestDirFollowsNoLinkOutside(t *testing.T) {
	inside, outside := t.TempDir(), t.TempDir()
	check(t, os.Symlink(outside, filepath.Join(inside, "sub")))
	dir, err := OpenDir(inside)
	check(t, err)
	defer dir.Close()
	if dir.Write("sub/file", nil, 0o600) == nil || dir.Touch("sub/file") == nil || dir.Mkdir("sub") == nil {
		t.Error("an operation went through the link")
	}
	if entries, _ := os.ReadDir(outside); len(entries) != 0 {
		t.Errorf("wrote %v outside", entries)
	}
}

func TestSweepTakesOnlyOldTemporaryFiles(t *testing.T) {
	path := t.TempDir()
	ages := map[string]time.Duration{tempPrefix + "old": 2 * time.Hour, tempPrefix + "new": 0, "record": 2 * time.Hour}
	for name, age := range ages {
		check(t, os.WriteFile(filepath.Join(path, name), nil, 0o600))
		check(t, os.Chtimes(filepath.Join(path, name), time.Time{}, time.Now().Add(-age)))
	}
	dir, err := OpenDir(path)
	check(t, err)
	defer dir.Close()
	dir.Sweep(".")
	for name := range ages {
		if _, err := os.Stat(filepath.Join(path, name)); (err != nil) != (name == tempPrefix+"old") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
