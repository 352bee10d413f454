package recording

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func roomy(t *testing.T) Settings {
	return Settings{Dir: t.TempDir(), MaxBytes: 1 << 30, DailyBytes: 1 << 30}
}

func start(t *testing.T, store *Store, settings Settings, user string) *Recording {
	t.Helper()
	r, err := store.Create(settings, Session{ID: uuid.NewString(), User: user, TakesInput: true})
	check(t, err)
	return r
}

func played(t *testing.T, dir, id string, player Player) string {
	t.Helper()
	reader, err := Open(dir, id)
	check(t, err)
	defer reader.Close()
	var out bytes.Buffer
	_, err = player.Play(t.Context(), reader, &out)
	check(t, err)
	return out.String()
}

func FuzzAnyBytesInAnyPiecesComeBack(f *testing.F) {
	f.Add([]byte("größer ✓ 𝄞"), uint8(0))
	f.Add([]byte("\xff\x00\"\\\n\xe2\x9c"), uint8(2))
	f.Add([]byte("\xe2a\xf0\x9d\x84"), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		settings := roomy(t)
		r := start(t, &Store{}, settings, "alice")
		for piece := range slices.Chunk(data, int(size)+1) {
			check(t, r.Write(Stdout, piece))
		}
		check(t, r.Close("closed"))
		if got := played(t, settings.Dir, r.session.ID, Player{Kind: Output}); got != string(data) {
			t.Errorf("%q came back as %q", data, got)
		}
	})
}

func TestACharacterThatFramesSplitStaysText(t *testing.T) {
	r := start(t, &Store{}, roomy(t), "alice")
	check(t, errors.Join(r.Write(Stdout, []byte("\xe2\x9c")), r.Write(Stderr, []byte("x")), r.Write(Stdout, []byte("\x93")), r.Close("closed")))
	content, err := os.ReadFile(r.file.Name())
	check(t, err)
	if !bytes.Contains(content, []byte(`"o", "✓"]`)) || bytes.Contains(content, []byte(`"b"`)) {
		t.Errorf("the file holds:\n%s", content)
	}
}

func TestEveryPrefixOfARecordingIsReadable(t *testing.T) {
	settings := roomy(t)
	r := start(t, &Store{}, settings, "alice")
	check(t, errors.Join(r.Write(Stdout, []byte("one")), r.Write(Stdout, []byte("\xfftwo")), r.Close("exit code 0")))
	whole, err := os.ReadFile(r.file.Name())
	check(t, err)
	var seen []string
	for size := bytes.IndexByte(whole, '\n') + 1; size <= len(whole); size++ {
		check(t, os.WriteFile(r.file.Name(), whole[:size], 0o600))
		infos, err := List(settings.Dir, func(warning string) { t.Error(warning) })
		check(t, err)
		seen = append(seen, played(t, settings.Dir, r.session.ID, Player{Kind: Output})+"|"+infos[0].Outcome)
	}
	if got, want := slices.Compact(seen), []string{"|", "one|", "one\xfftwo|", "one\xfftwo|exit code 0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPlayingKeepsThePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings := roomy(t)
		r := start(t, &Store{}, settings, "alice")
		for _, silence := range []time.Duration{4 * time.Second, time.Minute} {
			time.Sleep(silence)
			check(t, r.Write(Stdout, []byte("x")))
		}
		check(t, r.Close("closed"))
		for player, want := range map[Player]time.Duration{
			{Kind: Output, Speed: 1}: 64 * time.Second, {Kind: Output, Speed: 2, MaxPause: 3 * time.Second}: 5 * time.Second, {Kind: Output}: 0,
		} {
			began := time.Now()
			played(t, settings.Dir, r.session.ID, player)
			if took := time.Since(began); took != want {
				t.Errorf("%+v took %s, want %s", player, took, want)
			}
		}
	})
}

func TestOneCallerCannotUseUpTheOthersRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, settings := &Store{}, roomy(t)
		settings.DailyBytes = 3 * blockBytes
		for range 10 {
			start(t, store, settings, "alice").Discard()
		}
		check(t, errors.Join(start(t, store, settings, "alice").Close(""), start(t, store, settings, "alice").Close("")))
		if _, err := store.Create(settings, Session{ID: uuid.NewString(), User: "alice"}); err == nil || !strings.Contains(err.Error(), "dailyBytes") {
			t.Errorf("a third recording got %v", err)
		}
		check(t, start(t, store, settings, "bob").Close(""))
		time.Sleep(allowancePeriod)
		check(t, start(t, store, settings, "alice").Close(""))
	})
}

