package enroll

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// wantTokenPath enrolls or renews, and requires the path as the kubeconfig spells it.
func wantTokenPath(t *testing.T, options Options, want string) {
	t.Helper()
	_, err := Once(t.Context(), options)
	check(t, err)
	written, err := clientcmd.LoadFromFile(filepath.Join(options.Store.String(), KubeconfigFile))
	check(t, err)
	if got := written.AuthInfos["gatehouse"].TokenFile; got != want {
		t.Errorf("the kubeconfig names %q, want %q", got, want)
	}
}

func TestKubeconfigNamesTheDirectoryWhereverItIs(t *testing.T) {
	f := newFake(t, time.Hour)
	parent := t.TempDir()
	t.Chdir(parent)
	f.options.Store = Dir("agent")
	wantTokenPath(t, f.options, filepath.Join(parent, "agent", tokenFile))

	check(t, os.Rename("agent", "moved"))
	f.options.Store = Dir("moved")
	wantTokenPath(t, f.options, filepath.Join(parent, "moved", tokenFile))
}

func TestMountPathIsKeptUntilAnotherIsGiven(t *testing.T) {
	f := newFake(t, time.Hour)
	f.options.MountPath = "etc/gatehouse"
	_, err := Once(t.Context(), f.options)
	wantError(t, err, "not an absolute path")

	f.options.MountPath = "/etc/gatehouse/"
	wantTokenPath(t, f.options, "/etc/gatehouse/token")
	f.options.MountPath = ""
	wantTokenPath(t, f.options, "/etc/gatehouse/token")
	f.options.JoinToken = "another"
	wantTokenPath(t, f.options, "/etc/gatehouse/token")
	f.options.MountPath = "."
	wantTokenPath(t, f.options, "token")
}

// Its directory may be mounted elsewhere for the program, which would then lose its credential.
func TestEnrollmentWithRelativePathsKeepsThem(t *testing.T) {
	f := enrolled(t)
	stored, err := f.dir.load(t.Context())
	check(t, err)
	stored.InPlace = false
	check(t, f.dir.save(t.Context(), stored))
	wantTokenPath(t, f.options, "token")
}

// lifetimeAdvice notes whether a log has the advice to raise the lifetime.
type lifetimeAdvice struct{ given, started atomic.Bool }

func (a *lifetimeAdvice) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "15m or more") {
		a.given.Store(true)
	}
	a.started.Store(true)
	return len(line), nil
}

func TestAdviceToRaiseTheLifetimeOnlyBelowIt(t *testing.T) {
	for lifetime, want := range map[time.Duration]bool{15 * time.Minute: false, 14 * time.Minute: true} {
		f, log := newFake(t, lifetime), &lifetimeAdvice{}
		f.options.Logger = slog.New(slog.NewTextHandler(log, nil))
		keepUntil(t, f.options, log.started.Load)
		if log.given.Load() != want {
			t.Errorf("at %s, want the advice: %t", lifetime, want)
		}
	}
}
