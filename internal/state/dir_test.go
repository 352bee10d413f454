package state_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/statetest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *state.Dir {
	t.Helper()
	dir, err := state.OpenDir(path)
	check(t, err)
	return dir
}

func TestDirConforms(t *testing.T) {
	t.Parallel()
	statetest.Run(t, func(t *testing.T) statetest.Subject {
		path := filepath.Join(t.TempDir(), "state")
		return statetest.Subject{A: open(t, path), B: open(t, path), Corrupt: func(edit func([]byte) []byte) {
			files, err := filepath.Glob(filepath.Join(path, "records", "*"))
			check(t, err)
			for _, file := range files {
				data, err := os.ReadFile(file)
				check(t, err)
				check(t, atomicfile.Write(file, edit(data), 0o600))
			}
		}}
	})
}

func TestRacingFirstStartsShareOneStore(t *testing.T) {
	t.Parallel()
	for range 10 {
		path := filepath.Join(t.TempDir(), "state")
		var starts sync.WaitGroup
		for i := range 6 {
			starts.Go(func() {
				dir, err := state.OpenDir(path)
				if err == nil {
					err = dir.Create(t.Context(), fmt.Sprint(i), nil)
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		starts.Wait()
		if values, err := open(t, path).List(t.Context(), ""); err != nil || len(values) != 6 {
			t.Fatalf("got %v, %v", values, err)
		}
	}
}

func TestADamagedOrNewerDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm func(path string) error
		want string
	}{
		"newer":      {func(p string) error { return os.WriteFile(p+"/format", []byte("gatehouse-state 2\n"), 0o600) }, "upgrade Gatehouse"},
		"bad format": {func(p string) error { return os.WriteFile(p+"/format", nil, 0o600) }, "restore it from a backup"},
		"no format":  {func(p string) error { return os.Remove(p + "/format") }, "format is missing"},
		"no records": {func(p string) error { return os.RemoveAll(p + "/records") }, "records is missing"},
	} {
		path := t.TempDir()
		running := open(t, path)
		check(t, running.Put(t.Context(), "ca/serving", []byte("key")))
		check(t, c.harm(path))
		_, openErr := state.OpenDir(path)
		_, getErr := running.Get(t.Context(), "absent")
		_, listErr := running.List(t.Context(), "")
		for _, err := range []error{openErr, getErr, listErr, running.Put(t.Context(), "a", nil), running.Delete(t.Context(), "a")} {
			if !errors.Is(err, state.ErrUnusable) || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want %q", name, err, c.want)
			}
		}
	}
}

func TestWatchSurvivesARestoreOfTheDirectory(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "state")
	dir := open(t, path)
	check(t, dir.Put(t.Context(), "revoked/alice", []byte("1")))
	watcher := statetest.Watch(t, dir, "revoked/")
	watcher.AwaitValues(map[string]string{"revoked/alice": "1"})
	check(t, os.Rename(path, path+".away"))
	watcher.Await(func(_ map[string][]byte, err error) bool { return errors.Is(err, state.ErrUnusable) })
	check(t, os.Rename(path+".away", path))
	watcher.AwaitValues(map[string]string{"revoked/alice": "1"})
}

const writerEnv = "GATEHOUSE_TEST_WRITER"

func TestMain(m *testing.M) {
	if path := os.Getenv(writerEnv); path != "" {
		fmt.Fprintln(os.Stderr, writeUntilKilled(path, os.Args[1]))
		return
	}
	m.Run()
}

func valueOf(key string) []byte { return bytes.Repeat([]byte(key), 500) }

// writeUntilKilled acknowledges each change on standard output, while it holds a lock.
func writeUntilKilled(path, round string) error {
	fmt.Println("started -")
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	dir, err := state.OpenDir(path)
	if err != nil {
		return err
	}
	unlock, err := dir.Lock(ctx, "job")
	if err != nil {
		return err
	}
	defer unlock()
	for i := 0; ; i++ {
		kept, gone := fmt.Sprintf("kept/%s-%d", round, i), fmt.Sprintf("gone/%s-%d", round, i)
		if err := errors.Join(dir.Create(ctx, kept, valueOf(kept)), dir.Put(ctx, gone, valueOf(gone))); err != nil {
			return err
		}
		fmt.Println("stored", kept)
		if err := errors.Join(dir.Put(ctx, kept, valueOf(kept)), dir.Delete(ctx, gone)); err != nil {
			return err
		}
		fmt.Println("deleted", gone)
	}
}

// killWriter kills a writer soon after it has printed some lines, and returns all that it printed.
func killWriter(t *testing.T, path string, round, lines int) (printed []string) {
	writer := exec.Command(os.Args[0], fmt.Sprint(round))
	writer.Env = append(os.Environ(), writerEnv+"="+path)
	var complaint bytes.Buffer
	writer.Stderr = &complaint
	output, err := writer.StdoutPipe()
	check(t, err)
	check(t, writer.Start())
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		printed = append(printed, scanner.Text())
		if len(printed) == lines {
			time.Sleep(rand.N(4 * time.Millisecond)) // chooses the point of the kill
			check(t, writer.Process.Kill())
		}
	}
	_ = writer.Wait()
	if complaint.Len() > 0 {
		t.Fatalf("the writer failed: %s", &complaint)
	}
	return printed
}

func TestAKilledWriterLosesNothingThatItAcknowledged(t *testing.T) {
	t.Parallel()
	var path string
	var acknowledged []string
	for round := range 40 {
		// Every tenth writer is killed while it creates the store.
		lines := 2 + rand.N(4)
		if round%10 == 0 {
			path, acknowledged, lines = filepath.Join(t.TempDir(), "state"), nil, 1
		}
		acknowledged = append(acknowledged, killWriter(t, path, round, lines)...)
		values, err := open(t, path).List(t.Context(), "")
		check(t, err)
		for key, value := range values {
			if !bytes.Equal(value, valueOf(key)) {
				t.Fatalf("%s holds part of a write", key)
			}
		}
		for _, line := range acknowledged {
			change, key, _ := strings.Cut(line, " ")
			if _, present := values[key]; present != (change == "stored") {
				t.Fatalf("lost: %s", line)
			}
		}
	}
}