func TestRetentionDeletesOnlyOldRecordings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, settings := &Store{}, roomy(t)
		settings.Retention = time.Hour
		old, recent, silent := start(t, store, settings, "a"), start(t, store, settings, "b"), start(t, store, settings, "c")
		check(t, errors.Join(old.Close(""), recent.Close("")))
		foreign := filepath.Join(settings.Dir, "notes.cast")
		check(t, os.WriteFile(foreign, nil, 0o600))
		paths := []string{old.file.Name(), recent.file.Name(), silent.file.Name(), foreign}
		for _, path := range paths {
			check(t, os.Chtimes(path, time.Now(), time.Now()))
		}
		check(t, os.Chtimes(recent.file.Name(), time.Now(), time.Now().Add(time.Hour)))
		go store.Run(t.Context(), func() Settings { return settings }, slog.New(slog.DiscardHandler))
		time.Sleep(90 * time.Minute)
		for i, path := range paths {
			if _, err := os.Stat(path); (err != nil) != (i == 0) {
				t.Errorf("file %d: %v", i, err)
			}
		}
		check(t, silent.Close(""))
	})
}

func TestOnlyACopyIsTakenForOne(t *testing.T) {
	for _, c := range []struct {
		command         string
		input, terminal bool
		want            Stream
	}{
		{"tar|cf|-|/data", false, false, Stdout},
		{"sh|-c|tar cf - /data ; tail -c+1", false, false, -1},
		{"tar|cf|-|/data", true, false, -1},
		{"tar|cf|-|/data", false, true, -1},
		{"tar|cf|-|--checkpoint-action=exec=sh", false, false, -1},
		{"tar|-xmf|-|-C|/data", true, false, Stdin},
		{"tar|--no-same-permissions|--no-same-owner|-xmf|-", true, false, Stdin},
		{"tar|-xmf|-|--to-command=sh", true, false, -1},
		{"", true, false, -1},
	} {
		got, isCopy := Session{Command: strings.Split(c.command, "|"), TakesInput: c.input, Terminal: c.terminal}.archiveStream()
		if isCopy != (c.want >= 0) || (isCopy && got != c.want) {
			t.Errorf("%+v: got %v, %v", c, got, isCopy)
		}
	}
	if !isDownload([]string{"sh", "-c", "tar cf - /data | tail -c+512"}) {
		t.Error("a resumed download is not taken for a copy")
	}
}

func TestPlayingOnlyDrawsOnTheTerminal(t *testing.T) {
	const drawn = "\x1b[1;38;5;2mgrün\x1b[0m\x1b[2J\x1b[3;4H\x1b[?25l\x1b(B\x1b7\b\t\r\n"
	for recorded, want := range map[string]string{
		drawn:                        drawn,
		"a\x1b]52;c;ZXZpbA==\ab":     "ab",
		"a\x1b]0;title\x1b\\b":       "ab",
		"a\x1bP$qm\x1b\\b":           "ab",
		"a\x1b[6n\x1b[c\x1b[21t\x05": "a",
		"a\x1b[?1049h\x1b[?1000hb":   "ab",
		"a\x1bZ\x1bc\u009b6n\x9b6n":  "a6n6n",
		"\x1b\x1b[6n[6n":             "[6n",

		"\x1b]" + strings.Repeat("x", 300): "]" + strings.Repeat("x", 300),
	} {
		for _, size := range []int{1, len(recorded)} {
			var out strings.Builder
			screen := NewScreen(&out)
			for piece := range slices.Chunk([]byte(recorded), size) {
				_, err := screen.Write(piece)
				check(t, err)
			}
			if out.String() != want {
				t.Errorf("%q in pieces of %d showed %q, want %q", recorded, size, out.String(), want)
			}
		}
	}
}

func TestBadIDsAndFilesAreNamed(t *testing.T) {
	settings := roomy(t)
	if _, err := Open(settings.Dir, "../state/key"); err == nil || !strings.Contains(err.Error(), "not a recording's ID") {
		t.Errorf("a path got %v", err)
	}
	empty, damaged := uuid.NewString(), uuid.NewString()
	check(t, os.WriteFile(pathOf(settings.Dir, empty), nil, 0o600))
	check(t, os.WriteFile(pathOf(settings.Dir, damaged), []byte("{}\nnonsense\n"), 0o600))
	var warnings []string
	infos, err := List(settings.Dir, func(warning string) { warnings = append(warnings, warning) })
	if err != nil || len(infos) != 1 || len(warnings) != 1 || !strings.Contains(warnings[0], empty) {
		t.Errorf("listed %v, %v with the warnings %q", infos, err, warnings)
	}
	reader, err := Open(settings.Dir, damaged)
	check(t, err)
	defer reader.Close()
	if _, err := (Player{}).Play(t.Context(), reader, io.Discard); err == nil || !strings.Contains(err.Error(), ".cast:2 is not") {
		t.Errorf("playing got %v", err)
	}
}
