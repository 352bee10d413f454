package tokenconfig

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestWhatWasPlantedInASharedDirectoryGetsNoToken(t *testing.T) {
	shared, theirs := t.TempDir(), filepath.Join(t.TempDir(), "theirs")
	path := filepath.Join(shared, "kubeconfig")
	if err := errors.Join(os.Chmod(shared, 0o777), os.WriteFile(theirs, nil, 0o600), os.Symlink(theirs, path)); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(CheckPath(path), Write(path, []byte("token"))); err != nil {
		t.Fatal(err)
	}
	if got := authtest.Must(os.ReadFile(theirs)); len(got) > 0 {
		t.Errorf("the link's target holds %q", got)
	}
	if got := authtest.Must(os.ReadFile(path)); string(got) != "token" {
		t.Errorf("the kubeconfig holds %q", got)
	}
}
